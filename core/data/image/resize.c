/* Resizing in two passes, with weights in fixed point. */
#include "core/data/image/transform.h"

#include "core/base/checked.h"

#include <math.h>

enum {
    WEIGHT_BITS = 22, /* leaves room in 32 bits for a byte and a filter's overshoot */
};

const char *const qt_filter_names[] = {"nearest", "lanczos", "bilinear", "bicubic"};
static const double reaches[] = {[QT_LANCZOS] = 3, [QT_BILINEAR] = 1, [QT_BICUBIC] = 2};

/* The stored pixels that make up one scaled pixel. */
typedef struct {
    int64_t first;
    int64_t count;
    int32_t *weights;
} taps;

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

/* Bicubic is Keys' cubic with a = -0.5. */
static double weigh(double distance, qt_filter filter) {
    double x = fabs(distance);
    if (x >= reaches[filter]) {
        return 0;
    }
    if (filter != QT_BICUBIC) {
        return filter == QT_LANCZOS ? sinc(x) * sinc(x / 3) : 1 - x;
    }
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return (((x - 5) * x + 8) * x - 4) * -0.5;
}

/* The steps are added up as Pillow does it, since their rounding decides ties. */
static taps *nearest_taps(qt_arena *arena, int64_t stored, qt_resize_axis scaling) {
    int32_t *whole = qt_arena_copy(arena, &(int32_t){1 << WEIGHT_BITS}, 1, sizeof *whole);
    taps *all = QT_NEW_ARRAY(arena, taps, (size_t)scaling.count);
    double step = (double)stored / (double)scaling.size;
    double centre = step / 2;
    for (int64_t index = -scaling.first; index < scaling.count; index++) {
        all[QT_MAX(index, 0)] = (taps){QT_MIN((int64_t)centre, stored - 1), 1, whole};
        centre += step;
    }
    return all;
}

static taps *make_taps(qt_arena *arena, int64_t stored, qt_resize_axis scaling, qt_filter filter) {
    if (filter == QT_NEAREST) {
        return nearest_taps(arena, stored, scaling);
    }
    double step = (double)stored / (double)scaling.size;
    double narrowing = 1 / QT_MAX(step, 1);
    double reach = reaches[filter] * QT_MAX(step, 1);
    taps *all = QT_NEW_ARRAY(arena, taps, (size_t)scaling.count);
    for (int64_t index = 0; index < scaling.count; index++) {
        double centre = ((double)(scaling.first + index) + 0.5) * step;
        taps *next = &all[index];
        next->first = QT_MAX((int64_t)floor(centre - reach + 0.5), 0);
        next->count = QT_MIN((int64_t)floor(centre + reach + 0.5), stored) - next->first;
        next->weights = QT_NEW_ARRAY(arena, int32_t, (size_t)next->count);
        double sum = 0;
        for (int64_t tap = 0; tap < next->count; tap++) {
            sum += weigh(((double)(next->first + tap) - centre + 0.5) * narrowing, filter);
        }
        for (int64_t tap = 0; tap < next->count; tap++) {
            double weight = weigh(((double)(next->first + tap) - centre + 0.5) * narrowing, filter);
            next->weights[tap] = (int32_t)lround(weight / sum * (1 << WEIGHT_BITS));
        }
    }
    return all;
}

static inline uint8_t blend(const uint8_t *first, int64_t stride, const taps *from) {
    int32_t sum = 1 << (WEIGHT_BITS - 1);
    for (int64_t tap = 0; tap < from->count; tap++) {
        sum += first[tap * stride] * from->weights[tap];
    }
    return (uint8_t)(sum < 0 ? 0 : QT_MIN(sum >> WEIGHT_BITS, 255));
}

static uint16_t blend_deep(const uint16_t *first, int64_t stride, const taps *from) {
    int64_t sum = 1 << (WEIGHT_BITS - 1);
    for (int64_t tap = 0; tap < from->count; tap++) {
        sum += (int64_t)first[tap * stride] * from->weights[tap];
    }
    return (uint16_t)(sum < 0 ? 0 : QT_MIN(sum >> WEIGHT_BITS, UINT16_MAX));
}

/* The stored pixels from the first that is needed. */
typedef struct {
    const uint8_t *start;
    int64_t stride; /* in samples, from row to row */
} pixel_rows;

/* Makes sample `place` of those from `first` on that are `stride` apart. */
static inline void mix(const uint8_t *start, int64_t first, int64_t stride, const taps *from,
                       qt_image to, int64_t place) {
    qt_set_sample(&to, place,
                  to.is_deep ? blend_deep((const uint16_t *)start + first, stride, from)
                             : blend(start + first, stride, from));
}

static void scale_across(pixel_rows from, const taps *across, qt_image to) {
    int64_t place = 0;
    for (int64_t y = 0; y < to.height; y++) {
        for (const taps *pixel = across; pixel < across + to.width; pixel++) {
            int64_t first = y * from.stride + (pixel->first - across->first) * to.channels;
            for (int channel = 0; channel < to.channels; channel++) {
                mix(from.start, first + channel, to.channels, pixel, to, place++);
            }
        }
    }
}

static void scale_down(pixel_rows from, const taps *down, qt_image to) {
    int64_t place = 0;
    for (const taps *row = down; row < down + to.height; row++) {
        int64_t first = (row->first - down->first) * from.stride;
        for (int64_t sample = 0; sample < to.width * to.channels; sample++) {
            mix(from.start, first + sample, from.stride, row, to, place++);
        }
    }
}

static int64_t span_of(const taps *all, int64_t count) {
    return all[count - 1].first + all[count - 1].count - all->first;
}

/* Pixels are rounded between the two passes, so their order shows. As in Pillow 13, the vertical
 * one is first where it removes more than twice as many pixels. */
qt_status qt_image_resize(qt_arena *arena, qt_resize_axis rows, qt_resize_axis columns,
                          qt_filter filter, qt_image *image, qt_error *error) {
    const int channels = image->channels;
    const taps *down = make_taps(arena, image->height, rows, filter);
    const taps *across = make_taps(arena, image->width, columns, filter);
    pixel_rows stored = {image->pixels + (down->first * image->width + across->first) *
                                             (int64_t)qt_pixel_bytes(image),
                         image->width * channels};
    bool is_down_first = image->height - rows.size > 2 * QT_MAX(image->width - columns.size, 0);
    qt_image half = *image;
    half.height = is_down_first ? rows.count : span_of(down, rows.count);
    half.width = is_down_first ? span_of(across, columns.count) : columns.count;
    QT_TRY(qt_image_allocate(arena, &half, error));
    image->height = rows.count;
    image->width = columns.count;
    QT_TRY(qt_image_allocate(arena, image, error));
    pixel_rows between = {half.pixels, half.width * channels};
    if (is_down_first) {
        scale_down(stored, down, half);
        scale_across(between, across, *image);
    } else {
        scale_across(stored, across, half);
        scale_down(between, down, *image);
    }
    return QT_OK;
}
