# The fastest model that holds the budget, then the smallest; works without data too
extends: int8
choose_modes: true
unpack_at_load: true
short_names: true
fuse_attention: true
