#include "core/data/tensors/numpy.h"

#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/data/tensors/parts.h"
#include "core/data/tensors/stored.h"
#include "core/data/tensors/zip.h"
#include "core/tensor/cast.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_BYTES = 6,
    PREFIX_BYTES = 10, /* in version 1; later ones have two more bytes of length */
    MAX_HEADER_BYTES = 1 << 16,
    HEADER_ALIGNMENT = 64,
};

static const char *const type_codes[QT_DTYPE_COUNT] = {
    [QT_FLOAT16] = "f2",   [QT_FLOAT32] = "f4",     [QT_FLOAT64] = "f8", [QT_INT8] = "i1",
    [QT_INT16] = "i2",     [QT_INT32] = "i4",       [QT_INT64] = "i8",   [QT_UINT8] = "u1",
    [QT_UINT16] = "u2",    [QT_UINT32] = "u4",      [QT_UINT64] = "u8",  [QT_BOOL] = "b1",
    [QT_COMPLEX64] = "c8", [QT_COMPLEX128] = "c16",
};

typedef struct {
    qt_stream *stream;
    uint64_t offset;
} array_place;
typedef QT_VEC(array_place) array_places;

static qt_status bad_header(qt_error *error) {
    return QT_FAIL(
        error, QT_BAD_INPUT,
        "is damaged or not a NumPy array; write it again with numpy.save or numpy.savez");
}

/* What follows the key in the header, which is a Python dictionary; "" if it is absent. */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static void parse_type(qt_arena *arena, const char *text, qt_array *array, qt_storage *storage) {
    storage->is_big_endian = *text == '>';
    text += strspn(text, "<>|=");
    const char *code = qt_copy_span(arena, text, strcspn(text, "'\""));
    for (qt_dtype dtype = 0; dtype < QT_DTYPE_COUNT; dtype++) {
        array->dtype =
            type_codes[dtype] && qt_equal(code, type_codes[dtype]) ? dtype : array->dtype;
    }
    if (*code == 'O') {
        array->type_name = "pickled objects";
    } else if (*code == 'U' || *code == 'S') {
        array->type_name = "text";
    } else {
        array->type_name = *code == '[' ? "records" : qt_format(arena, "the type '%.20s'", code);
    }
}

static bool parse_shape(const char *text, qt_array *array) {
    if (*text++ != '(') {
        return false;
    }
    for (text += strspn(text, " "); isdigit((uint8_t)*text); text += strspn(text, "L, ")) {
        char *end = NULL;
        int64_t size = strtoll(text, &end, 10);
        text = end;
        if (array->shape.rank < QT_MAX_RANK) {
            array->shape.dims[array->shape.rank++] = size;
        } else {
            array->dtype = QT_UNDEFINED;
            array->type_name = "too many axes, starting with";
        }
    }
    return *text == ')';
}

/* Moves the place past the header. */
static qt_status read_header(qt_arena *arena, array_place *place, qt_array *array,
                             qt_error *error) {
    qt_stream *stream = place->stream;
    uint64_t offset = place->offset;
    uint8_t prefix[PREFIX_BYTES + 2] = {0};
    if (qt_stream_size(stream) - offset < sizeof prefix) {
        return bad_header(error);
    }
    QT_TRY(qt_stream_read(stream, offset, prefix, PREFIX_BYTES, error));
    size_t start = prefix[MAGIC_BYTES] == 1 ? PREFIX_BYTES : sizeof prefix;
    QT_TRY(qt_stream_read(stream, offset + PREFIX_BYTES, prefix + PREFIX_BYTES,
                          start - PREFIX_BYTES, error));
    size_t size = prefix[8] | prefix[9] << 8 | prefix[10] << 16 | (size_t)prefix[11] << 24;
    if (memcmp(prefix, MAGIC, MAGIC_BYTES) != 0 || size > MAX_HEADER_BYTES) {
        return bad_header(error);
    }
    char header[MAX_HEADER_BYTES + 1];
    QT_TRY(qt_stream_read(stream, offset + start, header, size, error));
    header[size] = '\0';
    const char *type = value_of(header, "descr");
    const char *order = value_of(header, "fortran_order");
    place->offset += start + size;
    qt_storage storage = {stream, place->offset, .is_fortran = qt_starts_with(order, "True")};
    parse_type(arena, type, array, &storage);
    if (!*type || !(storage.is_fortran || qt_starts_with(order, "False")) ||
        !parse_shape(value_of(header, "shape"), array)) {
        return bad_header(error);
    }
    return array->dtype ? qt_array_store_in(arena, array, &storage, error) : QT_OK;
}

