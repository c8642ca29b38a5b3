# Static 16-bit activations and 8-bit weights
extends: minmax
modules:
  "":
    activation: {bits: 16}
