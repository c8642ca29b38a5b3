GENERATED_HEADERS += $(BUILD)/generated/onnx.pb-c.h
LIBRARY_OBJECTS += $(BUILD)/generated/onnx.pb-c.o

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: onnx/%.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=onnx --c_out=$(@D) $<

# The compiler's dependency lists leave out system headers, which generated ones count as.
$(patsubst %.c,$(BUILD)/%.o,$(wildcard onnx/*.c)): $(BUILD)/generated/onnx.pb-c.h
