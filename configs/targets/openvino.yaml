# OpenVINO, which folds Q/DQ pairs on the inputs of layers into its own kernels
placement: inputs
default_activation_type: uint8

# Version 2026.5 gets trained CNNs with int8 activations wrong on AVX2, and passes over 16-bit pairs.
activation_types: [uint8, uint16, int16]
weight_types: [int8, uint8]
weight_only_types: [int8, uint8, int4, uint4]
kernel_activation_types: [uint8]
kernel_weight_types: [int8]
kernel_layers: [Conv, ConvTranspose, Gemm, MatMul]
ungrouped_layers: [ConvTranspose]
left_weights_in_float: true

# Its x86 kernels, too, add neighbouring products in 16 bits where the CPU has no VNNI.
saturates: true
dynamic: true
dynamic_in_float: true
blocks: true
whole_blocks: true
half_scales: true
newest_opset: 26
newest_ir_version: 13

# Two more faults of that version.
misreads_transposed_conv: true
convolutions_need_sizes: true

# Beside static layers, it fails to load a recurrent one with quantized weights.
weight_only_layers: [Conv, ConvTranspose, Gemm, MatMul, Gather]
