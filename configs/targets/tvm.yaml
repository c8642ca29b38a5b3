# TVM's Relax importer: 8-bit Q/DQ per tensor or channel, and dynamic quantization
placement: inputs
default_activation_type: uint8
activation_types: [uint8, int8]
weight_types: [int8, uint8]
weight_only_types: [int8, uint8]
kernel_activation_types: [uint8, int8]
kernel_weight_types: [int8, uint8]

# It imports a DequantizeLinear as arithmetic, and computes the layer behind it in float.
kernel_layers: []
dynamic: true
newest_opset: 26
newest_ir_version: 13
