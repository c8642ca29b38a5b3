/* Loading elements of 4 bytes that lie a stride apart, for the kernels that slide windows. */
#ifndef QT_KERNELS_GENERIC_STRIDED_H
#define QT_KERNELS_GENERIC_STRIDED_H

#include "core/kernels/generic/vector.h"

KERNEL __attribute__((noinline)) vector load_apart(const float *from, int64_t stride,
                                                   int64_t count) {
    float lanes[LANES] = {0};
    for (int64_t lane = 0; lane < count; lane++) {
        memcpy(&lanes[lane], from + lane * stride, sizeof *from);
    }
    return load(lanes);
}

INLINE vector load_strided(const float *from, int64_t stride, int64_t count) {
    if (stride == 1) {
        return load(from);
    }
    if (stride == 2) {
        return evens(load(from), load(from + LANES));
    }
    return load_apart(from, stride, count);
}

#endif
