/* Eight bytes of length, a JSON header of that length, and then the tensors' elements. */
#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/data/tensors/stored.h"
#include "core/text/json_read.h"

#include <math.h>

static const char *const type_codes[QT_DTYPE_COUNT] = {
    [QT_FLOAT16] = "F16",
    [QT_BFLOAT16] = "BF16",
    [QT_FLOAT32] = "F32",
    [QT_FLOAT64] = "F64",
    [QT_INT8] = "I8",
    [QT_INT16] = "I16",
    [QT_INT32] = "I32",
    [QT_INT64] = "I64",
    [QT_UINT8] = "U8",
    [QT_UINT16] = "U16",
    [QT_UINT32] = "U32",
    [QT_UINT64] = "U64",
    [QT_BOOL] = "BOOL",
    [QT_FLOAT8E4M3FN] = "F8_E4M3",
    [QT_FLOAT8E5M2] = "F8_E5M2",
};

static qt_status bad_header(qt_error *error) {
    return QT_FAIL(error, QT_BAD_INPUT,
                   "is damaged, cut short or not a safetensors file; save or copy it again");
}

static bool read_sizes(const cJSON *list, qt_shape *sizes) {
    for (const cJSON *item = cJSON_IsArray(list) ? list->child : NULL; item; item = item->next) {
        double size = cJSON_GetNumberValue(item);
        if (sizes->rank == QT_MAX_RANK || !(size >= 0 && size < 0x1p53) || size != floor(size)) {
            return false;
        }
        sizes->dims[sizes->rank++] = (int64_t)size;
    }
    return cJSON_IsArray(list);
}

static qt_status describe(qt_arena *arena, const cJSON *entry, qt_bytes body, qt_array *array,
                          qt_error *error) {
    const char *code = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype"));
    qt_shape span = {0};
    if (!code || !read_sizes(cJSON_GetObjectItem(entry, "shape"), &array->shape) ||
        !read_sizes(cJSON_GetObjectItem(entry, "data_offsets"), &span) || span.rank != 2 ||
        span.dims[0] > span.dims[1] || (uint64_t)span.dims[1] > body.size) {
        return bad_header(error);
    }
    array->type_name = qt_format(arena, "the type '%.20s'", code);
    for (qt_dtype dtype = 0; dtype < QT_DTYPE_COUNT; dtype++) {
        array->dtype =
            type_codes[dtype] && qt_equal(code, type_codes[dtype]) ? dtype : array->dtype;
    }
    qt_bytes elements = {body.data + span.dims[0], (size_t)(span.dims[1] - span.dims[0])};
    qt_storage storage = {qt_stream_of_file(arena, elements)};
    return array->dtype ? qt_array_store_in(arena, array, &storage, error) : QT_OK;
}

qt_status qt_open_safetensors(qt_source *source, qt_error *error) {
    qt_arena *arena = &source->arena;
    qt_bytes file = {0};
    QT_TRY(qt_file_map(arena, source->path, &file, error));
    uint64_t size = 0;
    if (file.size > sizeof size) {
        memcpy(&size, file.data, sizeof size);
    }
    if (!size || size > file.size - sizeof size || file.data[sizeof size] != '{') {
        return bad_header(error);
    }
    qt_cursor cursor = {{file.data + sizeof size, size}, .line = 1};
    qt_bytes body = {cursor.text.data + size, file.size - sizeof size - size};
    const cJSON *header = NULL;
    QT_TRY(qt_json_parse(arena, source->path, &cursor, false, &header, error));
    qt_strings names = {0};
    QT_VEC(const cJSON *) entries = {0};
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (!qt_equal(entry->string, "__metadata__")) {
            QT_PUSH(arena, names, entry->string);
            QT_PUSH(arena, entries, entry);
        }
    }
    qt_unname_lone_array(source->inputs, &names);
    qt_arrays arrays = {0};
    for (size_t index = 0; index < entries.count; index++) {
        qt_array array = {names.items[index]};
        if (!*array.name || qt_input_find(source->inputs, array.name)) {
            QT_TRY(describe(arena, entries.items[index], body, &array, error));
        }
        QT_PUSH(arena, arrays, array);
    }
    return qt_serve_arrays(source, &arrays, error);
}
