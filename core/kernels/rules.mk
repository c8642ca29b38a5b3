# The conversions between element types are plain loops, left to the compiler to vectorize.
$(BUILD)/core/kernels/%.o: QT_CFLAGS += -ftree-vectorize

# Optimizing the unrolled tiles takes minutes in an instrumented build, which may ask for less.
$(patsubst %.c,$(BUILD)/%.o,$(wildcard core/kernels/*/*.c)): override CFLAGS += $(TILE_CFLAGS)
