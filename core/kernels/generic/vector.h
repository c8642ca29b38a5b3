/* The kernels are written once, over vectors of LANES floats, and no lane ever depends on another:
 * that is why every set gives the same bits.
 *
 * A set defines LANES, TILE_VECTORS, DOT_ROWS and TARGET, includes this file, defines the
 * operations that are declared here, and includes kernels.h. */
#ifndef QT_KERNELS_GENERIC_VECTOR_H
#define QT_KERNELS_GENERIC_VECTOR_H

#include "core/base/checked.h"
#include "core/kernels/set.h"

#include <math.h>
#include <string.h>

#define KERNEL static TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
/* Arrays of vectors stay in registers only if the loops over them are unrolled. */
#define UNROLLED _Pragma("GCC unroll 16")

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
typedef int16_t halves __attribute__((vector_size(4 * LANES)));

INLINE vector splat(float value);
/* a x b + c, rounded once. */
INLINE vector fused(vector a, vector b, vector c);
/* a < b ? then : otherwise */
INLINE vector if_less(vector a, vector b, vector then, vector otherwise);
/* Both give `b` if either is NaN, or if they are equal. */
INLINE vector minimum(vector a, vector b);
INLINE vector maximum(vector a, vector b);
/* The first or the second halves of `a` and `b`, interleaved. */
INLINE vector zip_low(vector a, vector b);
INLINE vector zip_high(vector a, vector b);
/* The even lanes of `a`, then those of `b`. */
INLINE vector evens(vector a, vector b);
/* Fewer than LANES elements. The other lanes load as zero. */
INLINE vector load_few(const void *from, int count);
INLINE void store_few(void *to, vector value, int count);
/* LANES bytes, each the lowest of its lane. */
INLINE words load_bytes(const uint8_t *from);
INLINE void store_bytes(uint8_t *to, words value);
/* Adds to each lane the four products of its unsigned bytes in `a` and signed bytes in `b`. */
INLINE words dot(words sums, words a, words b);

INLINE vector load(const void *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, vector value) {
    memcpy(to, &value, sizeof value);
}

INLINE vector load_up_to(const void *from, int64_t count) {
    return count >= LANES ? load(from) : load_few(from, (int)count);
}

INLINE void store_up_to(void *to, vector value, int64_t count) {
    if (count >= LANES) {
        store(to, value);
    } else {
        store_few(to, value, (int)count);
    }
}

/* For a `dot` that works on 16 bits. */
INLINE halves even_bytes(words value) {
    return (halves)value & UINT8_MAX;
}

INLINE halves odd_bytes(words value) {
    typedef uint16_t unsigned_halves __attribute__((vector_size(4 * LANES)));
    return (halves)((unsigned_halves)value >> 8);
}

INLINE halves odd_signed_bytes(words value) {
    return (halves)value >> 8;
}

INLINE halves even_signed_bytes(words value) {
    return odd_signed_bytes(value << 8);
}

INLINE vector lane_numbers(void) {
    static const float numbers[QT_MAX_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
}

/* A sum with this has no bits left for a fraction, and has the integer in its low bits. */
#define ROUNDER 0x1.8p23F

/* Ties go to even. For sizes below 2^22. */
INLINE vector nearest(vector x) {
    return (x + ROUNDER) - ROUNDER;
}

#endif
