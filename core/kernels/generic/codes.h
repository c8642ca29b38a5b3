/* Between numbers and their integer codes. */
#ifndef QT_KERNELS_GENERIC_CODES_H
#define QT_KERNELS_GENERIC_CODES_H

#include "core/kernels/generic/vector.h"

INLINE vector parameter(const float *values, bool varies, int64_t index, int64_t count) {
    if (!values) {
        return splat(0);
    }
    return varies ? load_up_to(values + index, count - index) : splat(*values);
}

KERNEL void quantize(const void *values, int64_t count, qt_scaling scaling, float lowest,
                     float highest, float *codes) {
    for (int64_t index = 0; index < count; index += LANES) {
        vector zero = parameter(scaling.zeros, scaling.varies, index, count);
        vector steps = load_up_to((const char *)values + 4 * index, count - index) /
                       parameter(scaling.scales, scaling.varies, index, count);
        steps = minimum(maximum(steps, lowest - zero), highest - zero);
        store_up_to(codes + index, nearest(steps) + zero, count - index);
    }
}

KERNEL void dequantize(const float *codes, int64_t count, qt_scaling scaling, float *values) {
    for (int64_t index = 0; index < count; index += LANES) {
        vector steps = load_up_to(codes + index, count - index) -
                       parameter(scaling.zeros, scaling.varies, index, count);
        store_up_to(values + index, steps * parameter(scaling.scales, scaling.varies, index, count),
                    count - index);
    }
}

KERNEL void codes_to_bytes(const float *restrict codes, int64_t count, uint8_t *restrict bytes) {
    for (int64_t index = 0; index < count; index++) {
        bytes[index] = (uint8_t)(int32_t)codes[index];
    }
}

KERNEL void bytes_to_codes(const uint8_t *restrict bytes, int64_t count, bool is_signed,
                           float *restrict codes) {
    int32_t sign = is_signed ? 128 : 0;
    for (int64_t index = 0; index < count; index++) {
        codes[index] = (float)((bytes[index] ^ sign) - sign);
    }
}

#endif
