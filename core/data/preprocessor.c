#include "core/data/preprocessor.h"

#include "core/text/json_read.h"
#include "core/text/number.h"

#include <inttypes.h>
#include <math.h>

enum {
    MAX_CONFIG_BYTES = 1 << 22
};

qt_status qt_preprocessor_open(qt_arena *arena, const char *path, qt_preprocessor *file,
                               qt_error *error) {
    *file = (qt_preprocessor){path, .error = error};
    QT_TRY(qt_json_read_object(arena, path, MAX_CONFIG_BYTES, &file->root, error));
    const cJSON *type = qt_preprocessor_member(file->root, "image_processor_type");
    type = type ? type : qt_preprocessor_member(file->root, "feature_extractor_type");
    file->type = cJSON_IsString(type) ? type->valuestring : "";
    return QT_OK;
}

const cJSON *qt_preprocessor_member(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_IsObject(object) ? cJSON_GetObjectItem(object, key) : NULL;
    return cJSON_IsNull(value) ? NULL : value;
}

qt_status qt_preprocessor_number(const qt_preprocessor *file, const char *key, double *number) {
    const cJSON *value = qt_preprocessor_member(file->root, key);
    bool is_valid = !value || (qt_json_number(value, number) && isfinite(*number));
    return is_valid ? QT_OK : qt_preprocessor_wrong(file, key, "a number");
}

qt_status qt_preprocessor_integer(const qt_preprocessor *file, const char *key, int64_t highest,
                                  int64_t *integer) {
    const cJSON *value = qt_preprocessor_member(file->root, key);
    double number = 0;
    if (!value) {
        return QT_OK;
    }
    if (!qt_json_number(value, &number) || number < 1 || number > (double)highest ||
        number != floor(number)) {
        return QT_FAIL(file->error, QT_BAD_INPUT,
                       "%s: '%s' must be a whole number from 1 to %" PRId64, file->path, key,
                       highest);
    }
    *integer = (int64_t)number;
    return QT_OK;
}

static bool add_number(const cJSON *value, qt_numbers *numbers) {
    double number = 0;
    if (numbers->count == QT_MAX_RANK || !qt_json_number(value, &number) || !isfinite(number)) {
        return false;
    }
    numbers->items[numbers->count++] = number;
    return true;
}

qt_status qt_preprocessor_numbers(const qt_preprocessor *file, const char *key,
                                  qt_numbers *numbers) {
    const cJSON *value = qt_preprocessor_member(file->root, key);
    bool is_valid = true;
    if (cJSON_IsArray(value)) {
        for (const cJSON *item = value->child; item; item = item->next) {
            is_valid &= add_number(item, numbers);
        }
    } else if (qt_preprocessor_member(value, "shortest_edge")) {
        is_valid = add_number(qt_preprocessor_member(value, "shortest_edge"), numbers);
    } else if (cJSON_IsObject(value)) {
        is_valid = add_number(qt_preprocessor_member(value, "height"), numbers) &&
                   add_number(qt_preprocessor_member(value, "width"), numbers);
    } else if (value) {
        is_valid = add_number(value, numbers);
    }
    const char *wanted =
        "a number, a list of them, or a size with height and width or shortest_edge";
    return is_valid ? QT_OK : qt_preprocessor_wrong(file, key, wanted);
}

qt_status qt_preprocessor_flag(const qt_preprocessor *file, const char *key, bool *flag) {
    double number = *flag;
    if (qt_preprocessor_number(file, key, &number) != QT_OK) {
        return qt_preprocessor_wrong(file, key, "true or false");
    }
    *flag = number != 0;
    return QT_OK;
}

qt_status qt_preprocessor_wrong(const qt_preprocessor *file, const char *key, const char *wanted) {
    return QT_FAIL(file->error, QT_BAD_INPUT, "%s: '%s' must be %s", file->path, key, wanted);
}

qt_status qt_preprocessor_refuse(const qt_preprocessor *file, const char *key) {
    return QT_FAIL(file->error, QT_UNSUPPORTED,
                   "%s: qtool cannot follow '%.80s'%s%.80s; save the processor's tensors as .npz",
                   file->path, key, *file->type ? " of " : "", file->type);
}
