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

# From opset 21 on, the Q nodes that it adds beside a Reshape state their type, and its own change of
# int8 to uint8 then leaves a graph that it refuses.
int8_opset_20: true

# Nanoseconds on one thread of version 1.32, which `make bench-costs` fits. avx2 and vnni were measured
# on one AMD EPYC, the first with its AVX-512 hidden. arm was not: its dot products gain as much over
# float as VNNI's, so it borrows those costs, without the blocked layout.
costs:
  avx2: {measured: true, block: 8, alignment: 8,
    run: 5.14e+03, call: 296, reshape_call: 172, convert_call: 354, branch_call: 607,
    large_value_byte: 0.00925, weight_byte_ram: 0.0187, quantize: 0.259, dequantize: 0.246,
    dequantize_weight: 0.133, to_blocks: 0.116, from_blocks: 0.115, transpose: 0.163,
    transpose_narrow: 0.234, blocked_call: 490, blocked_mac: 0.0111,
    blocked_pointwise_mac: 0.0121, blocked_stem_mac: 0.0115, blocked_depthwise_mac: 0.028,
    blocked_load: 0.213, blocked_stem_load: 0.205, blocked_stem_pass: 0.0401,
    blocked_depthwise_edge_mac: 0.0497, blocked_row: 7.95, blocked_output: 0.00952,
    conv_call: 1.03e+03, conv_group: 187, conv_mac: 0.0197, conv_short_mac: 0.197,
    conv_input: 0.119, conv_im2col: 0.148, conv_depthwise_mac: 0.217, conv_col2im: 0.497,
    conv_output: 0.0499, qconv_call: 1.07e+03, qconv_mac: 0.009, qconv_weight: 0.00787,
    qconv_tap: 0.865, qconv_output: 0.121, qconv_gemm_mac: 0.00981, qconv_gemm_input: 0.0114,
    qconv_gemm_tap: 3.96, qconv_gemm_group_tap: 3.23, qconv_gemm_row: 8.96,
    qconv_gemm_output: 0.174, qconv_depthwise_mac: 0.0339, qconv_depthwise_output: 0.24,
    qconv_depthwise_odd_mac: 0.0702, qconv_depthwise_tail_mac: 1, gemm_call: 733,
    gemm_mac: 0.0195, gemm_weight: 0.0315, gemm_row_weight: 0.0626, gemm_pack: 0.112,
    gemm_output: 0.0623, qgemm_call: 1.32e+03, qgemm_mac: 0.00911, qgemm_weight: 0.00916,
    qgemm_row_weight: 0.0201, qgemm_input: 0.031, qgemm_output: 0.335, dynamic_call: 1.46e+03,
    dynamic_input: 0.291, recurrent_call: 3.19e+03, recurrent_step: 191, recurrent_gate: 0.578,
    nbits_call: 919, nbits_input: 0.313, nbits_output: 1.17, nbits4_mac: 0.0138,
    nbits4_weight: 0.199, nbits4_row_weight: 0.0957, nbits8_mac: 0.0104, nbits8_weight: 1.14,
    nbits8_row_weight: 0.875, qnbits4_mac: 0.0161, qnbits4_weight: 0.00246,
    qnbits4_row_weight: 0.0325, qnbits8_mac: 0.0266, qnbits8_weight: 0.00187,
    qnbits8_row_weight: 0.0328, copy: 0.0783, pad: 0.067, shuffle: 3.8, span: 7.77,
    arithmetic: 0.11, clamp: 0.0414, fused_clamp: 0.0217, sigmoid: 0.264, silu: 0.311,
    gelu: 0.854, scalar: 1.74, softplus: 11.7, softmax: 0.328, softmax_row: 10.2,
    normalize: 0.514, reduce: 0.108, pool_tap: 0.162, pool_average_tap: 0.269,
    pool_blocked_tap: 0.0347, resize: 0.646, resize_blocked: 0.000775,
    resize_channels_last: 0.365, qadd: 0.218, qmul: 0.232, qlookup: 0.253, qspan: 5.74,
    qsoftmax: 3.04, qreduce: 0.591, qmaxpool_tap: 0.0442, qmaxpool_tail_tap: 0.752,
    qmaxpool_plain_tap: 0.972, qpool_tap: 0.619,
  }
  vnni: &vnni {measured: true, block: 16, alignment: 4,
    run: 5.14e+03, call: 328, reshape_call: 198, convert_call: 331, branch_call: 573,
    large_value_byte: 0.0062, weight_byte_ram: 0.0346, quantize: 0.153, dequantize: 0.2,
    dequantize_weight: 0.134, to_blocks: 0.0897, from_blocks: 0.076, transpose: 0.174,
    transpose_codes: 0.0111, transpose_narrow: 0.237, blocked_call: 402, blocked_mac: 0.0169,
    blocked_pointwise_mac: 0.0175, blocked_stem_mac: 0.0162, blocked_depthwise_mac: 0.0213,
    blocked_load: 0.0312, blocked_stem_load: 0.0297, blocked_stem_pass: 0.036,
    blocked_depthwise_edge_mac: 0.0111, blocked_row: 18.1, blocked_output: 0.0184,
    conv_call: 1.05e+03, conv_group: 187, conv_mac: 0.0201, conv_short_mac: 0.247,
    conv_input: 0.1, conv_im2col: 0.148, conv_depthwise_mac: 0.197, conv_col2im: 0.34,
    conv_output: 0.0462, qconv_call: 969, qconv_mac: 0.00421, qconv_load: 0.00477,
    qconv_weight: 0.0206, qconv_tap: 0.819, qconv_output: 0.065, qconv_gemm_mac: 0.00469,
    qconv_gemm_input: 0.0435, qconv_gemm_tap: 4.37, qconv_gemm_group_tap: 3.06,
    qconv_gemm_row: 6.71, qconv_gemm_output: 0.176, qconv_depthwise_mac: 0.023,
    qconv_depthwise_output: 0.124, qconv_depthwise_odd_mac: 0.0667,
    qconv_depthwise_tail_mac: 0.865, gemm_call: 588, gemm_mac: 0.0186, gemm_weight: 0.0145,
    gemm_row_weight: 0.0499, gemm_pack: 0.093, gemm_output: 0.0907, qgemm_call: 1.14e+03,
    qgemm_mac: 0.00422, qgemm_weight: 0.0102, qgemm_row_weight: 0.0199, qgemm_output: 0.292,
    dynamic_call: 1.35e+03, dynamic_input: 0.176, recurrent_call: 3.21e+03, recurrent_step: 82.7,
    recurrent_gate: 0.738, nbits_call: 778, nbits_input: 0.251, nbits_output: 1.59,
    nbits4_mac: 0.0142, nbits4_weight: 0.168, nbits4_row_weight: 0.0599, nbits8_mac: 0.0113,
    nbits8_weight: 1.03, nbits8_row_weight: 0.787, qnbits4_mac: 0.0095, qnbits4_weight: 0.00181,
    qnbits4_row_weight: 0.0113, qnbits8_mac: 0.00854, qnbits8_weight: 0.00307,
    qnbits8_row_weight: 0.0124, copy: 0.0809, pad: 0.0754, shuffle: 3.67, span: 5.93,
    arithmetic: 0.12, clamp: 0.0203, fused_clamp: 0.0295, sigmoid: 0.271, silu: 0.21, gelu: 0.52,
    scalar: 1.69, softplus: 11.5, softmax: 0.27, softmax_row: 11.8, normalize: 0.687,
    reduce: 0.157, pool_tap: 0.0572, pool_average_tap: 1.29, pool_blocked_tap: 0.0181,
    resize: 0.635, resize_blocked: 0.0237, resize_channels_last: 0.321, qadd: 0.18, qmul: 0.225,
    qlookup: 0.258, qsoftmax: 2.83, qreduce: 0.446, qmaxpool_tap: 0.0359,
    qmaxpool_tail_tap: 0.537, qmaxpool_plain_tap: 0.964, qpool_tap: 0.604,
  }
  arm: {<<: *vnni, measured: false, block: 0}
