# Weights only: 8 bits with a scale for each channel; needs no data
extends: minmax
modules:
  "":
    activation: null
integer_nbits: auto
scale_type: float16
