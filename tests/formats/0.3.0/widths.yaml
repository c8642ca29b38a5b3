extends: minmax
modules:
  "": {activation: null, weight: {bits: 4, group_size: 32}}
tune: {bits_per_weight: 7}
calibration: {keep_feeds: 8}
data:
  text: {split: windows, window: 12}
