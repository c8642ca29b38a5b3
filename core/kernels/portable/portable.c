/* The reference set: each operation on vectors is spelled out in plain C, for any CPU.
 * On x86 each fused multiply-add is then a call to the C library, which is slow. */
#define LANES 4
#define TILE_VECTORS 2
#define DOT_ROWS 3
#define TARGET

#include "core/kernels/generic/unmasked.h"
#include "core/kernels/generic/vector.h"

INLINE vector splat(float value) {
    return (vector){value, value, value, value};
}

INLINE vector fused(vector a, vector b, vector c) {
    return (vector){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                    fmaf(a[3], b[3], c[3])};
}

INLINE vector if_less(vector a, vector b, vector then, vector otherwise) {
    words is_less = (words)(a < b);
    return (vector)((is_less & (words)then) | (~is_less & (words)otherwise));
}

INLINE vector minimum(vector a, vector b) {
    return if_less(a, b, a, b);
}

INLINE vector maximum(vector a, vector b) {
    return if_less(b, a, a, b);
}

INLINE vector zip_low(vector a, vector b) {
    return (vector){a[0], b[0], a[1], b[1]};
}

INLINE vector zip_high(vector a, vector b) {
    return (vector){a[2], b[2], a[3], b[3]};
}

INLINE vector evens(vector a, vector b) {
    return (vector){a[0], a[2], b[0], b[2]};
}

INLINE words load_bytes(const uint8_t *from) {
    return (words){from[0], from[1], from[2], from[3]};
}

INLINE void store_bytes(uint8_t *to, words value) {
    for (int lane = 0; lane < LANES; lane++) {
        to[lane] = (uint8_t)value[lane];
    }
}

/* A product of two bytes fits in 16 bits. */
INLINE words pair_products(halves a, halves b) {
    words products = (words)(a * b);
    return (words)(((integers)(products << 16) >> 16) + ((integers)products >> 16));
}

INLINE words dot(words sums, words a, words b) {
    return sums + pair_products(even_bytes(a), even_signed_bytes(b)) +
           pair_products(odd_bytes(a), odd_signed_bytes(b));
}

#include "core/kernels/generic/kernels.h"

const qt_kernel_set *qt_portable_kernels(void) {
    return &kernels;
}
