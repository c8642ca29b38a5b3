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
