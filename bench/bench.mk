# Benchmarks on real models; bench/README.md describes them. Included by the top Makefile.

BENCH_CACHE ?= $(BUILD)/bench
BENCH_DATA ?= ../shared/data
BENCH_ZOO ?= $(wildcard ../shared/zoo)
BENCH_ENV ?= $(BUILD)/bench-env
BENCH_FLAGS ?=

BENCH_EXPORT = $(BENCH_ENV)/bin/python bench/export.py --cache $(BENCH_CACHE) --data $(BENCH_DATA)
BENCH_OPTIONS = --qtool $(BUILD)/qtool --cache $(BENCH_CACHE) $(BENCH_FLAGS)

.PHONY: bench bench-models bench-memory bench-export

bench: $(BUILD)/qtool $(VENV)/ready $(BENCH_CACHE)/resnet18/model.onnx
	$(VENV)/bin/python bench/versus.py $(BENCH_OPTIONS)

bench-models: $(BUILD)/qtool $(VENV)/ready bench-export
	$(VENV)/bin/python bench/parity.py $(addprefix --zoo ,$(BENCH_ZOO)) $(BENCH_OPTIONS)

bench-memory: $(BUILD)/qtool $(VENV)/ready $(BENCH_CACHE)/mobilenetv2/model.onnx
	$(VENV)/bin/python bench/memory.py $(BENCH_OPTIONS)

bench-export: | $(BENCH_ENV)/ready
	$(BENCH_EXPORT)

$(BENCH_CACHE)/%/model.onnx: | $(BENCH_ENV)/ready
	$(BENCH_EXPORT) $*

# Built once: delete the folder after changing a pin.
$(BENCH_ENV)/ready:
	micromamba create --yes --prefix $(abspath $(BENCH_ENV)) --file bench/environment.yml
	touch $@
