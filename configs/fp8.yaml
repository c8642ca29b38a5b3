# Float8 activations and weights, for TensorRT
extends: minmax
target: tensorrt
modules:
  "":
    activation: {dtype: float8e4m3fn}
    weight: {dtype: float8e4m3fn}
