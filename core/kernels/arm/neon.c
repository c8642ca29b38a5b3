/* NEON as every 64-bit Arm CPU has it: 32 registers of 4 floats. */
#include "core/kernels/set.h"

#include <stddef.h>

#ifdef __aarch64__
#define LANES 4
#define TILE_VECTORS 4
#define DOT_ROWS 4
#define TARGET

#include "core/kernels/generic/unmasked.h"
#include "core/kernels/generic/vector.h"

#include <arm_neon.h>

INLINE vector splat(float value) {
    return vdupq_n_f32(value);
}

INLINE vector fused(vector a, vector b, vector c) {
    return vfmaq_f32(c, a, b);
}

INLINE vector if_less(vector a, vector b, vector then, vector otherwise) {
    return vbslq_f32(vcltq_f32(a, b), then, otherwise);
}

/* NEON's own minimum and maximum treat NaN and -0 otherwise. */
INLINE vector minimum(vector a, vector b) {
    return if_less(a, b, a, b);
}

INLINE vector maximum(vector a, vector b) {
    return if_less(b, a, a, b);
}

INLINE vector zip_low(vector a, vector b) {
    return vzip1q_f32(a, b);
}

INLINE vector zip_high(vector a, vector b) {
    return vzip2q_f32(a, b);
}

INLINE vector evens(vector a, vector b) {
    return vuzp1q_f32(a, b);
}

INLINE words load_bytes(const uint8_t *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE void store_bytes(uint8_t *to, words value) {
    uint16x4_t low = vmovn_u32(value);
    uint8x8_t bytes = vmovn_u16(vcombine_u16(low, low));
    memcpy(to, &bytes, LANES);
}

/* A product of two bytes fits in 16 bits, and neighbours are added in 32. */
INLINE words dot(words sums, words a, words b) {
    integers even = vpadalq_s16((integers)sums, even_bytes(a) * even_signed_bytes(b));
    return (words)vpadalq_s16(even, odd_bytes(a) * odd_signed_bytes(b));
}

#include "core/kernels/generic/kernels.h"
#endif

const qt_kernel_set *qt_neon_kernels(void) {
#ifdef __aarch64__
    return &kernels;
#else
    return NULL;
#endif
}
