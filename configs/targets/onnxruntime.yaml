# ONNX Runtime on any CPU (the default)
placement: regions

# With int8, a residual block whose input has two readers stays in float on x86.
default_activation_type: uint8
activation_types: [uint8, int8, uint16, int16]
weight_types: [int8, uint8, int4, uint4, int16, uint16]
weight_only_types: [int8, uint8, int4, uint4, int16, uint16]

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

# Version 1.32 loads opset 28, but has no QuantizeLinear or DequantizeLinear for it.
newest_opset: 27
newest_ir_version: 14
opset_21_ops: [Bernoulli, GlobalLpPool, MaxRoiPool, Multinomial, RandomNormal, RandomNormalLike,
               RandomUniform, RandomUniformLike, RoiAlign]

# The versions that qtool is tested with. One between two of them is taken for the older.
releases:
  - {version: "1.17", newest_opset: 20, newest_ir_version: 9, nbits_4_only: true, no_block_gather: true}
  - {version: "1.24", newest_opset: 25, newest_ir_version: 13}
  - {version: "1.32"}

# From opset 21 on, the Q nodes that it adds beside a Reshape state their type, and its own change of
# int8 to uint8 then leaves a graph that it refuses.
int8_opset_20: true

# Nanoseconds on one thread of version 1.32, which `make bench-costs` fits. avx2 and vnni were measured
# on one AMD EPYC, the first with its AVX-512 hidden. arm was not: its dot products gain as much over
# float as VNNI's, so it borrows those costs, without the blocked layout.
costs:
  avx2: {measured: true, block: 8, alignment: 8,
    run: 5.09e+03, call: 298, reshape_call: 177, convert_call: 347, branch_call: 589,
    large_value_byte: 0.00858, huge_value_byte: 0.133, weight_byte_ram: 0.0191, quantize: 0.294,
    dequantize: 0.188, dequantize_spelled: 0.12, dequantize_weight: 0.133, to_blocks: 0.112,
    from_blocks: 0.0968, transpose: 0.166, transpose_narrow: 0.163, blocked_call: 491,
    blocked_mac: 0.00855, blocked_pointwise_mac: 0.0109, blocked_stem_mac: 0.0118,
    blocked_depthwise_mac: 0.0297, blocked_load: 0.248, blocked_stem_load: 0.203,
    blocked_stem_pass: 0.0354, blocked_edge_load: 0.165, blocked_depthwise_edge_mac: 0.0515,
    blocked_row: 6.63, conv_call: 1.09e+03, conv_group: 183, conv_mac: 0.0197,
    conv_short_mac: 0.195, conv_input: 0.125, conv_im2col: 0.144, conv_depthwise_mac: 0.217,
    conv_col2im: 0.495, conv_output: 0.026, qconv_call: 1.05e+03, qconv_mac: 0.00894,
    qconv_weight: 0.00791, qconv_tap: 0.814, qconv_output: 0.141, qconv_gemm_mac: 0.00957,
    qconv_gemm_narrow_input: 0.00662, qconv_gemm_tap: 4.64, qconv_gemm_edge_tap: 0.805,
    qconv_gemm_group_tap: 3.2, qconv_gemm_row: 8.35, qconv_gemm_output: 0.237,
    qconv_depthwise_mac: 0.035, qconv_depthwise_output: 0.228, qconv_depthwise_odd_mac: 0.0668,
    qconv_depthwise_tail_mac: 0.874, gemm_call: 717, gemm_mac: 0.0195, gemm_weight: 0.0313,
    gemm_row_weight: 0.0623, gemm_pack: 0.111, gemm_output: 0.0216, qgemm_call: 1.31e+03,
    qgemm_mac: 0.00908, qgemm_weight: 0.0093, qgemm_row_weight: 0.0197, qgemm_output: 0.309,
    dynamic_call: 1.44e+03, dynamic_input: 0.32, recurrent_call: 3.23e+03, recurrent_step: 191,
    recurrent_gate: 0.644, nbits_call: 876, nbits_input: 0.318, nbits_output: 1.1,
    nbits4_mac: 0.0136, nbits4_weight: 0.2, nbits4_row_weight: 0.0941, nbits8_mac: 0.0104,
    nbits8_weight: 1.14, nbits8_row_weight: 0.829, qnbits4_mac: 0.0161, qnbits4_weight: 0.00264,
    qnbits4_row_weight: 0.0324, qnbits8_mac: 0.0265, qnbits8_weight: 0.00206,
    qnbits8_row_weight: 0.0327, copy: 0.079, pad: 0.0647, shuffle: 3.77, span: 8.43,
    arithmetic: 0.112, clamp: 0.047, fused_clamp: 0.0259, sigmoid: 0.265, silu: 0.359, gelu: 0.86,
    scalar: 1.77, softplus: 11.7, softmax: 0.325, softmax_row: 10.4, normalize: 0.532,
    reduce: 0.0885, pool_tap: 0.167, pool_average_tap: 0.272, pool_blocked_tap: 0.0344,
    resize: 0.67, resize_blocked: 0.00175, resize_channels_last: 0.335, qadd: 0.181, qmul: 0.304,
    qlookup: 0.249, qspan: 5.61, qsoftmax: 3, qreduce: 0.52, qmaxpool_tap: 0.0429,
    qmaxpool_tail_tap: 0.765, qmaxpool_plain_tap: 0.972, qpool_tap: 0.62,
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
  }
  arm: {<<: *vnni, measured: false, block: 0}
