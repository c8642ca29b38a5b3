/* The settings that transformers and onnxruntime-genai keep beside a model. */
#ifndef QT_DATA_MODEL_CONFIG_H
#define QT_DATA_MODEL_CONFIG_H

#include "core/base/text.h"

#include <cJSON.h>

/* The first that has a key has the say. */
enum {
    QT_GENAI_CONFIG,
    QT_GENERATION_CONFIG,
    QT_TRANSFORMERS_CONFIG,
    QT_CONFIG_FILE_COUNT,
};

typedef struct {
    const cJSON *files[QT_CONFIG_FILE_COUNT]; /* NULL where there is none */
    int32_t head_size;                        /* of the key-value cache, or 0 */
    int32_t most_positions;                   /* the tokens that the model takes, or 0 */
} qt_model_config;

/* The arena owns the result, which after a failure has what the other files say. */
qt_status qt_read_model_config(qt_arena *arena, const char *model_path, qt_model_config *config,
                               qt_error *error);

/* NULL where it is absent or null. */
const cJSON *qt_model_setting(const qt_model_config *config, const char *key);

#endif
