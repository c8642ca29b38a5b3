# Static 8-bit with ranges that leave out the rarest values
extends: minmax
modules:
  "":
    activation: {observer: percentile, percentile: 99.99}
