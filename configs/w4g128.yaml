# Weights only: 4 bits in groups of 128, rounded to nearest; needs no data
extends: w8
modules:
  "":
    weight: {observer: groupwise, bits: 4, group_size: 128}
op_types:
  # Also for an output layer that is tied to the table.
  Embedding: {weight: {bits: 8, granularity: per_channel}}
integer_nbits: true
signed_scales: true
