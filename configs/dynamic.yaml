# 8-bit weights, and activations quantized at run time; needs no data
extends: minmax
modules:
  "":
    activation: dynamic
