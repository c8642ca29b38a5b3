/* Floats of 16 bits and fewer, to and from their codes. */
#ifndef QT_TENSOR_NARROW_H
#define QT_TENSOR_NARROW_H

#include "core/tensor/dtype.h"

#define QT_FLOAT16_LEAST 0x1p-24F
#define QT_FLOAT16_LEAST_NORMAL 0x1p-14F
#define QT_FLOAT16_LARGEST 65504.0F

float qt_narrow_decode(qt_dtype dtype, uint32_t code);

/* Rounds to nearest, ties to even. Past the largest value it saturates if asked, or if the format
 * has nothing else; otherwise it gives infinity, or NaN where there is no infinity. */
uint32_t qt_narrow_encode(qt_dtype dtype, float value, bool saturate);

/* Runs of float16 or bfloat16, which may be unaligned, with the same results. */
void qt_halves_decode(qt_dtype dtype, const void *codes, int64_t count, float *values);
void qt_halves_encode(qt_dtype dtype, const float *values, int64_t count, uint16_t *codes);

#endif
