# ONNX Runtime on any CPU (the default)
placement: regions

# With int8, a residual block whose input has two readers stays in float on x86.
default_activation_type: uint8
activation_types: [uint8, int8, uint16, int16]
weight_types: [int8, uint8, int4, uint4, int16, uint16]
weight_only_types: [int8, uint8, int4, uint4, int2, uint2, int16, uint16]

# The other types, and ConvTranspose, are dequantized and run in float.
kernel_activation_types: [uint8, int8]
kernel_weight_types: [int8, uint8]
kernel_layers: [Conv, Gemm, MatMul, LSTM]
needs_output: [Conv]
any_scale_ops: [Add, Mul, Concat, AveragePool, GlobalAveragePool, Sigmoid, LeakyRelu, Softmax]
same_scale_ops: [MaxPool, Reshape, Flatten, Transpose, Slice, Gather, Expand, Tile, ReduceMax,
                 Resize, Squeeze, Unsqueeze, Split]

# Without VNNI, x86 adds neighbouring products in 16 bits, which full-range weights overflow.
saturates: true
integer_bias: true
quantizes_float_layers: true
dynamic: true
blocks: true
qoperator: true
folds_constants: true
microsoft_ops: true
quantized_cache: true

# Version 1.32 loads opset 28, but has no QuantizeLinear or DequantizeLinear for it.
newest_opset: 27
newest_ir_version: 14
opset_21_ops: [Bernoulli, GlobalLpPool, MaxRoiPool, Multinomial, RandomNormal, RandomNormalLike,
               RandomUniform, RandomUniformLike, RoiAlign]

# The versions that qtool is tested with. One between two of them is taken for the older.
releases:
  - {version: "1.17", newest_opset: 20, newest_ir_version: 9, nbits_4_only: true, no_block_gather: true,
     no_quantized_cache: true}
  - {version: "1.24", newest_opset: 25, newest_ir_version: 13, no_quantized_cache: true}
  - {version: "1.32"}

# From opset 21 on, the Q nodes that it adds beside a Reshape state their type, and its own change of
# int8 to uint8 then leaves a graph that it refuses.
int8_opset_20: true

