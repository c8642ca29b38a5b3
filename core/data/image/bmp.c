#include "core/data/image/decode.h"

#if QT_WITH_BMP

#include <errno.h>
#include <stb_image.h>
#include <stdlib.h>

enum {
    FILE_HEADER_BYTES = 14,
    OS2_HEADER_BYTES = 12, /* the oldest kind, with sides of 16 bits */
    HEADER_BYTES = 34,     /* of both headers, as far as they are read here */
};

static int64_t number_at(qt_bytes file, size_t offset, size_t size) {
    int32_t number = 0;
    memcpy(&number, file.data + offset, size);
    return number;
}

/* stb_image makes up the pixels that a file lacks, and has no limit on their number. */
static qt_status check_header(qt_bytes file, qt_error *error) {
    if (file.size < HEADER_BYTES || file.size > INT32_MAX) {
        return qt_damaged_image("BMP", "its size is wrong", error);
    }
    size_t side = number_at(file, FILE_HEADER_BYTES, 4) == OS2_HEADER_BYTES ? 2 : 4;
    int64_t start = number_at(file, 10, 4);
    int64_t width = number_at(file, 18, side);
    int64_t height = llabs(number_at(file, 18 + side, side));
    int64_t bits = number_at(file, 20 + 2 * side, 2);
    int64_t compression = side == 4 ? number_at(file, 30, 4) : 0;
    if (compression == 1 || compression == 2) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "is a BMP with run-length encoding; convert it to PNG, or use --skip-bad");
    }
    if (width < 1 || height < 1 || start < FILE_HEADER_BYTES + OS2_HEADER_BYTES) {
        return qt_damaged_image("BMP", "its header is wrong", error);
    }
    QT_TRY(qt_image_check_size(height, width, error));
    int64_t stride = (width * bits + 31) / 32 * 4;
    if (start + (height - 1) * stride + (width * bits + 7) / 8 > (int64_t)file.size) {
        return qt_damaged_image("BMP", "it is cut short", error);
    }
    return QT_OK;
}

qt_status qt_decode_bmp(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    QT_TRY(check_header(file, error));
    int width = 0;
    int height = 0;
    errno = 0;
    uint8_t *pixels = stbi_load_from_memory(file.data, (int)file.size, &width, &height, NULL, 3);
    if (!pixels) {
        return qt_decoder_failure("BMP", error);
    }
    qt_arena_defer(arena, stbi_image_free, pixels);
    *image = (qt_image){height, width, 3, pixels};
    return QT_OK;
}

#endif
