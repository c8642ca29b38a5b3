/* The AVX-512 set, with VNNI's instruction in the two kernels that multiply codes. */
#include "core/kernels/set.h"

#include <pthread.h>
#include <stddef.h>

#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni")))

#include "core/kernels/x86/avx512.h"

INLINE words dot(words sums, words a, words b) {
    return (words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

#include "core/kernels/generic/dot.h"

static qt_kernel_set kernels;

static void fill_table(void) {
    kernels = *qt_avx512_kernels();
    kernels.multiply_quads = multiply_quads;
    kernels.slide_quads = slide_quads;
}
#endif

const qt_kernel_set *qt_avx512vnni_kernels(void) {
#ifdef __x86_64__
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    if (qt_avx512_kernels() && __builtin_cpu_supports("avx512vnni")) {
        pthread_once(&filled, fill_table);
        return &kernels;
    }
#endif
    return NULL;
}
