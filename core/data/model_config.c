#include "core/data/model_config.h"

#include "core/base/checked.h"
#include "core/data/listing.h"
#include "core/text/json_read.h"
#include "core/text/json_write.h"

enum {
    MAX_FILE_BYTES = 1 << 24,
    MAX_HEAD_SIZE = 1 << 16,
};

const cJSON *qt_model_setting(const qt_model_config *config, const char *key) {
    for (int file = 0; file < QT_CONFIG_FILE_COUNT; file++) {
        const cJSON *value = qt_json_at(config->files[file], key);
        if (value && !cJSON_IsNull(value)) {
            return value;
        }
    }
    return NULL;
}

static int32_t count_of(const cJSON *value, int32_t highest) {
    double number = cJSON_GetNumberValue(value);
    return number >= 1 && number <= highest ? (int32_t)number : 0;
}

/* RoBERTa and its kin number positions from after the padding token's id. */
static int64_t first_position(const qt_model_config *config) {
    static const char *const kin[] = {"camembert",  "data2vec-text", "esm",  "ibert",
                                      "layoutlmv3", "lilt",          "luke", "longformer",
                                      "markuplm",   "mpnet",         "xmod", NULL};
    const char *type = cJSON_GetStringValue(qt_model_setting(config, "model_type"));
    if (!type || !(strstr(type, "roberta") || qt_is_one_of(type, kin))) {
        return 0;
    }
    const cJSON *padding = qt_model_setting(config, "pad_token_id");
    return 1 + (int64_t)(padding ? count_of(padding, INT32_MAX) : 1);
}

static int32_t most_positions(const qt_model_config *config) {
    static const char *const keys[] = {"context_length", "max_target_positions", "n_positions",
                                       "max_position_embeddings"};
    int32_t count = 0;
    for (size_t index = 0; index < QT_LENGTH(keys) && !count; index++) {
        count = count_of(qt_model_setting(config, keys[index]), INT32_MAX);
    }
    return (int32_t)QT_MAX(count - first_position(config), 0);
}

qt_status qt_read_model_config(qt_arena *arena, const char *model_path, qt_model_config *config,
                               qt_error *error) {
    static const char *const names[] = {"genai_config.json", "generation_config.json",
                                        "config.json"};
    *config = (qt_model_config){0};
    qt_status status = QT_OK;
    for (int file = 0; file < QT_CONFIG_FILE_COUNT; file++) {
        const char *path = qt_find_beside(arena, model_path, names[file]);
        const cJSON *root = NULL;
        qt_status read =
            path ? qt_json_read_object(arena, path, MAX_FILE_BYTES, &root, error) : QT_OK;
        config->files[file] = read == QT_OK ? root : NULL;
        status = read == QT_OK ? status : read;
    }
    const cJSON **genai = &config->files[QT_GENAI_CONFIG];
    *genai = qt_json_at(*genai, "model");
    /* Its builder states this only there, and the runtime checks it in an empty cache too. */
    config->head_size =
        count_of(qt_json_at(qt_json_at(*genai, "decoder"), "head_size"), MAX_HEAD_SIZE);
    config->most_positions = most_positions(config);
    return status;
}
