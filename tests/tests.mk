# Tests and linters.

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(sort $(wildcard tests/unit/test_*.c)))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/support/*.c))
C_FILES := $(sort $(shell find core onnx cli packaging tests -name '*.[ch]'))
PYTHON ?= python3
PYTEST_FLAGS ?= -q -n auto
# What the tests write stays here, and seeds the fuzzers.
TEST_FILES ?= $(BUILD)/test-files
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# Most tests are over in milliseconds, and with these flags of GCC's a process starts a third sooner.
# The sanitizers look for C++'s runtime only at the start, and ONNX Runtime needs it later.
SANITIZE_LDFLAGS ?= -no-pie -static-libasan -static-libubsan -Wl,--no-as-needed -lstdc++
SANITIZED := BUILD=$(BUILD)/sanitize CFLAGS="-O1 -g1 -DQT_ASSERTIONS $(SANITIZERS)" \
	LDFLAGS="$(SANITIZE_LDFLAGS)"
# This halves the time of a convolutional model. It is slow to compile, so only the usual set gets it.
%/sanitize/core/kernels/x86/avx2.o: override CFLAGS += -O2

.PHONY: test test-neon test-simde test-older-runtime test-optional unit sanitize sanitize-threads lint

# An old Python is named before anything is compiled for a goal that needs the environment.
ifneq ($(filter test test-packages wheel sanitize% fuzz% lint bench%,$(MAKECMDGOALS)),)
ifeq ($(wildcard $(VENV)/ready),)
ifneq ($(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 11))' 2>/dev/null),True)
$(error The tests need Python 3.11 or later, and $(PYTHON) is \
	$(or $(shell $(PYTHON) --version 2>/dev/null),missing or older). Name another with PYTHON=)
endif
endif
endif

$(VENV)/ready: tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

$(UNIT_TESTS): %: %.o $(UNIT_SUPPORT) $(BUILD)/libqtool.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(QT_LIBS) -lcmocka -o $@

# The Python tests run single passes, and list the operators' attributes, through these programs.
DRIVERS = $(BUILD)/rewrite $(BUILD)/attributes
$(DRIVERS): $(BUILD)/%: $(BUILD)/tests/drivers/%.o $(BUILD)/libqtool.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(QT_LIBS) -o $@
-include $(DRIVERS:$(BUILD)/%=$(BUILD)/tests/drivers/%.d)

unit: $(UNIT_TESTS) | $(DRIVERS)
	set -e; for test in $^; do $$test; done

test: unit $(BUILD)/qtool $(VENV)/ready
	QTOOL=$(BUILD)/qtool $(VENV)/bin/python -m pytest --basetemp=$(TEST_FILES) $(PYTEST_FLAGS)

$(BUILD)/older-venv/ready: tests/older-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

test-older-runtime: $(BUILD)/qtool $(BUILD)/older-venv/ready
	QTOOL=$(BUILD)/qtool $(BUILD)/older-venv/bin/python -m pytest -q tests/older_runtime.py

# Other runtimes, each in an environment of its own. OpenVINO's telemetry package is kept out.
RUNTIMES := $(patsubst tests/optional/%-requirements.txt,$(BUILD)/runtimes/%/ready, \
	$(wildcard tests/optional/*-requirements.txt))
$(BUILD)/runtimes/%/ready: tests/optional/%-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	$(@D)/bin/pip uninstall --quiet --yes openvino-telemetry
	touch $@

test-optional: $(BUILD)/qtool $(RUNTIMES)
	QTOOL=$(BUILD)/qtool QTOOL_RUNTIMES=$(BUILD)/runtimes \
		$(BUILD)/runtimes/newest/bin/python -m pytest -q -rs tests/optional

# Kernel sets that this CPU may lack, against the portable set: only the kernels are built.
ARM_CC ?= aarch64-linux-gnu-gcc
SET_SOURCES := tests/sets/compare.c core/base/error.c core/kernels/select.c \
	$(wildcard core/kernels/*/*.c)
SET_HEADERS := $(wildcard core/kernels/*.h core/kernels/*/*.h tests/sets/simde/*.h)
SET_FLAGS := -D_GNU_SOURCE -I. $(QT_CFLAGS) -Werror

$(BUILD)/sets/neon: $(SET_SOURCES) $(SET_HEADERS)
	@mkdir -p $(@D)
	$(ARM_CC) $(SET_FLAGS) -O2 -ftree-vectorize -static $(SET_SOURCES) -lm -o $@

# Optimizing the emulated instructions into every tile would take minutes.
$(BUILD)/sets/%.o: core/kernels/x86/%.c $(SET_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(SET_FLAGS) -O0 -Wno-psabi -isystem tests/sets/simde -include immintrin.h -c $< -o $@

$(BUILD)/sets/simde: $(patsubst %.c,$(BUILD)/%.o,$(filter-out %/avx512.c %/avx512vnni.c,$(SET_SOURCES))) \
		$(BUILD)/sets/avx512.o $(BUILD)/sets/avx512vnni.o
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -lm -pthread -o $@
-include $(BUILD)/tests/sets/compare.d

test-neon: $(BUILD)/sets/neon
	qemu-aarch64 $< neon

test-simde: $(BUILD)/sets/simde
	$< avx512 avx512vnni

sanitize:
	$(MAKE) $(SANITIZED) test

# With clang, so that this also shows that qtool builds and works with it.
THREADS_CC ?= clang
sanitize-threads: $(VENV)/ready
	$(MAKE) BUILD=$(BUILD)/threads CC="$(THREADS_CC)" CFLAGS="-O1 -g1 -Werror -DQT_ASSERTIONS -fsanitize=thread" \
		TILE_CFLAGS=-O0 all
	QTOOL=$(BUILD)/threads/qtool TSAN_OPTIONS="halt_on_error=1 atexit_sleep_ms=0" \
		$(VENV)/bin/python -m pytest $(PYTEST_FLAGS) tests/pipeline/test_threads.py

# A mark for each file that passed, so that make runs clang-tidy in parallel and only where needed.
$(BUILD)/tidy/%.passed: %.c .clang-tidy $(filter %.h,$(C_FILES)) | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(QT_CPPFLAGS) $(QT_CFLAGS) -fno-caret-diagnostics
	@touch $@

lint: $(patsubst %.c,$(BUILD)/tidy/%.passed,$(filter %.c,$(C_FILES))) $(VENV)/ready
	@clang-format --dry-run --Werror $(C_FILES)
	scripts/check-includes
	shellcheck .ci/run scripts/* packaging/*.sh completions/*.bash $(wildcard examples/*/*.sh)
	mandoc -T lint -W warning man/*
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy bench examples packaging python

-include $(UNIT_SUPPORT:.o=.d) $(UNIT_TESTS:=.d)
