/* Stands in for the compiler's header, so that the AVX-512 sets build and run on any x86-64 CPU.
 * It must come before everything else in a file. */
#ifndef QT_TESTS_SIMDE_IMMINTRIN_H
#define QT_TESTS_SIMDE_IMMINTRIN_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

#include <math.h>
#include <string.h>

#define target(features) unused
#define __builtin_cpu_supports(feature) 1

typedef simde__mmask16 __mmask16;

typedef union {
    simde__m512 floats;
    simde__m512i integers;
    uint32_t u32[16];
} emulated_lanes;

/* SIMDe rounds twice where the CPU has no fused instruction. */
#undef _mm512_fmadd_ps
static inline simde__m512 _mm512_fmadd_ps(simde__m512 a, simde__m512 b, simde__m512 c) {
    for (int lane = 0; lane < 16; lane++) {
        c[lane] = fmaf(a[lane], b[lane], c[lane]);
    }
    return c;
}

/* Some releases give this alias the arguments of the masked form. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* The rest are missing from older releases of SIMDe. */
#ifndef _mm512_maskz_loadu_ps
static inline simde__m512 _mm512_maskz_loadu_ps(__mmask16 mask, const void *from) {
    emulated_lanes result = {0};
    for (int lane = 0; lane < 16; lane++) {
        if (mask >> lane & 1) {
            memcpy(&result.u32[lane], (const char *)from + 4 * lane, 4);
        }
    }
    return result.floats;
}
#endif

#ifndef _mm512_mask_storeu_ps
static inline void _mm512_mask_storeu_ps(void *to, __mmask16 mask, simde__m512 value) {
    for (int lane = 0; lane < 16; lane++) {
        if (mask >> lane & 1) {
            memcpy((char *)to + 4 * lane, (const char *)&value + 4 * lane, 4);
        }
    }
}
#endif

#ifndef _mm512_cvtepu8_epi32
static inline simde__m512i _mm512_cvtepu8_epi32(simde__m128i bytes) {
    emulated_lanes result;
    for (int lane = 0; lane < 16; lane++) {
        result.u32[lane] = ((const uint8_t *)&bytes)[lane];
    }
    return result.integers;
}
#endif

#ifndef _mm512_cvtepi32_epi8
static inline simde__m128i _mm512_cvtepi32_epi8(simde__m512i value) {
    simde__m128i bytes;
    for (int lane = 0; lane < 16; lane++) {
        ((uint8_t *)&bytes)[lane] = (uint8_t)((emulated_lanes){.integers = value}).u32[lane];
    }
    return bytes;
}
#endif

#endif
