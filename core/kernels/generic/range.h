/* The smallest and largest of the values that count, and their bins in a histogram. */
#ifndef QT_KERNELS_GENERIC_RANGE_H
#define QT_KERNELS_GENERIC_RANGE_H

#include "core/kernels/generic/vector.h"

/* NaN for a value that is left out: `minimum` and `maximum` pass over it. */
INLINE vector counted(vector x, float floor) {
    return if_less(x, splat(INFINITY), if_less(splat(floor), x, x, splat(NAN)), splat(NAN));
}

/* The two zips of a vector with itself pair the lanes that are half of it apart. */
INLINE float least_lane(vector x) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        x = minimum(zip_low(x, x), zip_high(x, x));
    }
    return x[0];
}

KERNEL float largest(const float *x, int64_t count) {
    vector high = splat(-INFINITY);
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) {
        high = maximum(load(x + index), high);
    }
    float best = -least_lane(-high);
    for (; index < count; index++) {
        best = QT_MAX(x[index], best);
    }
    return best + 0.0F;
}

enum {
    STRIDE = 4 * LANES,
    STRETCH = 64 * STRIDE,
};

/* The common case, in which all count, takes fewer operations. Returns false if some do not. */
INLINE bool widen_by_all(const float *x, int64_t count, float floor, vector *low, vector *high) {
    vector lows = *low;
    vector highs = *high;
    vector zeros[2] = {splat(0), splat(0)}; /* NaN after a value that is not finite */
    for (int64_t index = 0; index < count; index += STRIDE) {
        vector a = load(x + index);
        vector b = load(x + index + LANES);
        vector c = load(x + index + 2 * LANES);
        vector d = load(x + index + 3 * LANES);
        lows = minimum(minimum(minimum(a, b), minimum(c, d)), lows);
        highs = maximum(maximum(maximum(a, b), maximum(c, d)), highs);
        zeros[0] += fused(a, splat(0), b * 0.0F);
        zeros[1] += fused(c, splat(0), d * 0.0F);
    }
    if (!(least_lane(if_less(zeros[0] + zeros[1], splat(1), lows, splat(-INFINITY))) > floor)) {
        return false;
    }
    *low = lows;
    *high = highs;
    return true;
}

KERNEL int64_t range(const float *x, int64_t count, float floor, float *min, float *max) {
    vector low = splat(*min);
    vector high = splat(*max);
    while (count >= STRIDE) {
        int64_t length = QT_MIN(count / STRIDE * STRIDE, STRETCH);
        if (!widen_by_all(x, length, floor, &low, &high)) {
            break;
        }
        x += length;
        count -= length;
    }
    words kept = {0};
    for (int64_t index = 0; index < count; index += LANES) {
        vector value = splat(NAN);
        if (count - index >= LANES) {
            value = load(x + index);
        } else {
            float rest[LANES];
            store(rest, value);
            memcpy(rest, x + index, (size_t)(count - index) * sizeof *x);
            value = load(rest);
        }
        value = counted(value, floor);
        low = minimum(value, low);
        high = maximum(value, high);
        kept += (words)if_less(value, splat(INFINITY), (vector)((words){0} + 1), splat(0));
    }
    *min = least_lane(low) + 0.0F; /* adding zero turns -0 into +0 */
    *max = -least_lane(-high) + 0.0F;
    for (int lane = 0; lane < LANES; lane++) {
        count -= kept[lane];
    }
    return count;
}

KERNEL void ranges(const float *x, int64_t count, float floor, float *mins, float *maxes) {
    for (int64_t index = 0; index < count; index += LANES) {
        int64_t left = count - index;
        vector value = counted(load_up_to(x + index, left), floor) + 0.0F;
        store_up_to(mins + index, minimum(value, load_up_to(mins + index, left)), left);
        store_up_to(maxes + index, maximum(value, load_up_to(maxes + index, left)), left);
    }
}

KERNEL void find_bins(const float *x, int64_t count, const qt_binning *binning, int32_t *places) {
    const int32_t fine = (1 << QT_FINE_BITS) - 1;
    const int32_t positive = binning->windows[0] * fine;
    const int32_t negative = binning->windows[1] * fine;
    const int32_t first_negative = binning->first_negative;
    const integers zeros = __builtin_convertvector(lane_numbers(), integers) + binning->first_zero;
    for (int64_t index = 0; index < count; index += LANES) {
        integers bits = (integers)load(x + index);
        integers sign = bits >> 31;
        integers key = (bits & INT32_MAX) >> (23 - QT_FINE_BITS);
        integers coarse = key >> QT_FINE_BITS;
        integers excess = key - (positive + (sign & (negative - positive))) - coarse;
        integers place = coarse + (excess & ~(excess >> 31)) + (sign & first_negative);
        integers is_zero = (place - 1) >> 31;
        store(places + index,
              (vector)(place | (is_zero & (zeros + (int32_t)(index & (QT_ZERO_BINS - 1))))));
    }
}

#endif
