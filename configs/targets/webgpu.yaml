# ONNX Runtime Web's WebGPU backend, as under transformers.js: quantized weights alone (not run)
#
# It has no QuantizeLinear and no integer product, so quantized activations would go by the CPU.
placement: inputs
activation_types: []
weight_types: []
weight_only_types: [int8, uint8, int4, uint4]
blocks: true
microsoft_ops: true
nbits_4_only: true
half_scales: true
newest_opset: 21
newest_ir_version: 10

# Those with a shader in the release that brought GatherND and ScatterND, and those that move no data.
operators: [Abs, Acos, Acosh, Add, ArgMax, ArgMin, Asin, Asinh, Atan, Atanh, AveragePool,
            BatchNormalization, Cast, Ceil, Clip, Concat, Conv, ConvTranspose, Cos, Cosh, CumSum,
            DepthToSpace, DequantizeLinear, Div, Einsum, Elu, Equal, Erf, Exp, Expand, FastGelu,
            Flatten, Floor, Gather, GatherBlockQuantized, GatherElements, GatherND, Gelu, Gemm,
            GlobalAveragePool, GlobalMaxPool, Greater, GreaterOrEqual, GridSample,
            GroupQueryAttention, HardSigmoid, Identity, If, InstanceNormalization, LayerNormalization,
            LeakyRelu, Less, LessOrEqual, Log, MatMul, MatMulNBits, MaxPool, Mul, MultiHeadAttention,
            Neg, Not, Pad, Pow, QuickGelu, Range, Reciprocal, ReduceL1, ReduceL2, ReduceLogSum,
            ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, ReduceSumSquare,
            Relu, Reshape, Resize, RotaryEmbedding, ScatterND, Shape, Sigmoid, SimplifiedLayerNormalization,
            Sin, Sinh, SkipLayerNormalization, SkipSimplifiedLayerNormalization, Slice, Softmax, Split,
            Sqrt, Squeeze, Sub, Tan, Tanh, ThresholdedRelu, Tile, Transpose, Unsqueeze, Where]
