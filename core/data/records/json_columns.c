#include "core/data/records/json_columns.h"

#include "core/data/records/columns.h"
#include "core/text/json_read.h"
#include "core/text/number.h"

static bool is_number(const cJSON *value) {
    return qt_json_number(value, &(double){0});
}

/* A record of text with a number or two beside it must not pass for token ids. */
bool qt_is_json_row(const qt_inputs *inputs, const cJSON *record) {
    const qt_input *only = inputs->only;
    if (!only || !cJSON_IsObject(record) ||
        (!qt_is_float(only->type.dtype) && qt_input_size(only, -1) == QT_UNKNOWN)) {
        return false;
    }
    size_t numbers = 0;
    bool names_input = false;
    for (const cJSON *item = record->child; item; item = item->next) {
        const qt_input *input = qt_input_find(inputs, item->string);
        if (cJSON_IsArray(item) || cJSON_IsObject(item) || (input && input != only)) {
            return false;
        }
        names_input |= input != NULL;
        numbers += is_number(item);
    }
    /* As "x" does among "x", "y" and "z". */
    bool is_too_narrow = qt_is_float(only->type.dtype) && only->type.rank > 1 &&
                         qt_input_size(only, -1) > 1 && numbers > 1;
    return numbers && (!names_input || is_too_narrow);
}

qt_status qt_choose_json_columns(qt_arena *arena, const qt_inputs *inputs,
                                 const qt_json_records *records, qt_strings *keys,
                                 qt_error *error) {
    qt_map numeric = {0};
    for (size_t index = 0; index < records->count; index++) {
        const cJSON *record = records->items[index];
        for (cJSON *item = cJSON_IsObject(record) ? record->child : NULL; item; item = item->next) {
            if (is_number(item)) {
                qt_map_put(&numeric, arena, item->string, item);
            }
        }
    }
    qt_table_layout layout = {0};
    for (const cJSON *item = records->items[0]->child; item; item = item->next) {
        QT_PUSH(arena, layout.header.cells, qt_bytes_of(qt_copy_text(arena, item->string)));
        QT_PUSH(arena, layout.example.cells,
                qt_bytes_of(qt_map_get(&numeric, item->string) ? "0" : "text"));
    }
    qt_columns *columns = NULL;
    QT_TRY(qt_choose_columns(arena, inputs, &layout, &columns, error));
    const qt_columns *chosen = &columns[inputs->only->index];
    for (size_t index = 0; index < chosen->indices.count; index++) {
        QT_PUSH(arena, *keys,
                (const char *)qt_cell(&layout.header, chosen->indices.items[index]).data);
    }
    return QT_OK;
}

qt_status qt_gather_json_columns(qt_arena *arena, const qt_strings *keys, const cJSON *record,
                                 const cJSON **list, qt_error *error) {
    qt_map values = {0};
    for (cJSON *item = cJSON_IsObject(record) ? record->child : NULL; item; item = item->next) {
        qt_map_put(&values, arena, item->string, item);
    }
    cJSON *items = QT_NEW_ARRAY(arena, cJSON, keys->count);
    for (size_t index = 0; index < keys->count; index++) {
        const cJSON *value = qt_map_get(&values, keys->items[index]);
        if (!value || !is_number(value)) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "has no number for '%.80s'; fill it in, or pass over such records with "
                           "--skip-bad",
                           keys->items[index]);
        }
        items[index] = *value;
        items[index].next = index + 1 < keys->count ? &items[index + 1] : NULL;
    }
    *list = qt_arena_copy(arena, &(cJSON){.type = cJSON_Array, .child = items}, 1, sizeof(cJSON));
    return QT_OK;
}