static void rewind_stream(void *stream) {
    qt_stream_rewind(stream);
}

static qt_status open_unnamed(void *places, size_t index, qt_source *part, qt_error *error) {
    array_place place = ((const array_place *)places)[index];
    qt_array *array = QT_NEW(&part->arena, qt_array);
    array->name = "";
    QT_TRY(read_header(&part->arena, &place, array, error));
    return qt_serve_arrays(part, &(qt_arrays){array, 1}, error);
}

static qt_status open_member(void *places, size_t index, qt_source *part, qt_error *error) {
    qt_arena_defer(&part->arena, rewind_stream, ((const array_place *)places)[index].stream);
    return open_unnamed(places, index, part, error);
}

/* Arrays after the first are more samples if most are like it; otherwise they are labels or such.
 * One that is damaged counts as a sample, so that it is reported. */
static bool are_samples(const qt_input *input, const array_places *places) {
    qt_array first = {0};
    size_t alike = 0;
    for (size_t index = 0; input && index < places->count; index++) {
        QT_SCRATCH(scratch);
        array_place place = places->items[index];
        qt_array array = {0};
        qt_error ignored;
        bool is_read = read_header(&scratch, &place, &array, &ignored) == QT_OK;
        first = index ? first : array;
        alike += index &&
                 (!is_read || (array.dtype == first.dtype && array.shape.rank == first.shape.rank &&
                               qt_array_fits(input, &array)));
        qt_stream_rewind(place.stream);
    }
    return alike && 2 * alike >= places->count;
}

/* numpy.save adds an array to an open file each time that it is called. */
static array_places list_arrays(qt_arena *arena, qt_bytes file) {
    array_places places = {0};
    array_place place = {qt_stream_of_file(arena, file)};
    for (bool has_more = true; has_more;) {
        QT_PUSH(arena, places, place);
        QT_SCRATCH(scratch);
        qt_array array = {0};
        qt_error ignored;
        if (read_header(&scratch, &place, &array, &ignored) != QT_OK || !array.dtype) {
            break;
        }
        place.offset +=
            qt_bytes_for(array.dtype, qt_shape_product(&array.shape, 0, array.shape.rank));
        has_more = file.size - place.offset >= MAGIC_BYTES &&
                   memcmp(file.data + place.offset, MAGIC, MAGIC_BYTES) == 0;
    }
    return places;
}

qt_status qt_open_npy(qt_source *source, qt_error *error) {
    qt_bytes file = {0};
    QT_TRY(qt_file_map(&source->arena, source->path, &file, error));
    array_places places = list_arrays(&source->arena, file);
    if (places.count > 1 && are_samples(source->inputs->only, &places)) {
        qt_serve_parts(source, &(qt_array_parts){places.count, places.items, open_unnamed});
        return QT_OK;
    }
    if (places.count > 1) {
        qt_warn("of an .npy with several arrays that differ in kind, only the first is read");
    }
    return open_unnamed(places.items, 0, source, error);
}

static qt_strings array_names(qt_arena *arena, const qt_zip_members *members) {
    qt_strings names = {0};
    for (size_t index = 0; index < members->count; index++) {
        const char *name = members->items[index].name;
        size_t ending = qt_has_ending(name, ".npy") ? strlen(".npy") : 0;
        QT_PUSH(arena, names, qt_copy_span(arena, name, strlen(name) - ending));
    }
    return names;
}

/* numpy.savez calls arrays without a name arr_0, arr_1 and so on. Unless the only input has an
 * array of its own, this finds them, and unnames the first. */
static array_places positional_arrays(qt_arena *arena, const qt_inputs *inputs,
                                      const qt_zip_members *members, qt_strings *names) {
    array_places places = {0};
    for (size_t index = 0; inputs->only && index < names->count; index++) {
        if (qt_input_find(inputs, names->items[index]) == inputs->only) {
            return places;
        }
    }
    for (size_t index = 0; inputs->only && index < names->count; index++) {
        if (qt_equal(names->items[index], qt_format(arena, "arr_%zu", places.count))) {
            names->items[index] = places.count ? names->items[index] : "";
            QT_PUSH(arena, places, (array_place){members->items[index].stream});
        }
    }
    return places;
}

