#include "core/data/image/transform.h"

#include "core/base/checked.h"

#include <inttypes.h>

enum {
    MAX_PIXELS = 1 << 27,
    MAX_SIDE = 1000000,
    ORIENTATION_TAG = 0x112,
    EXIF_ENTRY_BYTES = 12,
};

static const char EXIF_PREFIX[] = "Exif\0";

qt_status qt_image_check_size(int64_t height, int64_t width, qt_error *error) {
    if (QT_MAX(height, width) > MAX_SIDE || height * width > MAX_PIXELS) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%" PRId64 " x %" PRId64
                       " pixels are past the limit of %d, or of %d on one side; make it smaller",
                       width, height, MAX_PIXELS, MAX_SIDE);
    }
    return QT_OK;
}

qt_status qt_image_allocate(qt_arena *arena, qt_image *image, qt_error *error) {
    QT_TRY(qt_image_check_size(image->height, image->width, error));
    image->pixels =
        qt_arena_buffer(arena, (size_t)(image->height * image->width), qt_pixel_bytes(image));
    return QT_OK;
}

bool qt_is_exif(qt_bytes bytes) {
    return bytes.size > sizeof EXIF_PREFIX &&
           memcmp(bytes.data, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0;
}

/* 0 past the end. */
static uint64_t exif_number(qt_bytes exif, uint64_t offset, size_t size) {
    uint64_t number = 0;
    for (size_t index = 0; offset + size <= exif.size && index < size; index++) {
        number = number << 8 | exif.data[offset + (exif.data[0] == 'M' ? index : size - 1 - index)];
    }
    return number;
}

int qt_exif_orientation(qt_bytes exif) {
    if (qt_is_exif(exif)) {
        exif = (qt_bytes){exif.data + sizeof EXIF_PREFIX, exif.size - sizeof EXIF_PREFIX};
    }
    uint64_t directory = exif_number(exif, 4, 4);
    for (uint64_t index = 0; index < exif_number(exif, directory, 2); index++) {
        uint64_t entry = directory + 2 + index * EXIF_ENTRY_BYTES;
        if (exif_number(exif, entry, 2) == ORIENTATION_TAG) {
            return (int)exif_number(exif, entry + 8, 2);
        }
    }
    return 1;
}

void qt_image_orient(qt_arena *arena, int code, qt_image *image) {
    if (code < 2 || code > 8) {
        return;
    }
    const qt_image stored = *image;
    bool is_transposed = code >= 5;
    bool flips_x = code == 2 || code == 3 || code == 7 || code == 8;
    bool flips_y = code == 3 || code == 4 || code == 6 || code == 7;
    image->height = is_transposed ? stored.width : stored.height;
    image->width = is_transposed ? stored.height : stored.width;
    size_t size = qt_pixel_bytes(image);
    image->pixels = qt_arena_buffer(arena, (size_t)(stored.height * stored.width), size);
    for (int64_t y = 0; y < stored.height; y++) {
        for (int64_t x = 0; x < stored.width; x++) {
            int64_t down = flips_y ? stored.height - 1 - y : y;
            int64_t across = flips_x ? stored.width - 1 - x : x;
            int64_t place =
                is_transposed ? across * image->width + down : down * image->width + across;
            memcpy(image->pixels + (size_t)place * size,
                   stored.pixels + (size_t)(y * stored.width + x) * size, size);
        }
    }
}

/* The weights of ITU-R BT.601, in 16 bits. */
void qt_image_make_grey(qt_image *image) {
    for (int64_t index = 0; image->channels == 3 && index < image->height * image->width; index++) {
        int64_t sum = qt_sample(image, 3 * index) * 19595 +
                      qt_sample(image, 3 * index + 1) * 38470 +
                      qt_sample(image, 3 * index + 2) * 7471;
        qt_set_sample(image, index, (sum + 0x8000) >> 16);
    }
    image->channels = 1;
}

void qt_image_make_shallow(qt_image *image) {
    int64_t count = image->is_deep ? image->height * image->width * image->channels : 0;
    for (int64_t index = 0; index < count; index++) {
        image->pixels[index] = (uint8_t)(qt_sample(image, index) >> 8);
    }
    image->is_deep = false;
}
