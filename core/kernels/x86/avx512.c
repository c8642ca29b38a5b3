/* AVX-512 without VNNI: codes are widened to 16 bits. */
#include "core/kernels/set.h"

#include <stddef.h>

#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f,avx512bw")))

#include "core/kernels/x86/avx512.h"

INLINE words pair_products(halves a, halves b) {
    return (words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE words dot(words sums, words a, words b) {
    return sums + (pair_products(even_bytes(a), even_signed_bytes(b)) +
                   pair_products(odd_bytes(a), odd_signed_bytes(b)));
}

#include "core/kernels/generic/kernels.h"
#endif

const qt_kernel_set *qt_avx512_kernels(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
        return &kernels;
    }
#endif
    return NULL;
}
