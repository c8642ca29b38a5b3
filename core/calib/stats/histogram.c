#include "core/calib/stats/histogram.h"

enum {
    CHUNK = 8 * QT_ZERO_BINS
};

qt_histogram *qt_histogram_create(void) {
    qt_histogram *histogram = qt_allocate(1, sizeof *histogram);
    histogram->sides[0].window = histogram->sides[1].window = 1;
    return histogram;
}

float qt_histogram_edge(int32_t window, int32_t bin) {
    int32_t key = bin < window ? bin * QT_FINE_BINS : bin + window * (QT_FINE_BINS - 1);
    return qt_float_from_bits((uint32_t)key << (23 - QT_FINE_BITS));
}

/* Every count moves to a bin at or below its own, so one pass upwards does it in place. */
static void raise_window(qt_histogram_side *side, int32_t window) {
    if (window <= side->window) {
        return;
    }
    for (int32_t bin = side->window; bin < qt_histogram_bin_count(side->window); bin++) {
        uint64_t count = side->counts[bin];
        if (count) {
            uint32_t edge = qt_float_bits(qt_histogram_edge(side->window, bin));
            side->counts[bin] = 0;
            side->counts[qt_histogram_bin(window, edge)] += count;
        }
    }
    side->window = window;
}

void qt_histogram_cover(qt_histogram *histogram, qt_range range) {
    range = qt_range_with_zero(range);
    const float ends[2] = {range.max, range.min};
    for (int sign = 0; sign < 2; sign++) {
        int32_t exponent = (int32_t)(qt_float_bits(ends[sign]) >> 23 & 0xff);
        raise_window(&histogram->sides[sign], exponent + 1 - QT_FINE_OCTAVES);
    }
}

static void count_many(qt_histogram *histogram, const float *numbers, int64_t count) {
    QT_ASSERT(count % QT_ZERO_BINS == 0);
    const size_t origin = offsetof(qt_histogram_side, counts);
    const qt_binning binning = {
        {histogram->sides[0].window, histogram->sides[1].window},
        sizeof(qt_histogram_side) / sizeof(uint64_t),
        (int32_t)((offsetof(qt_histogram, zeros) - origin) / sizeof(uint64_t))};
    uint64_t *counts = (uint64_t *)((char *)histogram + origin);
    /* The bins left the cache since the last batch, and return faster in order than at random. */
    for (size_t at = 0; count > QT_SIDE_BINS && at < sizeof *histogram; at += QT_ALIGNMENT) {
        __builtin_prefetch((char *)histogram + at, 1, 2);
    }
    for (int64_t done = 0; done < count; done += CHUNK) {
        int32_t places[CHUNK];
        int64_t size = QT_MIN(CHUNK, count - done);
        qt_kernels()->find_bins(numbers + done, size, &binning, places);
#pragma GCC unroll 8
        for (int64_t index = 0; index < size; index++) {
            counts[places[index]]++;
        }
    }
    for (int index = 0; count && index < QT_ZERO_BINS; index++) {
        counts[0] += histogram->zeros[index];
        histogram->zeros[index] = 0;
    }
}

void qt_histogram_count(qt_histogram *histogram, const float *numbers, int64_t count) {
    int64_t done = count - count % QT_ZERO_BINS;
    count_many(histogram, numbers, done);
    for (; done < count; done++) {
        uint32_t bits = qt_float_bits(numbers[done]);
        qt_histogram_side *side = &histogram->sides[bits >> 31];
        side->counts[qt_histogram_bin(side->window, bits)]++;
    }
}

void qt_histogram_merge(qt_histogram *histogram, qt_histogram *other) {
    for (int sign = 0; sign < 2; sign++) {
        qt_histogram_side *side = &histogram->sides[sign];
        qt_histogram_side *added = &other->sides[sign];
        raise_window(side, added->window);
        raise_window(added, side->window);
        for (int32_t bin = 0; bin < qt_histogram_bin_count(side->window); bin++) {
            side->counts[bin] += added->counts[bin];
        }
    }
}

qt_histogram *qt_histogram_without(const qt_histogram *whole, qt_histogram *part, qt_range range) {
    qt_histogram *rest = memcpy(qt_histogram_create(), whole, sizeof *whole);
    range = qt_range_with_zero(range);
    for (int sign = 0; sign < 2; sign++) {
        qt_histogram_side *side = &rest->sides[sign];
        int32_t last = qt_histogram_bin(side->window, qt_float_bits(sign ? range.min : range.max));
        if (part) {
            raise_window(&part->sides[sign], side->window);
        }
        for (int32_t bin = 0; bin < qt_histogram_bin_count(side->window); bin++) {
            uint64_t taken = bin > last ? UINT64_MAX : (part ? part->sides[sign].counts[bin] : 0);
            side->counts[bin] -= QT_MIN(side->counts[bin], taken);
        }
    }
    return rest;
}
