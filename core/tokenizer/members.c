#include "core/tokenizer/parts.h"

const cJSON *qt_member(const cJSON *object, const char *key) {
    const cJSON *member =
        cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
    return cJSON_IsNull(member) ? NULL : member;
}

const char *qt_member_text(const cJSON *object, const char *key, const char *absent) {
    const char *text = cJSON_GetStringValue(qt_member(object, key));
    return text ? text : absent;
}

bool qt_member_flag(const cJSON *object, const char *key, bool absent) {
    const cJSON *member = qt_member(object, key);
    return cJSON_IsBool(member) ? cJSON_IsTrue(member) : absent;
}

qt_status qt_read_count(const cJSON *value, const char *what, int32_t *count, qt_error *error) {
    double number = cJSON_IsNumber(value) ? value->valuedouble : -1;
    if (!(number >= 0 && number <= INT32_MAX) || number != (int32_t)number) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s is not a whole number from 0 on", what);
    }
    *count = (int32_t)number;
    return QT_OK;
}

qt_status qt_unknown_part(const char *what, const char *name, qt_error *error) {
    return QT_FAIL(error, QT_UNSUPPORTED,
                   "qtool does not know the %s '%.80s'; give token ids in place of text", what,
                   name);
}

qt_status qt_list_steps(qt_arena *arena, const cJSON *stage, const char *key, qt_json_steps *steps,
                        qt_error *error) {
    if (!qt_equal(qt_member_text(stage, "type", ""), "Sequence")) {
        if (stage) {
            QT_PUSH(arena, *steps, stage);
        }
        return steps->count <= QT_MAX_TOKENIZER_STEPS
                   ? QT_OK
                   : QT_FAIL(error, QT_UNSUPPORTED, "'%s' is past the limit of %d steps", key,
                             QT_MAX_TOKENIZER_STEPS);
    }
    const cJSON *list = qt_member(stage, key);
    if (!cJSON_IsArray(list)) {
        return QT_FAIL(error, QT_BAD_INPUT, "a Sequence lacks its list of '%s'", key);
    }
    for (const cJSON *item = list->child; item; item = item->next) {
        QT_TRY(qt_list_steps(arena, item, key, steps, error));
    }
    return QT_OK;
}
