/* Transcendental functions, each within 3 units in the last place. A NaN passes unchanged. */
#ifndef QT_KERNELS_GENERIC_FUNCTIONS_H
#define QT_KERNELS_GENERIC_FUNCTIONS_H

#include "core/kernels/generic/vector.h"

#define SIGN_BIT 0x80000000U
/* ln 2 in two parts, the first short enough for its multiples to be exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

/* The coefficients run from the highest power down. */
#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE vector polynomial(vector x, const float *coefficients, int count) {
    vector sum = splat(coefficients[0]);
    UNROLLED for (int index = 1; index < count; index++) {
        sum = fused(sum, x, splat(coefficients[index]));
    }
    return sum;
}

INLINE vector magnitude(vector x) {
    return (vector)((words)x & ~SIGN_BIT);
}

INLINE vector with_sign_of(vector size, vector x) {
    return (vector)((words)size | ((words)x & SIGN_BIT));
}

INLINE vector power_of_two(vector exponent) {
    return (vector)(((words)(exponent + ROUNDER) + 127) << 23);
}

/* The f and n for which e^x = 2^n (1 + f), by Taylor's series. */
INLINE vector reduce_exp(vector x, vector *n) {
    *n = nearest(x * (float)M_LOG2E);
    vector r = fused(*n, splat(-LN2_LOW), fused(*n, splat(-LN2_HIGH), x));
    vector tail = POLYNOMIAL(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
    return fused(r * r, tail, r);
}

INLINE vector vector_exp(vector x) {
    /* What vanishes is kept out of the arithmetic, since underflow is slow on some CPUs. */
    vector vanishing = splat(-104);
    vector n;
    vector f = reduce_exp(if_less(vanishing, x, minimum(x, splat(89)), splat(0)), &n);
    vector half = nearest(n * 0.5F); /* 2^n itself may not be a float */
    vector y = (f + 1.0F) * power_of_two(half) * power_of_two(n - half);
    return if_less(vanishing, x, y, splat(0));
}

/* With x = 2^n (1 + f) and s = f / (2 + f), ln x = n ln 2 + 2 artanh s. */
INLINE vector vector_log(vector x) {
    vector normal = splat(0x1p-126F);
    words bits = (words)if_less(x, normal, x * 0x1p23F, x);
    integers exponent = (integers)(bits - (words)splat((float)M_SQRT1_2)) >> 23;
    vector f = (vector)(bits - ((words)exponent << 23)) - 1.0F;
    vector n = __builtin_convertvector(exponent, vector) - if_less(x, normal, splat(23), splat(0));
    vector s = f / (f + 2.0F);
    vector tail = s * s * POLYNOMIAL(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
    vector y = fused(n, splat(LN2_HIGH), fused(n, splat(LN2_LOW), fused(s, tail - f, f)));
    y = if_less(splat(0), x, y, if_less(x, splat(0), splat(NAN), splat(-INFINITY)));
    return if_less(x, splat(INFINITY), y, x);
}

/* Least-squares fits: of erf(x) / x - 1 in x^2 below 1, and of ln erfc(x) in x - 1 up to 4. */
INLINE vector vector_erf(vector x) {
    vector size = minimum(magnitude(x), splat(4));
    vector near = POLYNOMIAL(size * size, 7.88249745e-05F, -0.000801885501F, 0.00518931216F,
                             -0.0268543288F, 0.112835974F, -0.37612626F, 0.128379166F);
    vector far = POLYNOMIAL(size - 1.0F, 0.000153278277F, -0.00170857261F, 0.00974113308F,
                            -0.041419223F, -0.843136728F, -2.63896537F, -1.84960556F);
    vector n;
    vector f = reduce_exp(far, &n);
    vector complement = (f + 1.0F) * power_of_two(n);
    return with_sign_of(if_less(size, splat(1), fused(size, near, size), 1.0F - complement), x);
}

/* t / (t + 2) with t = e^2x - 1, which loses nothing near zero. */
INLINE vector vector_tanh(vector x) {
    vector n;
    vector f = reduce_exp(minimum(magnitude(x), splat(10)) * 2.0F, &n);
    vector t = fused(f, power_of_two(n), power_of_two(n) - 1.0F);
    return with_sign_of(t / (t + 2.0F), x);
}

INLINE vector vector_sigmoid(vector x) {
    vector small = vector_exp(-magnitude(x));
    return if_less(x, splat(0), small, splat(1)) / (small + 1.0F);
}

#define DEFINE_MAP(name)                                                                           \
    KERNEL void map_##name(const float *x, float *y, int64_t count) {                              \
        for (int64_t index = 0; index < count; index += LANES) {                                   \
            vector value = load_up_to(x + index, count - index);                                   \
            vector result = if_less(splat(-1), magnitude(value), vector_##name(value), value);     \
            store_up_to(y + index, result, count - index);                                         \
        }                                                                                          \
    }

DEFINE_MAP(exp)
DEFINE_MAP(log)
DEFINE_MAP(erf)
DEFINE_MAP(tanh)
DEFINE_MAP(sigmoid)

#endif
