#include "core/generate/config.h"

#include "core/data/model_config.h"
#include "core/text/json_write.h"

enum {
    MAX_FORCED = 16
};

static int32_t id_of(const cJSON *value) {
    double number = cJSON_GetNumberValue(value);
    return number >= 0 && number <= INT32_MAX ? (int32_t)number : QT_NO_ID;
}

/* A model that was trained on a new vocabulary often keeps the ids of the one it was made from. */
static int32_t start_of(const cJSON *value, int64_t vocabulary) {
    return vocabulary > 0 && id_of(value) >= vocabulary ? QT_NO_ID : id_of(value);
}

/* From a number, or from a list or an object of them. */
static qt_token_ids ids_of(qt_arena *arena, const cJSON *value) {
    qt_token_ids ids = {0};
    const cJSON *first = value ? value->child : NULL;
    for (const cJSON *item = first ? first : value; item; item = first ? item->next : NULL) {
        if (id_of(item) != QT_NO_ID) {
            QT_PUSH(arena, ids, id_of(item));
        }
    }
    return ids;
}

bool qt_is_among(qt_token_ids ids, int32_t id) {
    size_t index = 0;
    while (index < ids.count && ids.items[index] != id) {
        index++;
    }
    return index < ids.count;
}

static void force(qt_arena *arena, qt_generation_config *config, const cJSON *value) {
    qt_token_ids ids = ids_of(arena, value);
    if (ids.count && config->forced.count < MAX_FORCED) {
        QT_PUSH(arena, config->forced, ids);
    }
}

/* Whisper says which language it hears, and is then told to transcribe without timestamps. */
static void read_forced(qt_arena *arena, const qt_model_config *files,
                        qt_generation_config *config) {
    const cJSON *no_timestamps = qt_model_setting(files, "no_timestamps_token_id");
    if (no_timestamps) {
        force(arena, config, qt_model_setting(files, "lang_to_id"));
        force(arena, config, qt_json_at(qt_model_setting(files, "task_to_id"), "transcribe"));
        force(arena, config, no_timestamps);
        return;
    }
    force(arena, config, qt_model_setting(files, "forced_bos_token_id"));
    const cJSON *pairs =
        config->forced.count ? NULL : qt_model_setting(files, "forced_decoder_ids");
    for (const cJSON *pair = pairs ? pairs->child : NULL; pair; pair = pair->next) {
        force(arena, config, cJSON_GetArrayItem(pair, 1));
    }
}

static bool names_generator(const cJSON *architectures) {
    const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(architectures, 0));
    return name && (qt_has_ending(name, "ForCausalLM") || qt_has_ending(name, "LMHeadModel"));
}

qt_status qt_read_generation_config(qt_arena *arena, const char *model_path, int64_t vocabulary,
                                    qt_generation_config *config, qt_error *error) {
    QT_SCRATCH(scratch);
    *config = (qt_generation_config){.start = QT_NO_ID, .decoder_start = QT_NO_ID};
    qt_model_config *files = QT_NEW(&scratch, qt_model_config);
    QT_TRY(qt_read_model_config(&scratch, model_path, files, error));
    *config = (qt_generation_config){
        .is_stated = files->files[QT_GENAI_CONFIG] ||
                     names_generator(qt_model_setting(files, "architectures")),
        .start = start_of(qt_model_setting(files, "bos_token_id"), vocabulary),
        .decoder_start = id_of(qt_model_setting(files, "decoder_start_token_id")),
        .most_positions = files->most_positions,
        .ends = ids_of(arena, qt_model_setting(files, "eos_token_id")),
        .suppressed = ids_of(arena, qt_model_setting(files, "suppress_tokens")),
        .suppressed_at_first = ids_of(arena, qt_model_setting(files, "begin_suppress_tokens")),
    };
    read_forced(arena, files, config);
    return QT_OK;
}
