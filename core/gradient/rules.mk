# As for the operators: these loops are left to the compiler to vectorize, which changes no value.
$(BUILD)/core/gradient/%.o: QT_CFLAGS += -ftree-vectorize -fno-trapping-math
