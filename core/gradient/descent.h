/* Adam (Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015), and the
 * straight-through gradient of fake quantization, on plain arrays. */
#ifndef QT_GRADIENT_DESCENT_H
#define QT_GRADIENT_DESCENT_H

#include "core/base/memory.h"

#include <stdint.h>

/* What Adam remembers of each number's gradients. */
typedef struct {
    float *means;
    float *squares;
} qt_momentum;

qt_momentum qt_momentum_create(qt_arena *arena, int64_t count);

/* What to multiply the rate by at a step, counted from 0, while the averages are still filling. */
float qt_adam_correction(int64_t step);

/* Moves `count` values by about `rate`, and less where the gradients are smaller than the others'.
 * Those should be far above 1e-12. Their momentum starts at `first`. */
void qt_adam(qt_momentum momentum, int64_t first, int64_t count, float rate, const float *gradients,
             float *values);

/* Evenly spaced levels, from `lowest` to `highest` steps of `scale`. */
typedef struct {
    float scale;
    float lowest;
    float highest;
} qt_uniform_levels;

void qt_fake_quantize_levels(qt_uniform_levels levels, const float *x, float *y, int64_t count);

/* Sums of a gradient g over the elements that a fake quantizer turned from x into y. */
typedef struct {
    double rounding; /* of g (y - x), where x was not clipped */
    double below;    /* of g, where it was */
    double above;
} qt_level_gradients;

/* Passes the gradient of `y` straight through to `into`, if given, except where `x` was clipped. */
void qt_fake_quantize_backward(qt_uniform_levels levels, const float *x, const float *y,
                               const float *from, float *into, int64_t count,
                               qt_level_gradients *sums);

#endif
