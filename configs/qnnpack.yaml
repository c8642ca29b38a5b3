# PyTorch's default qconfig for Arm: histogram activations, per-tensor weights
#
# Where int8 weights of full range would saturate, they are stored as uint8 around 128.
extends: minmax
modules:
  "":
    activation: {observer: histogram, dtype: uint8}
    weight: {dtype: int8, granularity: per_tensor, narrow_range: false, reduce_range: false}
