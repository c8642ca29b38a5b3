# The Python tests run single passes through this program, which is built with the unit tests.
unit: | $(BUILD)/rewrite
$(BUILD)/rewrite: $(BUILD)/tests/drivers/rewrite.o $(BUILD)/libqtool.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(QT_LIBS) -o $@

-include $(BUILD)/tests/drivers/rewrite.d
