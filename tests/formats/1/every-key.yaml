$schema: qconfig.schema.json
anchors:
  clipped: &clipped {observer: percentile, percentile: 99.9}
extends: minmax
target:
  extends: onnxruntime
  name: every-key
  placement: regions
  default_activation_type: uint8
  activation_types: [uint8, int8, uint16]
  weight_types: [int8, uint8]
  weight_only_types: [int8, uint8, int4, uint4]
  kernel_activation_types: [uint8]
  kernel_weight_types: [int8, uint8]
  kernel_layers: [Conv, Gemm, MatMul]
  needs_output: [Conv]
  any_scale_ops: [Add]
  same_scale_ops: [Flatten]
  symmetric_only: false
  saturates: true
  integer_bias: true
  quantizes_float_layers: true
  per_tensor_matmul: true
  fixed_output_scales: true
  static_shapes: false
  dynamic: true
  blocks: true
  qoperator: true
  microsoft_ops: true
  min_range: 0.001
format: qoperator
modules:
  "":
    activation: {observer: moving_average, averaging_constant: 0.5, dtype: uint8, symmetric: false}
    weight: {observer: mse, qscheme: per_channel_symmetric, narrow_range: true, reduce_range: auto}
  stem:
    activation: {observer: fixed, min: -4, max: 4}
  "block.f*":
    activation: {enabled: false}
    weight: {observer: groupwise, bits: 4, granularity: per_group, group_size: 16}
  "re:he+ad":
    enabled: true
    activation: *clipped
op_types:
  Gather: null
activation_products: true
integer_nbits: true
algorithms:
  - {name: equalize, multiply: true, strength: 0.5}
  - smoothquant
  - awq
  - range_search
  - {name: gptq, always: true, damping: 0.1, rows: 64}
  - bias_correction
  - {name: finetune, steps: 3}
tune: {min_sqnr: 1, min_cosine: 0.1, min_agreement: 0.01, max_size: 1 MB}
calibration: {keep_feeds: 8, keep_bytes: 1 MiB, work_bytes: 16 MiB, batch_size: 2}
data:
  image:
    preprocessor: preprocessor_config.json
    input: x
    resize: [6, 6]
    crop: 4
    letterbox: true
    pad_color: [1, 2, 3]
    interpolation: bicubic
    channels: bgr
    layout: nchw
    scale: 1/255
    mean: [0.4, 0.5, 0.6]
    std: [0.2, 0.3, 0.4]
  audio: {input: x, sample_rate: 16000, length: 48, normalize: true}
  tokens: {length: 1, pad_id: 1}
  table: {separator: ";", decimal: ",", columns: [a, b]}
  raw: {dtype: float32, shape: [1, 3, 4, 4]}
  fill: {ids: zeros}
  state: {}
