# The build itself. The Makefile includes it once the packages are there.
BUILD ?= build
VENV ?= .venv

# Each setting of a build is kept in a file, on which the objects depend.
SETTINGS := CC CPPFLAGS CFLAGS TILE_CFLAGS LDFLAGS AUDIO CODECS
kept = $(strip $(file <$(BUILD)/settings/$(1)))

# `make install` takes them from there, since sudo drops the environment that may have held them.
ifeq ($(MAKECMDGOALS),install)
$(foreach name,$(notdir $(wildcard $(SETTINGS:%=$(BUILD)/settings/%))), \
	$(if $(filter undefined default,$(origin $(name))),$(eval $(name) := $$(call kept,$(name)))))
endif

CFLAGS ?= -O2 -g
# Audio is optional, because libsndfile brings seven codec libraries with it.
ifndef AUDIO
AUDIO := $(shell pkg-config --exists sndfile 2>/dev/null && echo 1 || echo 0)
endif
ifeq ($(filter 0 1,$(AUDIO)),)
$(error AUDIO is 0 or 1, not '$(AUDIO)')
endif
# So are the photo formats beyond JPEG, PNG and PPM. Each has its library's name for pkg-config.
CODEC_LIBRARY.bmp := stb
CODEC_LIBRARY.gif := libgif
CODEC_LIBRARY.tiff := libtiff-4
CODEC_LIBRARY.webp := libwebpdemux
ALL_CODECS := bmp gif tiff webp
ifeq ($(origin CODECS),undefined)
CODECS := $(strip $(foreach name,$(ALL_CODECS), \
	$(shell pkg-config --exists $(CODEC_LIBRARY.$(name)) 2>/dev/null && echo $(name))))
endif
ifneq ($(filter-out $(ALL_CODECS),$(CODECS)),)
$(error CODECS has any of $(ALL_CODECS), not '$(filter-out $(ALL_CODECS),$(CODECS))')
endif
LIBRARIES := libprotobuf-c yaml-0.1 libcjson libpcre2-8 zlib libjpeg libpng \
	$(if $(filter 1,$(AUDIO)),sndfile) $(foreach name,$(CODECS),$(CODEC_LIBRARY.$(name)))
# libunistring has no file for pkg-config.
OTHER_LIBS := -lunistring -lm -ldl -pthread

GOALS_WITHOUT_COMPILER := clean dist uninstall $(if $(wildcard $(BUILD)/qtool),install)
ifneq ($(filter-out $(GOALS_WITHOUT_COMPILER),$(or $(MAKECMDGOALS),all)),)
MISSING := $(shell \
	for name in $(firstword $(CC)) pkg-config protoc-c; do \
		command -v $$name >/dev/null || echo $$name; done; \
	for name in $(LIBRARIES); do pkg-config --exists $$name 2>/dev/null || echo $$name; done; \
	$(CC) $(CPPFLAGS) -E -include unistr.h -x c /dev/null >/dev/null 2>&1 || echo libunistring)
ifneq ($(MISSING),)
$(error Not installed: $(MISSING). Run `make deps` on Debian or Ubuntu, or see docs/install.md)
endif
endif

# Every kernel set must give the same bits, so the compiler may not fuse or reorder arithmetic.
QT_CFLAGS := -std=c11 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-missing-field-initializers -ffp-contract=off -fno-math-errno -pthread
QT_CPPFLAGS := -D_GNU_SOURCE -DQT_AUDIO=$(AUDIO) -I. -isystem $(BUILD)/generated \
	$(patsubst %,-DQT_WITH_%,$(shell echo $(CODECS) | tr a-z A-Z)) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
QT_LIBS := $(shell pkg-config --libs $(LIBRARIES) 2>/dev/null) $(OTHER_LIBS)
COMPILE = $(CC) $(QT_CPPFLAGS) $(CPPFLAGS) $(QT_CFLAGS) $(CFLAGS) -MMD -MP

LIBRARY_SOURCES := $(sort $(wildcard core/*/*.c core/*/*/*.c onnx/*.c))
LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard cli/*.c cli/*/*.c)))
AUDIO_SOURCES := $(shell grep -l QT_AUDIO $(LIBRARY_SOURCES))
CODEC_SOURCES := $(shell grep -l QT_WITH_ $(LIBRARY_SOURCES))
DEMO := examples/fashion-mnist

.PHONY: all demo clean
.DELETE_ON_ERROR:
all: $(BUILD)/qtool

# At -O2, GCC vectorizes only loops that leave no remainder, and none that choose between results
# unless it may ignore the floating-point exception flags. Neither option changes a value.
NUMERIC := ops gradient metrics fidelity sim algorithms tune compare
$(foreach name,$(NUMERIC),$(BUILD)/core/$(name)/%.o) $(BUILD)/core/graph/constant.o: \
	QT_CFLAGS += -ftree-vectorize -fno-trapping-math

# A folder's rules.mk adds what it generates to GENERATED_HEADERS and LIBRARY_OBJECTS.
include $(wildcard core/*/rules.mk) onnx/rules.mk tests/tests.mk tests/fuzz/fuzz.mk \
	bench/bench.mk packaging/packaging.mk

# A setting's file is written only when the setting has changed. The value is taken here, before a
# rule adds to it for some objects.
define keep_setting
$(BUILD)/settings/$(1): export SETTING := $$(strip $$($(1)))
ifneq ($$(strip $$($(1))),$$(call kept,$(1)))
.PHONY: $(BUILD)/settings/$(1)
endif
endef
$(foreach name,$(SETTINGS) QT_CFLAGS,$(eval $(call keep_setting,$(name))))
COMMON_SETTINGS := $(addprefix $(BUILD)/settings/,$(filter-out AUDIO CODECS,$(SETTINGS)) QT_CFLAGS)

$(COMMON_SETTINGS) $(BUILD)/settings/AUDIO $(BUILD)/settings/CODECS:
	@mkdir -p $(@D)
	@printf '%s\n' "$$SETTING" >$@

$(AUDIO_SOURCES:%.c=$(BUILD)/%.o): $(BUILD)/settings/AUDIO
$(CODEC_SOURCES:%.c=$(BUILD)/%.o): $(BUILD)/settings/CODECS

$(BUILD)/%.o: %.c $(COMMON_SETTINGS) | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(filter $(BUILD)/generated/%,$(LIBRARY_OBJECTS)): %.o: %.c $(COMMON_SETTINGS) | $(GENERATED_HEADERS)
	$(COMPILE) -c $< -o $@

$(BUILD)/libqtool.a: $(LIBRARY_OBJECTS)
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/qtool: $(CLI_OBJECTS) $(BUILD)/libqtool.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(QT_LIBS) -o $@

demo: $(BUILD)/qtool
	$(BUILD)/qtool quantize $(DEMO)/model.onnx -d $(DEMO)/calibration.npz \
		--eval $(DEMO)/evaluation.npz -o $(BUILD)/demo.onnx \
		--report $(BUILD)/demo.report.html

clean:
	$(RM) -r $(BUILD)

-include $(patsubst %.o,%.d,$(LIBRARY_OBJECTS) $(CLI_OBJECTS))
