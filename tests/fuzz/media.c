/* Images and sound, all the way to batches: turning, resizing, mixing down and resampling. */
#include "tests/fuzz/support/batches.h"

#include <zlib.h>

static const reading images[] = {
    {{{"x", QT_FLOAT32, 4, {1, 3, ANY, ANY}}},
     .options.image = {.resize = {1, {5}}, .crop = {2, {4, 7}}, .interpolation = "bicubic"}},
    {{{"x", QT_UINT8, 4, {2, 6, 9, 3}}},
     .options.image = {.letterbox = true, .channels = "bgr", .interpolation = "nearest"}},
    {{{"x", QT_FLOAT16, 3, {BATCH, 3, ANY}}},
     .options.image = {.channels = "gray", .interpolation = "lanczos"}},
};

static const reading sounds[] = {
    {{{"x", QT_INT16, 2, {BATCH, 50}}}, .options.audio = {.sample_rate = 16000, .normalize = true}},
    {{{"x", QT_FLOAT32, 3, {1, LENGTH, 1}}, {"attention_mask", QT_INT64, 2, {BATCH, LENGTH}}}},
    {{{"x", QT_FLOAT32, 2, {1, 30}}, {"h", QT_FLOAT32, 2, {1, 30}}},
     .options.audio.sample_rate = 700,
     .state = {"h", "x"}},
    {{{"x", QT_FLOAT32, 3, {BATCH, 5, ANY}}},
     .options.audio =
         {.sample_rate = 8000, .length = 90, .mels = 5, .fft_length = 21, .hop_length = 8}},
};

/* Gives each chunk of a PNG its right checksum. */
static qt_bytes mended(qt_arena *arena, qt_bytes png) {
    uint8_t *bytes = qt_arena_copy(arena, png.data, png.size, 1);
    for (size_t at = 8; at + 12 <= png.size;) {
        size_t size = (size_t)bytes[at + 2] << 8 | bytes[at + 3];
        uLong checksum = crc32_z(0, bytes + at + 4, QT_MIN(size + 4, png.size - at - 4));
        at += size + 12;
        for (size_t byte = 0; at <= png.size && byte < 4; byte++) {
            bytes[at - 1 - byte] = (uint8_t)(checksum >> 8 * byte);
        }
    }
    return (qt_bytes){bytes, png.size};
}

static bool is_photo(qt_bytes input) {
    if (input.size > 8 && input.data[0] == 'R') {
        return input.data[8] == 'W' && input.size > 9 && input.data[9] == 'E'; /* not WAVE */
    }
    return input.size && (input.data[0] >= 0x80 || strchr("BGIMP", input.data[0]));
}

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    if (!is_photo(input)) {
        return read_for_each(arena, &sounds[input.size % QT_LENGTH(sounds)], 1, "clip.wav", input,
                             error);
    }
    input = input.data[0] == 0x89 ? mended(arena, input) : input;
    return read_for_each(arena, &images[input.size % QT_LENGTH(images)], 1, "photo.jpg", input,
                         error);
}
