/* .npy, .npz, .safetensors, .pb and raw files, all the way to batches. */
#include "tests/fuzz/support/batches.h"

#include <zlib.h>

static const reading readings[] = {
    {{{"x", QT_UNDEFINED, QT_UNKNOWN}}},
    {{{"x", QT_FLOAT32, 4, {BATCH, ANY, ANY, ANY}}}, .batch_size = 5},
    {{{"x", QT_FLOAT16, 2, {2, ANY}}, {"n", QT_INT32, 2, {BATCH, ANY}}},
     .fill = {"n", "range"},
     .batch_size = 1},
    {{{"x", QT_INT4, 1, {BATCH}}, {"h", QT_FLOAT32, 2, {BATCH, LENGTH}}},
     .state = {"h", "h"},
     .batch_size = 3},
};

static void put(qt_text *out, uint64_t number, int size) {
    for (int byte = 0; byte < size; byte++) {
        qt_text_add(out, &(uint8_t){(uint8_t)(byte < 8 ? number >> 8 * byte : 0)}, 1);
    }
}

/* An archive with the right checksum, which a changed archive never has. Its members x and n are
 * both this array, deflated as one block without compression. */
static qt_bytes archive_of(qt_arena *arena, qt_bytes array) {
    size_t size = QT_MIN(array.size, UINT16_MAX);
    qt_text out = {.arena = arena};
    qt_text_print(&out, "PK\3\4");
    put(&out, 0, 26);
    put(&out, 1 | size << 8 | ~size << 24, 5);
    qt_text_add(&out, array.data, size);
    size_t directory = out.length;
    for (const char *name = "xn"; *name; name++) {
        qt_text_print(&out, "PK\1\2");
        put(&out, 0, 6);
        put(&out, Z_DEFLATED, 6);
        put(&out, crc32_z(0, array.data, size), 4);
        put(&out, size + 5, 4);
        put(&out, size, 4);
        put(&out, 1, 18); /* the name's length, and fields that are 0 */
        qt_text_add(&out, name, 1);
    }
    qt_text_print(&out, "PK\5\6");
    put(&out, 0, 6);
    put(&out, 2, 6);
    put(&out, directory, 6);
    return (qt_bytes){(const uint8_t *)out.data, out.length};
}

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    const char *name = "arrays.pb";
    if (input.size > 8 && input.data[8] == '{') {
        name = "arrays.safetensors";
    } else if (input.size && !input.data[0]) {
        name = "arrays.bin";
    } else if (input.size && input.data[0] == 'P') {
        name = "arrays.npz";
    } else if (input.size && input.data[0] == 0x93) {
        bool is_packed = input.size % 3;
        name = is_packed ? "arrays.npz" : "arrays.npy";
        input = is_packed ? archive_of(arena, input) : input;
    }
    return read_for_each(arena, readings, QT_LENGTH(readings), name, input, error);
}
