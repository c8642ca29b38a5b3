# PyTorch's default qconfig for x86: 7-bit histogram activations, per-channel weights
#
# The activations give up the bit that keeps the kernels from saturating, so the weights need not.
extends: minmax
modules:
  "":
    activation: {observer: histogram, dtype: uint8, reduce_range: true}
    weight: {dtype: int8, granularity: per_channel, narrow_range: false, reduce_range: false}
