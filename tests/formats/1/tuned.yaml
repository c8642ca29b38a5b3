# Written by qtool tune from minmax, in 6 trials.
# min_sqnr 25 met; raising '/block/fragile/MatMul' to weights only took 10.4 dB to 34.8 dB.
# With the same model and data it gives 6.2 kB at 34.8 dB, with no search.
extends: minmax
target: onnxruntime
format: qdq
modules:
  "": {activation: {observer: minmax}, weight: {observer: minmax, granularity: per_channel}}
  # Raised to weights only: 99.3% of the noise came from rounding the values beside it
  "/block/fragile/MatMul": {activation: null}
activation_products: false
integer_nbits: false
algorithms: []
tune: null
calibration: {keep_feeds: 4, keep_bytes: 67108864, work_bytes: 1073741824, batch_size: 1}
