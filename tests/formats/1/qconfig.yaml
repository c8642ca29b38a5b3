# Between them, these observers read each part of the statistics.
extends: minmax
modules:
  "": {activation: histogram}
  stem: {activation: {observer: moving_average, averaging_constant: 0.25}}
  block.fragile: {activation: {observer: percentile, percentile: 99}}
  head: {activation: minmax}
calibration: {keep_feeds: 8, batch_size: 2}
data: {image: {mean: [0.5], channels: bgr}, table: {separator: ";"}, fill: {ids: zeros}}
