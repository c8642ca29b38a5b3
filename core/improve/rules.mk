# As for the operators: neither option changes a value.
$(BUILD)/core/improve/%.o: QT_CFLAGS += -ftree-vectorize -fno-trapping-math
