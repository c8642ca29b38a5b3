# Qualcomm's QNN: fixed shapes, and uint8 or uint16 activations on every operator
placement: everywhere
default_activation_type: uint8
attention_activation_type: uint16
activation_types: [uint8, uint16]
weight_types: [int8, uint8]
weight_only_types: []
kernel_activation_types: [uint8, uint16]
kernel_weight_types: [int8, uint8]
kernel_layers: [Conv, ConvTranspose, Gemm, MatMul]
needs_output: [Conv, ConvTranspose, Gemm, MatMul]
same_scale_ops: [MaxPool, Reshape, Flatten, Transpose, Slice, Gather, Expand, Tile, ReduceMax,
                 Resize, Squeeze, Unsqueeze, Split]
integer_bias: true
uniform_types: true
per_tensor_grouped_transpose: true
per_tensor_left_weights: true
fixed_output_scales: true
static_shapes: true
min_range: 0.0001
newest_opset: 26
newest_ir_version: 13

# HTP rounds a computed uint16 on the right of a MatMul to 8 bits, and takes an int16 as it is.
signed_wide_products: true

# Its 8-bit Softmax is about 10 dB coarser than the codes are.
wide_operators: [Softmax]

# HTP refuses Erf, a 16-bit LayerNormalization without a bias and a bias shaped [1, 1, N]. It takes any
# Clip after a layer for a Relu. A BatchNormalization's constants do not survive rounding.
# Its 16-bit Reciprocal is wrong.
rewrites: [Gelu, LayerNormalization, BatchNormalization, Clip, Reciprocal, Add]

# Those of onnxruntime-qnn 2.7's manual, less the ones that its HTP refuses between Q and DQ.
operators: [Abs, Add, And, ArgMax, ArgMin, Asin, Atan, Attention, AveragePool, BatchNormalization,
            Bernoulli, Cast, CastLike, Ceil, Clip, Concat, Conv, ConvTranspose, Cos, CumSum,
            DepthToSpace, DequantizeLinear, Div, Einsum, Elu, Equal, Exp, Expand, Flatten, Floor,
            Gather, GatherElements, GatherND, Gelu, Gemm, GlobalAveragePool, GlobalMaxPool, Greater,
            GreaterOrEqual, GridSample, GroupNormalization, HardSigmoid, HardSwish, Identity,
            InstanceNormalization, IsNaN, LRN, LayerNormalization, LeakyRelu, Less, LessOrEqual, Log,
            LogSoftmax, LpNormalization, LpPool, MatMul, Max, MaxPool, MaxRoiPool, Mean, Min, Mod, Mul,
            Neg, NonMaxSuppression, NonZero, Not, OneHot, Or, PRelu, Pad, Pow, QuantizeLinear,
            RMSNormalization, RandomNormalLike, RandomUniformLike, Range, Reciprocal, ReduceL2,
            ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, Relu, Reshape, Resize, RoiAlign,
            RotaryEmbedding, Round, STFT, ScatterElements, ScatterND, Selu, Shape, Sigmoid, Sign, Sin,
            Slice, Softmax, Softplus, SpaceToDepth, Split, Sqrt, Squeeze, Sub, Sum, Tan, Tanh,
            ThresholdedRelu, Tile, TopK, Transpose, Unsqueeze, Where, Xor]
