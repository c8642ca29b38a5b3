# make builds build/qtool; README.md describes the other targets.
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
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(sort $(wildcard tests/unit/test_*.c)))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/support/*.c))

.PHONY: all unit clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(BUILD)/qtool

# A folder's rules.mk adds what it generates to GENERATED_HEADERS and LIBRARY_OBJECTS.
GENERATED_HEADERS := $(BUILD)/generated/op_families.h
include $(wildcard core/*/rules.mk onnx/rules.mk bench/bench.mk)

$(BUILD)/generated/op_families.h: $(wildcard core/ops/*.c)
	@mkdir -p $(@D)
	sed -n 's/^const qt_op \(qt_[a-z0-9_]*_ops\)\[\].*/FAMILY(\1)/p' $^ > $@
$(BUILD)/core/ops/registry.o: $(BUILD)/generated/op_families.h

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

$(UNIT_TESTS): %: %.o $(UNIT_SUPPORT) $(BUILD)/libqtool.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(QT_LIBS) -lcmocka -o $@

unit: $(UNIT_TESTS)
	set -e; for test in $^; do $$test; done

clean:
	$(RM) -r $(BUILD)

-include $(patsubst %.o,%.d,$(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(UNIT_SUPPORT)) $(UNIT_TESTS:=.d)
