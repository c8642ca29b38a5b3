# Benchmarks on real models; bench/README.md describes them.

BENCH_CACHE ?= $(BUILD)/bench
BENCH_DATA ?= ../shared/data
BENCH_ZOO ?= $(wildcard ../shared/zoo)
BENCH_CASES ?= ../shared/cases
BENCH_DETECTORS ?= ../shared/detectors
BENCH_ENV ?= $(BUILD)/bench-env
BENCH_NNCF ?= $(BUILD)/bench-nncf
BENCH_PEERS ?= $(BUILD)/bench-peers
BENCH_FLAGS ?=

BENCH_EXPORT = HF_HUB_DISABLE_TELEMETRY=1 $(BENCH_ENV)/bin/python bench/export.py \
	--cache $(BENCH_CACHE) --data $(BENCH_DATA)
BENCH_OPTIONS = --qtool $(BUILD)/qtool --cache $(BENCH_CACHE) $(BENCH_FLAGS)
BENCH_TABLE_OPTIONS = --nncf $(BENCH_NNCF) --torch $(BENCH_ENV) $(BENCH_OPTIONS)
bench_models = $(patsubst %,$(BENCH_CACHE)/%/model.onnx,$(1))

.PHONY: bench $(addprefix bench-,resnet models deployed memory vision transformers presets \
	large bounded decoding no-data seq2seq best tuner curve convolutions shapes damage export costs auto verdicts voice runtimes tokenizer)

bench: $(BUILD)/qtool $(BUILD)/peak $(VENV)/ready $(call bench_models,resnet18 mobilenetv2 minilm)
	$(VENV)/bin/python bench/speed.py --peak $(BUILD)/peak $(addprefix --zoo ,$(BENCH_ZOO)) \
		$(BENCH_OPTIONS)

$(BUILD)/peak: bench/peak.c
	@mkdir -p $(@D)
	$(CC) -O2 -march=native -ffp-contract=fast $< -o $@

$(BUILD)/cost_terms: $(BUILD)/bench/cost_terms.o $(BUILD)/libqtool.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(QT_LIBS) -o $@
-include $(BUILD)/bench/cost_terms.d

bench-costs: $(BUILD)/qtool $(BUILD)/cost_terms $(VENV)/ready
	$(VENV)/bin/python bench/fit_costs.py --terms $(BUILD)/cost_terms $(BENCH_OPTIONS)

BENCH_VERDICTS := resnet18 mobilenetv2 minilm distilbert smollm2 distilgpt2-plain dinov2-small detr \
	piper-ljspeech piper-john
BENCH_VERDICT_OPTIONS = $(addprefix --zoo ,$(BENCH_ZOO)) --detectors $(BENCH_DETECTORS) \
	--data $(BENCH_DATA) --torch $(BENCH_ENV) $(BENCH_OPTIONS)
bench-verdicts: $(BUILD)/qtool $(VENV)/ready $(call bench_models,$(BENCH_VERDICTS)) | $(BENCH_ENV)/ready
	$(VENV)/bin/python bench/verdicts.py --set all $(BENCH_VERDICT_OPTIONS)

bench-voice: $(BUILD)/qtool $(VENV)/ready $(call bench_models,piper-ljspeech) | $(BENCH_ENV)/ready
	$(VENV)/bin/python bench/voice_default.py $(BENCH_VERDICT_OPTIONS)

# With the decoded YOLOX, once bench-verdicts has made it.
bench-auto: $(BUILD)/qtool $(VENV)/ready bench-export
	$(VENV)/bin/python bench/auto.py $(dir $(wildcard $(BENCH_CACHE)/*/model.onnx \
		$(BENCH_CACHE)/verdicts/yolox-decoded/model.onnx $(BENCH_ZOO)/*/model.onnx)) \
		--torch $(BENCH_ENV) $(BENCH_OPTIONS)

bench-runtimes: $(BUILD)/qtool $(VENV)/ready $(RUNTIMES)
	$(VENV)/bin/python bench/runtimes.py $(BENCH_CASES) $(BENCH_ZOO) --max-feeds 4 \
		--environments $(BUILD)/runtimes $(BENCH_OPTIONS)

bench-tokenizer: $(BUILD)/qtool $(VENV)/ready
	$(VENV)/bin/python bench/tokenizer.py --qtool $(BUILD)/qtool --data $(BENCH_DATA) $(BENCH_FLAGS)

BENCH_PYTHON = HF_HUB_DISABLE_TELEMETRY=1 LD_LIBRARY_PATH=$(abspath $(BENCH_ENV))/lib $(BENCH_ENV)
bench-decoding: $(BUILD)/qtool | $(BENCH_ENV)/ready
	$(BENCH_PYTHON)/bin/python bench/decoding.py --data $(BENCH_DATA) $(BENCH_OPTIONS)

bench-no-data: $(BUILD)/qtool | $(BENCH_ENV)/ready
	$(BENCH_PYTHON)/bin/python bench/no_data.py --data $(BENCH_DATA) $(BENCH_OPTIONS)

bench-seq2seq: $(BUILD)/qtool | $(BENCH_ENV)/ready
	$(BENCH_PYTHON)/optimum/bin/python bench/seq2seq.py --data $(BENCH_DATA) $(BENCH_OPTIONS)

bench-resnet: $(BUILD)/qtool $(VENV)/ready $(BENCH_CACHE)/resnet18/model.onnx
	$(VENV)/bin/python bench/versus.py $(BENCH_OPTIONS)

