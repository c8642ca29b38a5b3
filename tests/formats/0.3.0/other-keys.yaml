# Those that do not go with new-keys.yaml.
extends: minmax
kv_cache: int8
outputs:
  logits: {kind: detections, format: yolov8, threshold: 0.4}
  "l*": {kind: values, where: {output: logits, above: 0.5}}