# Nanoseconds on one thread of version 1.32, which `make bench-costs` fits. avx2 was measured on an AMD
# Zen 3 and vnni on a Zen 5, but for its last line, which is scaled from avx2. arm was not: its dot
# products gain as much over float as VNNI's, so it borrows those costs, without the blocked layout.
costs:
  avx2: {measured: true, block: 8, alignment: 8,
    run: 8.67e+03, call: 422, reshape_call: 360, convert_call: 711, branch_call: 1e+03,
    large_value_byte: 0.00365, huge_value_byte: 0.0184, weight_byte_ram: 0.0196, quantize: 0.308,
    dequantize: 0.228, dequantize_spelled: 0.169, dequantize_weight: 0.153, to_blocks: 0.147,
    from_blocks: 0.134, transpose: 0.233, transpose_codes: 0.0289, transpose_narrow: 0.325,
    blocked_call: 680, blocked_mac: 0.00921, blocked_pointwise_mac: 0.0118,
    blocked_stem_mac: 0.0134, blocked_depthwise_mac: 0.0321, blocked_load: 0.272,
    blocked_stem_load: 0.216, blocked_stem_pass: 0.0507, blocked_edge_load: 0.263,
    blocked_depthwise_edge_mac: 0.0658, blocked_row: 11.2, blocked_output: 0.0188,
    conv_call: 1.65e+03, conv_group: 194, conv_mac: 0.0224, conv_short_mac: 0.216,
    conv_input: 0.127, conv_im2col: 0.185, conv_depthwise_mac: 0.219, conv_col2im: 0.495,
    conv_output: 0.0989, qconv_call: 1.7e+03, qconv_mac: 0.0102, qconv_load: 0.000501,
    qconv_weight: 0.0128, qconv_tap: 0.804, qconv_output: 0.139, qconv_gemm_mac: 0.011,
    qconv_gemm_narrow_input: 0.000384, qconv_gemm_tap: 4.78, qconv_gemm_edge_tap: 0.958,
    qconv_gemm_group_tap: 3.92, qconv_gemm_row: 10.9, qconv_gemm_output: 0.24,
    qconv_depthwise_mac: 0.0368, qconv_depthwise_output: 0.206, qconv_depthwise_odd_mac: 0.0752,
    qconv_depthwise_tail_mac: 0.96, gemm_call: 1.32e+03, gemm_mac: 0.0204, gemm_weight: 0.0345,
    gemm_row_weight: 0.0695, gemm_pack: 0.132, gemm_output: 0.116, qgemm_call: 2e+03,
    qgemm_mac: 0.00995, qgemm_weight: 0.00955, qgemm_row_weight: 0.0229, qgemm_input: 0.0299,
    qgemm_output: 0.364, dynamic_call: 2.37e+03, dynamic_input: 0.339, recurrent_call: 5.42e+03,
    recurrent_step: 176, recurrent_gate: 1.12, attention_call: 4.32e+03, attention_mac: 0.025,
    attention_output: 2.04, nbits_call: 1.47e+03, nbits_input: 0.433, nbits_output: 1.41,
    nbits4_mac: 0.0146, nbits4_weight: 0.299, nbits4_row_weight: 0.142, nbits8_mac: 0.0114,
    nbits8_weight: 1.26, nbits8_row_weight: 0.938, qnbits4_mac: 0.0172, qnbits4_weight: 0.00511,
    qnbits4_row_weight: 0.0357, qnbits8_mac: 0.0278, qnbits8_weight: 0.00629,
    qnbits8_row_weight: 0.0365, copy: 0.107, pad: 0.088, shuffle: 4.51, span: 5.8,
    arithmetic: 0.15, clamp: 0.0603, fused_clamp: 0.0331, sigmoid: 0.309, silu: 0.387,
    gelu: 0.886, scalar: 1.92, softplus: 12.7, softmax: 0.4, softmax_row: 14.7, normalize: 1.18,
    skip_normalize: 5.76, reduce: 0.147, pool_tap: 0.159, pool_average_tap: 0.257,
    pool_blocked_tap: 0.0387, resize: 0.623, resize_blocked: 0.0459, resize_channels_last: 0.615,
    qadd: 0.149, qmul: 0.284, qlookup: 0.281, qsoftmax: 3.54, qreduce: 0.681,
    qmaxpool_tap: 0.0491, qmaxpool_tail_tap: 0.238, qmaxpool_plain_tap: 1.37, qpool_tap: 0.719,
  }
  vnni: &vnni {measured: true, block: 16, alignment: 4,
    run: 5.12e+03, call: 327, reshape_call: 192, convert_call: 327, branch_call: 581,
    large_value_byte: 0.00591, huge_value_byte: 0.128, weight_byte_ram: 0.0346, quantize: 0.174,
    dequantize: 0.174, dequantize_spelled: 0.111, dequantize_weight: 0.134, to_blocks: 0.0914,
    from_blocks: 0.0856, transpose: 0.176, transpose_narrow: 0.204, blocked_call: 437,
    blocked_mac: 0.0158, blocked_pointwise_mac: 0.0176, blocked_stem_mac: 0.0157,
    blocked_depthwise_mac: 0.0221, blocked_load: 0.0294, blocked_stem_load: 0.0155,
    blocked_stem_pass: 0.035, blocked_edge_load: 0.299, blocked_depthwise_edge_mac: 0.0167,
    blocked_row: 10.4, blocked_output: 0.0172, conv_call: 1.04e+03, conv_group: 190,
    conv_mac: 0.0201, conv_short_mac: 0.248, conv_input: 0.108, conv_im2col: 0.14,
    conv_depthwise_mac: 0.195, conv_col2im: 0.34, conv_output: 0.0344, qconv_call: 961,
    qconv_mac: 0.00415, qconv_load: 0.00753, qconv_weight: 0.0206, qconv_tap: 0.79,
    qconv_output: 0.0764, qconv_gemm_mac: 0.00455, qconv_gemm_input: 0.0398,
    qconv_gemm_narrow_input: 0.000775, qconv_gemm_tap: 4.55, qconv_gemm_edge_tap: 0.652,
    qconv_gemm_group_tap: 3.02, qconv_gemm_row: 6.37, qconv_gemm_output: 0.232,
    qconv_depthwise_mac: 0.0238, qconv_depthwise_output: 0.121, qconv_depthwise_odd_mac: 0.0631,
    qconv_depthwise_tail_mac: 0.784, gemm_call: 608, gemm_mac: 0.0186, gemm_weight: 0.0144,
    gemm_row_weight: 0.0499, gemm_pack: 0.0934, gemm_output: 0.0647, qgemm_call: 1.14e+03,
    qgemm_mac: 0.00421, qgemm_weight: 0.0101, qgemm_row_weight: 0.0199, qgemm_output: 0.276,
    dynamic_call: 1.36e+03, dynamic_input: 0.178, recurrent_call: 3.23e+03, recurrent_step: 79,
    recurrent_gate: 0.78, nbits_call: 781, nbits_input: 0.252, nbits_output: 1.58,
    nbits4_mac: 0.0143, nbits4_weight: 0.167, nbits4_row_weight: 0.0601, nbits8_mac: 0.0114,
    nbits8_weight: 1.03, nbits8_row_weight: 0.787, qnbits4_mac: 0.00947, qnbits4_weight: 0.0019,
    qnbits4_row_weight: 0.0113, qnbits8_mac: 0.00853, qnbits8_weight: 0.00311,
    qnbits8_row_weight: 0.0123, copy: 0.0815, pad: 0.075, shuffle: 3.69, span: 5.99,
    arithmetic: 0.121, clamp: 0.0286, fused_clamp: 0.0245, sigmoid: 0.27, silu: 0.236,
    gelu: 0.532, scalar: 1.69, softplus: 11.5, softmax: 0.265, softmax_row: 12.1,
    normalize: 0.733, reduce: 0.167, pool_tap: 0.0578, pool_average_tap: 1.29,
    pool_blocked_tap: 0.0195, resize: 0.691, resize_blocked: 0.0294, resize_channels_last: 0.262,
    qadd: 0.152, qmul: 0.279, qlookup: 0.253, qsoftmax: 2.83, qreduce: 0.437,
    qmaxpool_tap: 0.0351, qmaxpool_tail_tap: 0.524, qmaxpool_plain_tap: 0.958, qpool_tap: 0.603,
    attention_call: 2.6e+03, attention_mac: 0.023, attention_output: 1.5, skip_normalize: 4,
  }
  arm: {<<: *vnni, measured: false, block: 0}
