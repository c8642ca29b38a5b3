# At -O2, GCC vectorizes only loops that leave no remainder, and none that choose between results
# unless it may ignore the floating-point exception flags. Neither option changes a value.
$(BUILD)/core/ops/%.o: QT_CFLAGS += -ftree-vectorize -fno-trapping-math

# Rewrites the table that ends the page.
.PHONY: operator-table
operator-table: $(BUILD)/qtool
	sed '/^| Operator | Domain |/,$$d' docs/operators.md > $(BUILD)/operators.md
	$(BUILD)/qtool inspect --operators >> $(BUILD)/operators.md
	mv $(BUILD)/operators.md docs/operators.md