/* Only members that an input takes are opened, as each may hold an inflater's memory. */
qt_status qt_open_npz(qt_source *source, qt_error *error) {
    qt_arena *arena = &source->arena;
    const qt_inputs *inputs = source->inputs;
    qt_bytes file = {0};
    qt_zip_members members = {0};
    QT_TRY(qt_file_map(arena, source->path, &file, error));
    QT_TRY(qt_zip_list(arena, file, &members, error));
    qt_strings names = array_names(arena, &members);
    array_places places = positional_arrays(arena, inputs, &members, &names);
    if (places.count > 1 && are_samples(inputs->only, &places)) {
        if (places.count < names.count) {
            qt_warn("of an .npz whose samples are arr_0, arr_1 and so on, no other array is read");
        }
        qt_serve_parts(source, &(qt_array_parts){places.count, places.items, open_member});
        return QT_OK;
    }
    qt_unname_lone_array(inputs, &names);
    int64_t *member_of_input = NULL;
    QT_TRY(qt_match_keys(arena, inputs, &names, &member_of_input, error));
    qt_arrays arrays = {0};
    for (size_t index = 0; index < inputs->count; index++) {
        if (member_of_input[index] >= 0) {
            array_place place = {members.items[member_of_input[index]].stream};
            qt_array array = {inputs->items[index].name};
            QT_TRY(read_header(arena, &place, &array, error));
            QT_PUSH(arena, arrays, array);
        }
    }
    return qt_serve_arrays(source, &arrays, error);
}

static qt_bytes header_for(qt_arena *arena, const qt_tensor *tensor) {
    qt_text text = {.arena = arena};
    qt_text_add(&text, MAGIC "\1\0\0", PREFIX_BYTES);
    qt_text_print(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  qt_dtype_size(tensor->dtype) == 1 ? '|' : '<', type_codes[tensor->dtype]);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        qt_text_print(&text, "%" PRId64 ", ", tensor->shape.dims[axis]);
    }
    qt_text_print(&text, "), }");
    qt_text_print(&text, "%*s", (int)(HEADER_ALIGNMENT - text.length % HEADER_ALIGNMENT), "\n");
    text.data[8] = (char)((text.length - PREFIX_BYTES) & 0xff);
    text.data[9] = (char)((text.length - PREFIX_BYTES) >> 8);
    return (qt_bytes){(const uint8_t *)text.data, text.length};
}

static qt_status make_entry(qt_arena *arena, const char *name, const qt_tensor *tensor,
                            qt_zip_entry *entry, qt_error *error) {
    static const qt_dtype widened[] = {
        [QT_KIND_FLOAT] = QT_FLOAT32, [QT_KIND_SIGNED] = QT_INT8, [QT_KIND_UNSIGNED] = QT_UINT8};
    qt_dtype dtype = tensor->dtype;
    dtype = type_codes[dtype] ? dtype : widened[qt_traits(dtype)->kind];
    entry->name = qt_format(arena, "%s.npy", name);
    if (!dtype || strlen(entry->name) > UINT16_MAX) {
        return QT_FAIL(error, QT_UNSUPPORTED, "an .npz cannot hold the %s '%.200s'",
                       qt_dtype_name(tensor->dtype), name);
    }
    qt_tensor *stored = qt_arena_tensors(arena, 1);
    QT_TRY(qt_tensor_cast(tensor, dtype, stored, error));
    entry->head = header_for(arena, stored);
    entry->body = (qt_bytes){stored->data, qt_tensor_bytes(stored)};
    return QT_OK;
}

qt_status qt_write_npz(const char *path, const char *const *names, const qt_tensor *tensors,
                       size_t count, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_zip_entry *entries = QT_NEW_ARRAY(&scratch, qt_zip_entry, count);
    qt_map written = {0};
    for (size_t index = 0; index < count; index++) {
        if (!qt_map_get(&written, names[index])) {
            qt_zip_entry *entry = &entries[written.count];
            QT_TRY(make_entry(&scratch, names[index], &tensors[index], entry, error));
            qt_map_put(&written, &scratch, names[index], entry);
        }
    }
    qt_output *output = NULL;
    QT_TRY(qt_output_open(&scratch, path, &output, error));
    qt_output_skip_sync(output);
    qt_zip_write(output, entries, written.count);
    return qt_output_commit(output, error);
}
