extends: minmax
calibration: {keep_feeds: 16, hold_out: true}
data:
  text: {input: input_ids, split: windows, window: 12}
