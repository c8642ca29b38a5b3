# Static 8-bit with all that helps, learned rounding included; takes minutes
extends: int8
algorithms:
  - {name: equalize, multiply: true, gradients: true}
  - smoothquant
  - range_search
  - {name: gptq, augment: 64}
  - bias_correction
  - finetune
calibration: {keep_feeds: 128, work_bytes: 2 GiB}
