#include "core/gradient/descent.h"

#include "core/base/checked.h"
#include "core/gradient/gradient.h"
#include "core/kernels/rows.h"
#include "core/kernels/set.h"

#include <math.h>

enum {
    CHUNK = 1024
};

static const float MEAN_DECAY = 0.9F;
static const float SQUARE_DECAY = 0.99F;
/* Plain Adam moves a channel that the few samples hardly use as fast as any other, which cost
 * SqueezeNet 1.3 dB on new photos. So each number's second moment is mostly the mean of all. */
static const float SHARED_SQUARES = 0.75F;
static const float NEGLIGIBLE = 1e-12F;
/* Keeps the averages of vanished gradients from decaying into slow subnormal numbers. */
static const float TRICKLE = 1e-17F;

qt_momentum qt_momentum_create(qt_arena *arena, int64_t count) {
    return (qt_momentum){QT_NEW_ARRAY(arena, float, (size_t)count),
                         QT_NEW_ARRAY(arena, float, (size_t)count)};
}

static double power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent; exponent /= 2, base *= base) {
        result *= exponent % 2 ? base : 1;
    }
    return result;
}

float qt_adam_correction(int64_t step) {
    return (float)(sqrt(1 - power(SQUARE_DECAY, step + 1)) / (1 - power(MEAN_DECAY, step + 1)));
}

void qt_adam(qt_momentum momentum, int64_t first, int64_t count, float rate,
             const float *restrict gradients, float *restrict values) {
    float *restrict means = momentum.means + first;
    float *restrict squares = momentum.squares + first;
    for (int64_t index = 0; index < count; index++) {
        float gradient = gradients[index] + TRICKLE;
        means[index] = MEAN_DECAY * means[index] + (1 - MEAN_DECAY) * gradient;
        squares[index] = SQUARE_DECAY * squares[index] + (1 - SQUARE_DECAY) * gradient * gradient;
    }
    float shared = SHARED_SQUARES * (float)(qt_row_sum(squares, count) / (double)count);
    for (int64_t index = 0; index < count; index++) {
        float square = (1 - SHARED_SQUARES) * squares[index] + shared;
        values[index] -= rate * means[index] / (sqrtf(square) + NEGLIGIBLE);
    }
}

void qt_fake_quantize_levels(qt_uniform_levels levels, const float *x, float *y, int64_t count) {
    qt_scaling scaling = {&levels.scale};
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t length = QT_MIN(CHUNK, count - first);
        qt_kernels()->quantize(x + first, length, scaling, levels.lowest, levels.highest,
                               y + first);
        qt_kernels()->dequantize(y + first, length, scaling, y + first);
    }
}

/* Of the gradients where sign x > bound, in one chunk. */
static double sum_beyond(const float *x, float sign, float bound, const float *gradients,
                         int64_t count) {
    float terms[CHUNK];
    for (int64_t index = 0; index < count; index++) {
        float gradient = gradients[index];
        terms[index] = sign * x[index] > bound ? gradient : 0;
    }
    return qt_row_sum(terms, count);
}

void qt_fake_quantize_backward(qt_uniform_levels levels, const float *x, const float *y,
                               const float *from, float *into, int64_t count,
                               qt_level_gradients *sums) {
    float low = (levels.lowest - 0.5F) * levels.scale;
    float high = (levels.highest + 0.5F) * levels.scale;
    for (int64_t first = 0; first < count; first += CHUNK) {
        float terms[CHUNK];
        float passed[CHUNK];
        int64_t length = QT_MIN(CHUNK, count - first);
        const float *gradients = from + first;
        float least = INFINITY;
        float most = -INFINITY;
        int64_t infinite = 0;
        qt_finite_range(x + first, length, -INFINITY, &least, &most, &infinite);
        qt_kernels()->combine(QT_SUBTRACT, y + first, 1, x + first, 1, terms, length);
        if (least < low || most > high || infinite) { /* which few chunks are */
            for (int64_t index = 0; index < length; index++) {
                float value = x[first + index];
                bool is_inside = value == QT_CLAMP(value, low, high);
                float gradient = gradients[index];
                float term = terms[index];
                passed[index] = is_inside ? gradient : 0;
                terms[index] = is_inside ? term : 0;
            }
            sums->below += least < low ? sum_beyond(x + first, -1, -low, gradients, length) : 0;
            sums->above += most > high ? sum_beyond(x + first, 1, high, gradients, length) : 0;
            gradients = passed;
        }
        sums->rounding += qt_row_dot(terms, gradients, length);
        if (into) {
            qt_kernels()->combine(QT_ADD, into + first, 1, gradients, 1, into + first, length);
        }
    }
}
