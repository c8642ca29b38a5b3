/* Counts of floats on bins that follow from their top bits, so that histograms merge exactly.
 *
 * Each sign has a side. On a side, the 16 octaves up to that of the largest magnitude have 512
 * bins each, and every octave below them has one. Bin 0 holds zeros and subnormals. When a larger
 * magnitude arrives, the octaves that leave the window collapse into their single bins. */
#ifndef QT_CALIB_STATS_HISTOGRAM_H
#define QT_CALIB_STATS_HISTOGRAM_H

#include "core/calib/stats/ranges.h"
#include "core/kernels/set.h"

enum {
    QT_FINE_BINS = 1 << QT_FINE_BITS,
    QT_FINE_OCTAVES = 16,
    QT_HIGHEST_WINDOW = 255 - QT_FINE_OCTAVES,
    QT_SIDE_BINS = QT_HIGHEST_WINDOW + QT_FINE_OCTAVES * QT_FINE_BINS,
};

typedef struct {
    int32_t window; /* the biased exponent of the lowest fine octave, and its first bin; from 1 */
    uint64_t counts[QT_SIDE_BINS];
} qt_histogram_side;

typedef struct {
    qt_histogram_side sides[2];   /* by the sign bit */
    uint64_t zeros[QT_ZERO_BINS]; /* used only while counting */
} qt_histogram;

/* Empty. Release it with free(). */
qt_histogram *qt_histogram_create(void);

/* Moves the windows up so that they hold the range. */
void qt_histogram_cover(qt_histogram *histogram, qt_range range);
/* The numbers must lie in a range that was covered. */
void qt_histogram_count(qt_histogram *histogram, const float *numbers, int64_t count);
/* Spoils `other`. */
void qt_histogram_merge(qt_histogram *histogram, qt_histogram *other);

/* A copy without the counts of `part`, which may be NULL and is spoilt, and without any beyond the
 * range. */
qt_histogram *qt_histogram_without(const qt_histogram *whole, qt_histogram *part, qt_range range);

/* The bin of a float's magnitude, given its bits. Bins are in order of magnitude. */
static inline int32_t qt_histogram_bin(int32_t window, uint32_t bits) {
    int32_t key = (int32_t)((bits & 0x7fffffff) >> (23 - QT_FINE_BITS));
    return QT_MAX(key >> QT_FINE_BITS, key - window * (QT_FINE_BINS - 1));
}

static inline int32_t qt_histogram_bin_count(int32_t window) {
    return window + QT_FINE_OCTAVES * QT_FINE_BINS;
}

/* The least magnitude in a bin; for the bin count, where the last one ends. */
float qt_histogram_edge(int32_t window, int32_t bin);

static inline uint32_t qt_float_bits(float number) {
    uint32_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline float qt_float_from_bits(uint32_t bits) {
    float number = 0;
    memcpy(&number, &bits, sizeof number);
    return number;
}

#endif
