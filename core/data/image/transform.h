/* Decoded images, and what is done to their pixels. The arena owns the pixels. */
#ifndef QT_DATA_IMAGE_TRANSFORM_H
#define QT_DATA_IMAGE_TRANSFORM_H

#include "core/base/text.h"

enum {
    QT_MAX_RESIZED_SIDE = 1 << 13 /* that a qconfig or a model may ask for */
};

/* Rows of pixels, a sample for each channel: red, green and blue, or grey alone. */
typedef struct {
    int64_t height;
    int64_t width;
    int channels;
    uint8_t *pixels;
    bool is_deep; /* a sample is a uint16_t, not a byte */
} qt_image;

static inline size_t qt_pixel_bytes(const qt_image *image) {
    return (size_t)image->channels << image->is_deep;
}

static inline int64_t qt_sample(const qt_image *image, int64_t index) {
    return image->is_deep ? ((const uint16_t *)image->pixels)[index] : image->pixels[index];
}

static inline void qt_set_sample(const qt_image *image, int64_t index, int64_t sample) {
    if (image->is_deep) {
        ((uint16_t *)image->pixels)[index] = (uint16_t)sample;
    } else {
        image->pixels[index] = (uint8_t)sample;
    }
}

qt_status qt_image_check_size(int64_t height, int64_t width, qt_error *error);
/* Checks the size, and gives the image pixels, which are left unset. */
qt_status qt_image_allocate(qt_arena *arena, qt_image *image, qt_error *error);

/* Whether they start with "Exif", which JPEG needs and other formats allow. */
bool qt_is_exif(qt_bytes bytes);
/* From 1 to 8, unless the data is damaged. */
int qt_exif_orientation(qt_bytes exif);
void qt_image_orient(qt_arena *arena, int code, qt_image *image);
void qt_image_make_grey(qt_image *image);
/* Keeps the high byte of each sample. */
void qt_image_make_shallow(qt_image *image);

/* With Pillow's numbers, which a preprocessor_config.json has too. */
typedef enum {
    QT_NEAREST,
    QT_LANCZOS,
    QT_BILINEAR,
    QT_BICUBIC,
    QT_FILTER_COUNT,
} qt_filter;
extern const char *const qt_filter_names[QT_FILTER_COUNT];

/* Along one axis: the size to scale to, and the part of that which is wanted. */
typedef struct {
    int64_t size;
    int64_t first;
    int64_t count;
} qt_resize_axis;

/* With antialiasing, and rounded as Pillow rounds. */
qt_status qt_image_resize(qt_arena *arena, qt_resize_axis rows, qt_resize_axis columns,
                          qt_filter filter, qt_image *image, qt_error *error);

#endif
