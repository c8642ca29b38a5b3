/* AVX-512: 32 registers of 16 floats. These operations serve with and without VNNI. */
#ifndef QT_KERNELS_X86_AVX512_H
#define QT_KERNELS_X86_AVX512_H

#define LANES 16
#define TILE_VECTORS 4
#define DOT_ROWS 6

#include "core/kernels/generic/vector.h"

#include <immintrin.h>

INLINE vector splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE vector fused(vector a, vector b, vector c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vector if_less(vector a, vector b, vector then, vector otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}

INLINE vector minimum(vector a, vector b) {
    return _mm512_min_ps(a, b);
}

INLINE vector maximum(vector a, vector b) {
    return _mm512_max_ps(a, b);
}

/* Lanes from 16 on are those of `b`. */
INLINE vector pick(vector a, vector b, integers lanes) {
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

#define ZIPPED ((integers){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23})

INLINE vector zip_low(vector a, vector b) {
    return pick(a, b, ZIPPED);
}

INLINE vector zip_high(vector a, vector b) {
    return pick(a, b, ZIPPED + LANES / 2);
}

INLINE vector evens(vector a, vector b) {
    return pick(a, b, (integers){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30});
}

INLINE vector load_few(const void *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void store_few(void *to, vector value, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
}

INLINE words load_bytes(const uint8_t *from) {
    return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE void store_bytes(uint8_t *to, words value) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)value));
}

#endif
