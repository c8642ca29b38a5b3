# Paddle's AbsmaxObserver on both sides: symmetric int8, one scale for each tensor
extends: minmax
modules:
  "":
    activation: {observer: absmax}
    weight: {observer: absmax, granularity: per_tensor, reduce_range: false}
