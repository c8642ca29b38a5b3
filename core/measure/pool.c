#include "core/measure/pool.h"

#include <float.h>
#include <math.h>

enum {
    DIGIT_BITS = 24,
    LOWEST_EXPONENT = -1104, /* of the first digit's unit */
};

static int exponent_of(int digit) {
    return LOWEST_EXPONENT + DIGIT_BITS * digit;
}

static void add_exactly(qt_exact_sum *sum, double value) {
    value = fmax(-DBL_MAX, fmin(value, DBL_MAX));
    while (value != 0) {
        int digit = (ilogb(value) - LOWEST_EXPONENT) / DIGIT_BITS;
        double units = trunc(ldexp(value, -exponent_of(digit)));
        sum->digits[digit] += (int64_t)units;
        value -= ldexp(units, exponent_of(digit));
    }
}

static double rounded(const qt_exact_sum *sum) {
    double value = 0;
    for (int digit = 0; digit < QT_POOL_DIGITS; digit++) {
        value += ldexp((double)sum->digits[digit], exponent_of(digit));
    }
    return value;
}

void qt_pool_add(qt_pool *pool, const qt_difference *part) {
    qt_difference_merge(&pool->counts, part);
    add_exactly(&pool->signal, part->signal);
    add_exactly(&pool->noise, part->noise);
    add_exactly(&pool->energy, part->energy);
    add_exactly(&pool->product, part->product);
}

qt_difference qt_pool_total(const qt_pool *pool) {
    qt_difference total = pool->counts;
    total.signal = rounded(&pool->signal);
    total.noise = rounded(&pool->noise);
    total.energy = rounded(&pool->energy);
    total.product = rounded(&pool->product);
    return total;
}
