# Weights only: 4 bits in groups of 32, with AWQ and GPTQ; learns from samples, and takes minutes
extends: w4g128
modules:
  "":
    weight: {group_size: 32}
algorithms: [awq, gptq]
calibration: {keep_feeds: 128, hold_out: true}
