# The default: static 8-bit with the cheap algorithms, and layers raised until each output does its task
extends: minmax
modules:
  "":
    activation: {observer: histogram, clip_peaks: false}
quantize_embeddings: true
algorithms: [equalize, smoothquant, {name: gptq, rows: 2048, block: 576}]
tune: {min_fidelity: default}
calibration: {keep_feeds: 32, hold_out: true}
