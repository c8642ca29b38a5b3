$(BUILD)/core/tensor/%.o: QT_CFLAGS += -ftree-vectorize
