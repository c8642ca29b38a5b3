# The default: static 8-bit with the ranges of least squared error
extends: minmax
modules:
  "":
    activation: {observer: histogram}
calibration: {keep_feeds: 32}
tune: {min_sqnr: 20}
