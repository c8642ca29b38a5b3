# The build itself. The Makefile includes it once the packages are there.
BUILD ?= build
VENV ?= .venv
CFLAGS ?= -O2 -g

PACKAGES := libprotobuf-c yaml-0.1 libcjson zlib libjpeg libpng
# Audio is optional, because libsndfile brings seven codec libraries with it.
AUDIO ?= $(shell pkg-config --exists sndfile && echo 1 || echo 0)
ifeq ($(AUDIO),1)
PACKAGES += sndfile
endif

# Every kernel set must give the same bits, so the compiler may not fuse or reorder arithmetic.
QT_CFLAGS := -std=c11 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-missing-field-initializers -ffp-contract=off -fno-math-errno -pthread
QT_CPPFLAGS := -D_GNU_SOURCE -DQT_AUDIO=$(AUDIO) -I. -isystem $(BUILD)/generated \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
QT_LIBS := $(shell pkg-config --libs $(PACKAGES)) -lm -pthread
COMPILE = $(CC) $(QT_CPPFLAGS) $(CPPFLAGS) $(QT_CFLAGS) $(CFLAGS) -MMD -MP

LIBRARY_SOURCES := $(sort $(wildcard core/*/*.c core/kernels/*/*.c onnx/*.c))
LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard cli/*.c)))
DEMO := examples/fashion-mnist

.PHONY: all demo clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(BUILD)/qtool

# A folder's rules.mk adds what it generates to GENERATED_HEADERS and LIBRARY_OBJECTS.
include $(wildcard core/*/rules.mk) onnx/rules.mk tests/tests.mk tests/fuzz/fuzz.mk \
	bench/bench.mk

$(BUILD)/%.o: %.c | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c | $(GENERATED_HEADERS)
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
