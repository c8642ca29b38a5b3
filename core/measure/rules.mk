$(BUILD)/core/measure/%.o: QT_CFLAGS += -ftree-vectorize -fno-trapping-math
