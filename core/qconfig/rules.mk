# Embeds the presets and targets as C strings.
PRESET_FILES := $(addsuffix .yaml,$(sort $(basename $(wildcard configs/*.yaml))))
TARGET_FILES := $(addsuffix .yaml,$(sort $(basename $(wildcard configs/targets/*.yaml))))
LIBRARY_OBJECTS += $(BUILD)/generated/builtin.o

embed_configs = echo 'const qt_builtin $(1)[] = {'; \
	for file in $(2); do \
		echo "{\"$$(basename $$file .yaml)\","; \
		sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n"/' $$file; \
		echo '},'; \
	done; \
	echo '{0}};'

$(BUILD)/generated/builtin.c: $(PRESET_FILES) $(TARGET_FILES) configs configs/targets
	@mkdir -p $(@D)
	@{ echo '#include "core/qconfig/builtin.h"'; \
	  $(call embed_configs,qt_presets,$(PRESET_FILES)); \
	  $(call embed_configs,qt_targets,$(TARGET_FILES)); } > $@
