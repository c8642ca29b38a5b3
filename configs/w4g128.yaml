# Weights only: 4 bits in groups of 128, rounded to nearest; needs no data
extends: w8
modules:
  "":
    weight: {observer: groupwise, bits: 4, group_size: 128}
