#include "core/data/image/decode.h"

#include "core/base/checked.h"
#include "core/base/log.h"

#include <errno.h>

#if !QT_WITH_BMP
#define qt_decode_bmp NULL
#endif
#if !QT_WITH_GIF
#define qt_decode_gif NULL
#endif
#if !QT_WITH_TIFF
#define qt_decode_tiff NULL
#endif
#if !QT_WITH_WEBP
#define qt_decode_webp NULL
#endif

typedef struct {
    const char *name;
    const char *endings[4]; /* where it may lack a decoder */
    const char *starts[5];  /* a ? stands for any byte */
    qt_image_decoder *decode;
    const char *library; /* NULL if no build reads it */
} image_format;

static const image_format formats[] = {
    {"JPEG", {0}, {"\xff\xd8"}, qt_decode_jpeg},
    {"PNG", {0}, {"\x89PNG"}, qt_decode_png},
    {"PPM", {0}, {"P2", "P3", "P5", "P6"}, qt_decode_ppm},
    {"BMP", {".bmp"}, {"BM"}, qt_decode_bmp, "libstb"},
    {"GIF", {".gif"}, {"GIF8"}, qt_decode_gif, "giflib"},
    {"TIFF", {".tif", ".tiff"}, {"II*", "II+", "MM?*", "MM?+"}, qt_decode_tiff, "libtiff"},
    {"WebP", {".webp"}, {"RIFF????WEBP"}, qt_decode_webp, "libwebp"},
    {"HEIF or AVIF", {".heic", ".heif", ".avif"}, {"????ftyp"}},
    {"JPEG XL or 2000", {".jxl", ".jp2"}, {"\xff\x0a", "????JXL ", "????jP  "}},
};

static bool starts_like(qt_bytes file, const char *start) {
    bool is_alike = file.size > strlen(start);
    for (size_t at = 0; is_alike && start[at]; at++) {
        is_alike = start[at] == '?' || (uint8_t)start[at] == file.data[at];
    }
    return is_alike;
}

static qt_status lacks_decoder(const image_format *format, qt_error *error) {
    if (format->library) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "is %s, which this qtool was built without; use the .deb or a build with "
                       "%s, or convert it to PNG",
                       format->name, format->library);
    }
    return QT_FAIL(error, QT_BAD_INPUT,
                   "is %s inside, which qtool does not read; convert it to PNG, or use --skip-bad",
                   format->name);
}

qt_status qt_decode_image(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    for (const image_format *format = formats; format < formats + QT_LENGTH(formats); format++) {
        for (const char *const *start = format->starts; *start; start++) {
            if (starts_like(file, *start)) {
                return format->decode ? format->decode(arena, file, image, error)
                                      : lacks_decoder(format, error);
            }
        }
    }
    return QT_FAIL(error, QT_BAD_INPUT,
                   "is no JPEG, PNG, WebP, TIFF, BMP, GIF or PPM inside; convert it, or use "
                   "--skip-bad");
}

bool qt_lacks_decoder(const char *path) {
    for (const image_format *format = formats; format < formats + QT_LENGTH(formats); format++) {
        for (const char *const *ending = format->endings; *ending; ending++) {
            if (qt_has_ending(path, *ending)) {
                return !format->decode;
            }
        }
    }
    return false;
}

qt_status qt_damaged_image(const char *format, const char *cause, qt_error *error) {
    return QT_FAIL(error, QT_BAD_INPUT, "is a damaged %s (%s); replace it, or use --skip-bad",
                   format, cause);
}

qt_status qt_decoder_failure(const char *format, qt_error *error) {
    return errno == ENOMEM
               ? QT_FAIL(error, QT_SYSTEM_FAILED, "out of memory")
               : qt_damaged_image(format, "it is cut short, or cannot be decoded", error);
}

void qt_note_other_frames(void) {
    qt_note("of a photo with several pages or frames, only the first is read");
}

size_t qt_take_bytes(qt_bytes *left, void *bytes, size_t size) {
    size = QT_MIN(size, left->size);
    memcpy(bytes, left->data, size);
    *left = (qt_bytes){left->data + size, left->size - size};
    return size;
}
