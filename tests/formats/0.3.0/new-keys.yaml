# With other-keys.yaml, each key that ../1/every-key.yaml lacks.
extends: minmax
target:
  extends: onnxruntime
  name: new-keys
  attention_activation_type: uint8
  block_sizes: [16, 32]
  convolutions_need_sizes: true
  dynamic_in_float: true
  folds_constants: true
  half_scales: true
  int8_opset_20: true
  left_weights_in_float: true
  misreads_transposed_conv: true
  nbits_4_only: true
  newest_ir_version: 11
  newest_opset: 23
  operators: []
  opset_21_ops: [RoiAlign]
  per_tensor_grouped_transpose: true
  per_tensor_left_weights: true
  quantized_cache: true
  rewrites: []
  signed_wide_products: true
  ungrouped_layers: [ConvTranspose]
  uniform_types: true
  weight_only_layers: [Conv, Gemm, MatMul, Gather]
  whole_blocks: true
  wide_operators: [Add]
  releases:
    - {version: "1.17", newest_opset: 20, newest_ir_version: 9, nbits_4_only: true,
       no_block_gather: true, no_quantized_cache: true}
    - {version: "1.32"}
  costs: {avx2: {call: 400}, vnni: {call: 300}, arm: {call: 200}}
runtime_version: "1.32"
cpu: vnni
io: {inputs: uint8, outputs: float}
float_type: float16
scale_type: float16
signed_scales: true
quantize_embeddings: true
integer_nbits: auto
unpack_at_load: true
fuse_attention: true
short_names: true
choose_modes: true
modules:
  stem:
    activation: {observer: histogram, clip_peaks: false}
  head: {activation: {observer: histogram, clip_gelu: false}}
  block.fragile: {activation: null, weight: {bits: 4, group_size: 16}, unpack_at_load: false, integer_nbits: true}
algorithms:
  - rotate
  - {name: equalize, gradients: true}
  - {name: gptq, augment: 16, block: 64}
tune: {min_fidelity: 0.1, max_kl: 10, bits_per_weight: 32}
outputs:
  "*": {kind: classes, min_fidelity: 0.2}
calibration: {keep_feeds: 8, hold_out: true}
data:
  image: {preprocessor: dpt.json, interpolation: lanczos}
  audio: {preprocessor: whisper.json}
  text: {tokenizer: chat/tokenizer.json, input: ids, columns: [a, b], split: lines, window: 8}
  fill: {ids: zeros}
