# Static 8-bit quantization, with two exceptions that show how rules work.
extends: minmax
target: onnxruntime

modules:
  "":                     # the whole model
    activation: {observer: histogram, dtype: uint8}
    weight: {observer: minmax, dtype: int8, granularity: per_channel}
  block:                  # this module and all below it; the other fields are inherited
    activation: {observer: percentile, percentile: 99.99}
  classifier: null        # the last layer stays in float
