# ResNet-18 with 4-bit weights and 8-bit activations, rounded without labels on 128 photos.
extends: int8

modules:
  # Its weights have heavy tails, so groups gain 4 dB over a scale for each channel.
  "":
    weight: {bits: 4, observer: mse, granularity: per_group, group_size: 64}
  # The first and the last layer are small, and the most sensitive.
  conv1:
    weight: {bits: 8, granularity: per_channel}
  fc:
    weight: {bits: 8, granularity: per_channel}

# Keep every photo, and leave room to hold all of them at the widest layer.
calibration: {keep_feeds: 128, work_bytes: 4 GiB}

# The last layers have about as many inputs as 96 photos have positions, so gptq is given more.
algorithms: [equalize, {name: gptq, augment: 320, damping: 0.03}, bias_correction]
tune: null
