# TensorRT: symmetric int8 or float8 on the inputs of layers, with float biases
placement: inputs
default_activation_type: int8
activation_types: [int8, float8e4m3fn]
weight_types: [int8, float8e4m3fn]
weight_only_types: [int4]
weight_only_layers: [Gemm, MatMul]
kernel_activation_types: [int8, float8e4m3fn]
kernel_weight_types: [int8, float8e4m3fn]
kernel_layers: [Conv, ConvTranspose, Gemm, MatMul]
symmetric_only: true
blocks: true
block_sizes: [64, 128]

# Its parser infers a block from the shapes.
whole_blocks: true

# From version 11 on it computes in the types that the file states.
half_scales: true
newest_opset: 26
newest_ir_version: 13
