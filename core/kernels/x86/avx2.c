/* AVX2 with FMA: 16 registers of 8 floats. */
#include "core/kernels/set.h"

#include <stddef.h>

#ifdef __x86_64__
#define LANES 8
#define TILE_VECTORS 2
#define DOT_ROWS 4
#define TARGET __attribute__((target("avx2,fma")))

#include "core/kernels/generic/vector.h"

#include <immintrin.h>

INLINE vector splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE vector fused(vector a, vector b, vector c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vector if_less(vector a, vector b, vector then, vector otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

INLINE vector minimum(vector a, vector b) {
    return _mm256_min_ps(a, b);
}

INLINE vector maximum(vector a, vector b) {
    return _mm256_max_ps(a, b);
}

INLINE vector zip_low(vector a, vector b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE vector zip_high(vector a, vector b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

INLINE vector evens(vector a, vector b) {
    __m256d pairs = (__m256d)_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
    return (vector)_mm256_permute4x64_pd(pairs, _MM_SHUFFLE(3, 1, 2, 0));
}

INLINE __m256i first_lanes(int count) {
    return (__m256i)((integers){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

INLINE vector load_few(const void *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_few(void *to, vector value, int count) {
    _mm256_maskstore_ps(to, first_lanes(count), value);
}

INLINE words load_bytes(const uint8_t *from) {
    return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE void store_bytes(uint8_t *to, words value) {
    __m256i low = (__m256i)(value & UINT8_MAX);
    __m128i pairs = _mm_packs_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm_storel_epi64((void *)to, _mm_packus_epi16(pairs, pairs));
}

INLINE words pair_products(halves a, halves b) {
    return (words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* Widened to 16 bits, because the instruction that multiplies bytes saturates. */
INLINE words dot(words sums, words a, words b) {
    return sums + (pair_products(even_bytes(a), even_signed_bytes(b)) +
                   pair_products(odd_bytes(a), odd_signed_bytes(b)));
}

#include "core/kernels/generic/kernels.h"
#endif

const qt_kernel_set *qt_avx2_kernels(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return &kernels;
    }
#endif
    return NULL;
}
