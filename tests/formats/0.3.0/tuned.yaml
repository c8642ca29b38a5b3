# Written by qtool tune from widths.yaml, in 3 trials.
# bits_per_weight 7 met; no layer changed.
# With the same model and data it gives 16.0 kB at fidelity 0.9077, with no search.
extends: minmax
target: onnxruntime
format: qdq
modules:
  "": {activation: {enabled: false, observer: minmax}, weight: {observer: minmax, bits: 4, granularity: per_group, group_size: 32}}
cpu: any
runtime_version: null
float_type: float
scale_type: float
signed_scales: false
kv_cache: float
activation_products: false
quantize_embeddings: false
integer_nbits: false
unpack_at_load: false
fuse_attention: false
short_names: false
choose_modes: false
algorithms: []
tune: null
calibration: {keep_feeds: 8, keep_bytes: 1073741824, work_bytes: 536870912, batch_size: 1}
data: {text: {split: "windows", window: 12}}
