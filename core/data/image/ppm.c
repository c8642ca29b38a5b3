/* Netpbm's PPM and PGM, in bytes or in text. Their library reports errors through one jump buffer
 * for all threads, so it cannot serve. */
#include "core/data/image/decode.h"

#include "core/base/checked.h"

#include <ctype.h>

/* The next number, after blanks and comments; -1 if there is none. */
static int64_t take_number(qt_bytes file, size_t *at) {
    for (bool is_comment = false; *at < file.size; ++*at) {
        uint8_t byte = file.data[*at];
        is_comment = byte == '#' || (is_comment && byte != '\n' && byte != '\r');
        if (!is_comment && !isspace(byte)) {
            break;
        }
    }
    int64_t number = -1;
    for (; *at < file.size && isdigit(file.data[*at]); ++*at) {
        number = QT_CLAMP(number, 0, INT32_MAX) * 10 + file.data[*at] - '0';
    }
    return number;
}

static int64_t take_sample(qt_bytes file, size_t *at, bool is_deep) {
    int64_t sample = file.data[(*at)++];
    return is_deep ? sample << 8 | file.data[(*at)++] : sample;
}

qt_status qt_decode_ppm(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    bool is_text = file.data[1] < '4';
    size_t at = 2;
    int64_t width = take_number(file, &at);
    int64_t height = take_number(file, &at);
    int64_t white = take_number(file, &at);
    if (width < 1 || height < 1 || white < 1 || white > UINT16_MAX || at++ == file.size) {
        return qt_damaged_image("PPM", "its header is wrong", error);
    }
    *image = (qt_image){height, width, file.data[1] == '3' || file.data[1] == '6' ? 3 : 1,
                        .is_deep = white > UINT8_MAX};
    QT_TRY(qt_image_check_size(height, width, error));
    if ((size_t)(height * width) * qt_pixel_bytes(image) > file.size - at) {
        return qt_damaged_image("PPM", "it is cut short", error);
    }
    QT_TRY(qt_image_allocate(arena, image, error));
    int64_t full = image->is_deep ? UINT16_MAX : UINT8_MAX;
    for (int64_t index = 0; index < height * width * image->channels; index++) {
        int64_t sample = is_text ? take_number(file, &at) : take_sample(file, &at, image->is_deep);
        if (sample < 0 || sample > white) {
            return qt_damaged_image("PPM", "a sample is missing or too large", error);
        }
        qt_set_sample(image, index, (sample * full + white / 2) / white);
    }
    return QT_OK;
}
