# Weights only: 8 bits in groups of 128, on the integer kernel; needs no data
extends: w8
modules:
  "":
    weight: {observer: groupwise, group_size: 128}
integer_nbits: true
