# The conversions between element types are plain loops, left to the compiler to vectorize.
$(BUILD)/core/kernels/%.o: QT_CFLAGS += -ftree-vectorize