bench-models: $(BUILD)/qtool $(VENV)/ready bench-export
	$(VENV)/bin/python bench/parity.py $(addprefix --zoo ,$(BENCH_ZOO)) $(BENCH_OPTIONS)

BENCH_DEPLOYED := minilm-optimized smollm2-genai t5-decoder-merged
bench-deployed: $(BUILD)/qtool $(VENV)/ready $(call bench_models,$(BENCH_DEPLOYED))
	$(VENV)/bin/python bench/parity.py $(BENCH_DEPLOYED) --also w4-best $(BENCH_OPTIONS)

bench-memory: $(BUILD)/qtool $(VENV)/ready $(BENCH_CACHE)/mobilenetv2/model.onnx
	$(VENV)/bin/python bench/memory.py $(BENCH_OPTIONS)

bench-vision: $(BUILD)/qtool $(VENV)/ready $(call bench_models,resnet18 resnet50) \
		| $(BENCH_NNCF)/ready
	@$(VENV)/bin/python bench/vision_table.py $(BENCH_TABLE_OPTIONS)

bench-transformers: $(BUILD)/qtool $(VENV)/ready $(call bench_models,distilbert minilm vit \
		distilgpt2-plain smollm2 whisper-encoder whisper-decoder) \
		| $(BENCH_NNCF)/ready $(BENCH_ENV)/ready
	@$(VENV)/bin/python bench/transformer_table.py $(BENCH_TABLE_OPTIONS)

bench-presets: $(BUILD)/qtool $(VENV)/ready $(call bench_models,resnet18)
	$(VENV)/bin/python bench/presets.py $(BENCH_CASES) --qtool $(BUILD)/qtool \
		--resnet18 $(BENCH_CACHE)/resnet18 $(BENCH_FLAGS)

bench-large: $(BUILD)/qtool $(VENV)/ready | $(BENCH_ENV)/ready
	$(VENV)/bin/python bench/large.py --qtool $(BUILD)/qtool --torch $(BENCH_ENV)

bench-bounded: $(BUILD)/qtool $(VENV)/ready
	$(VENV)/bin/python bench/bounded.py --qtool $(BUILD)/qtool $(BENCH_FLAGS)

bench-best: $(BUILD)/qtool $(VENV)/ready | $(if $(filter --peers,$(BENCH_FLAGS)),$(BENCH_PEERS)/ready)
	$(VENV)/bin/python bench/best.py $(patsubst %/model.onnx,%,$(wildcard $(BENCH_ZOO)/*/model.onnx)) \
		--peer-env $(BENCH_PEERS) --torch $(BENCH_ENV) $(BENCH_OPTIONS)

bench-tuner: $(BUILD)/qtool $(VENV)/ready $(call bench_models,dinov2-small)
	$(VENV)/bin/python bench/tuner.py $(BENCH_CACHE)/dinov2-small \
		$(addprefix $(BENCH_ZOO)/,fastestdet ppocr-v3-det basic-pitch) --qtool $(BUILD)/qtool $(BENCH_FLAGS)

bench-curve: $(BUILD)/qtool $(VENV)/ready $(call bench_models,smollm2)
	$(VENV)/bin/python bench/curve.py $(BENCH_CACHE)/smollm2 --qtool $(BUILD)/qtool $(BENCH_FLAGS)

bench-convolutions: $(BUILD)/qtool $(VENV)/ready | $(BENCH_ENV)/ready
	$(VENV)/bin/python bench/convolutions.py --qtool $(BUILD)/qtool \
		--torch $(BENCH_ENV)/bin/python $(BENCH_FLAGS)

bench-shapes: $(BUILD)/qtool $(VENV)/ready $(call bench_models,efficientnet-lite0)
	$(VENV)/bin/python bench/static_shapes.py $(BENCH_OPTIONS)

bench-damage: $(VENV)/ready
	$(MAKE) $(SANITIZED) all
	$(VENV)/bin/python bench/damage.py $(BENCH_ZOO) --qtool $(BUILD)/sanitize/qtool $(BENCH_FLAGS)

bench-export: | $(BENCH_ENV)/ready
	$(BENCH_EXPORT)

$(BENCH_CACHE)/%/model.onnx: | $(BENCH_ENV)/ready
	$(BENCH_EXPORT) $*

# Built once, and not for models that are already exported: delete the folder after changing a pin.
.SECONDARY: $(BENCH_ENV)/ready
$(BENCH_ENV)/ready:
	micromamba create --yes --prefix $(abspath $(BENCH_ENV)) --file bench/environment.yml
	$(BENCH_ENV)/bin/python -m venv --system-site-packages $(BENCH_ENV)/optimum
	$(BENCH_ENV)/optimum/bin/pip install --quiet --requirement bench/optimum-requirements.txt
	touch $@

# NNCF reports each use through openvino-telemetry, unless that is missing.
$(BENCH_NNCF)/ready:
	$(PYTHON) -m venv $(BENCH_NNCF)
	$(BENCH_NNCF)/bin/pip install --quiet --requirement bench/nncf-requirements.txt
	$(BENCH_NNCF)/bin/pip uninstall --quiet --yes openvino-telemetry
	touch $@

# AIMET and Quark, with the PyTorch environment's CPU build of torch.
$(BENCH_PEERS)/ready: | $(BENCH_ENV)/ready
	$(BENCH_ENV)/bin/python -m venv --system-site-packages $(BENCH_PEERS)
	$(BENCH_PEERS)/bin/pip install --quiet --no-warn-conflicts --requirement bench/peers-requirements.txt
	touch $@
