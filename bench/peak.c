/* Prints the GFLOP/s of one core on fused multiply-adds that touch no memory. Build it with
 * -march=native and -ffp-contract=fast. */
#include <stdio.h>
#include <time.h>

#if defined __AVX512F__
#define LANES 16
#elif defined __AVX__
#define LANES 8
#else
#define LANES 4
#endif

enum {
    CHAINS = 12,
    STEPS = 1 << 22,
    TRIALS = 20,
};

typedef float vector __attribute__((vector_size(4 * LANES)));

static volatile float opaque = 0.5F;

static double time_chains(void) {
    vector half = (vector){0} + opaque;
    vector sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) {
        sums[chain] = half * opaque;
    }
    clock_t start = clock();
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) {
            sums[chain] = sums[chain] * half + half;
        }
    }
    for (int index = 0; index < CHAINS * LANES; index++) {
        opaque = sums[index / LANES][index % LANES] / 2;
    }
    return (double)(clock() - start) / CLOCKS_PER_SEC;
}

int main(void) {
    double best = time_chains();
    for (int trial = 1; trial < TRIALS; trial++) {
        double seconds = time_chains();
        best = seconds < best ? seconds : best;
    }
    printf("%.1f\n", 2e-9 * LANES * CHAINS * STEPS / best);
    return 0;
}
