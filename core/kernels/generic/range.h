/* The smallest and largest of the values that count. */
#ifndef QT_KERNELS_GENERIC_RANGE_H
#define QT_KERNELS_GENERIC_RANGE_H

#include "core/kernels/generic/vector.h"

/* NaN for a value that is left out: `minimum` and `maximum` pass over it. */
INLINE vector counted(vector x, float floor) {
    return if_less(x, splat(INFINITY), if_less(splat(floor), x, x, splat(NAN)), splat(NAN));
}

KERNEL int64_t range(const float *x, int64_t count, float floor, float *min, float *max) {
    vector low = splat(*min);
    vector high = splat(*max);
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
    for (int lane = 0; lane < LANES; lane++) {
        *min = QT_MIN(low[lane], *min) + 0.0F; /* adding zero turns -0 into +0 */
        *max = QT_MAX(high[lane], *max) + 0.0F;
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

#endif
