/* When a group's turn comes in GPTQ, its weights have moved to targets T that make up for the
 * groups before it. With R the group's corner of the Cholesky factor, rounding them to Q adds
 *
 *     |R (Q - T)|^2
 *
 * to the layer's error, after all that the groups still open can do about it. So each of a few
 * ranges around T is rounded with error feedback, and each output takes the one that adds least. */
#include "core/algorithms/gptq/scale_search.h"

#include "core/base/checked.h"
#include "core/calib/observers/observer.h"
#include "core/kernels/rows.h"

#include <math.h>

/* Shares of the targets' range, for 4 bits. On distilgpt2's layers, six times as many candidates
 * gain 0.03 dB, and refitting the scales to the codes 0.1. */
static const float SHARES[] = {0.99F, 0.97F, 1.01F, 0.95F, 1.03F, 0.93F, 1.06F, 0.91F,
                               0.89F, 0.87F, 0.85F, 0.82F, 0.79F, 0.75F, 0.7F,  0.64F};
/* Factors on those. A signed scale's own range already clips one end. */
static const float FOR_2_BITS = 0.85F;
static const float FOR_SIGNED_SCALES = 1.05F;

typedef struct {
    const qt_weight *weight;
    qt_cholesky factor;
    const float *targets;
    int64_t width;
    float *rounded; /* by output, as are the rest */
    float *scales;
    float *zero_points;
    float *errors;
} scale_trial;

int64_t qt_searched_group(const qt_weight *weight) {
    qt_dtype dtype = weight->grid.dtype;
    bool is_free = qt_is_integer(dtype) && weight->spec.observer != QT_OBSERVER_FIXED;
    return is_free && qt_traits(dtype)->bits < 8 ? weight->encoding.block : 0;
}

/* `changes`, a row of Q - T, come as what would be best, and leave as what the codes allow. */
static void round_row(void *context, int64_t row, float *restrict changes) {
    const scale_trial *self = context;
    const float *restrict targets = self->targets + row * self->width;
    float *restrict rounded = self->rounded;
    float *restrict errors = self->errors;
    qt_scaling scaling = {self->scales, self->zero_points, true};
    qt_row_add(targets, 1, changes, self->width);
    qt_nearest_codes(&self->weight->encoding, scaling, changes, self->width, rounded);
    qt_kernels()->dequantize(rounded, self->width, scaling, rounded);
    float pivot = self->factor.data[row * (self->factor.size + 1)];
    for (int64_t output = 0; output < self->width; output++) {
        float error = (rounded[output] - changes[output]) * pivot;
        errors[output] += error * error;
        changes[output] = rounded[output] - targets[output];
    }
}

/* A share of the range, about its middle. */
static qt_scale narrowed(const qt_grid *grid, qt_range range, float share) {
    float cut = (range.max - range.min) * (1 - share) / 2;
    return qt_scale_for(grid, (qt_range){range.min + cut, range.max - cut});
}

void qt_search_scales(const qt_weight *weight, qt_cholesky factor, const float *targets,
                      int64_t width, float *scales, float *zero_points) {
    QT_SCRATCH(scratch);
    size_t count = (size_t)width;
    float *lows = QT_NEW_ARRAY(&scratch, float, count);
    float *highs = QT_NEW_ARRAY(&scratch, float, count);
    qt_finite_range_columns(targets, factor.size, width, -INFINITY, lows, highs);
    float *least = QT_NEW_ARRAY(&scratch, float, count);
    qt_row_fill(INFINITY, least, width);
    float *changes = qt_arena_buffer(&scratch, (size_t)factor.size * count, sizeof *changes);
    scale_trial trial = {.weight = weight,
                         .factor = factor,
                         .targets = targets,
                         .width = width,
                         .rounded = QT_NEW_ARRAY(&scratch, float, count),
                         .scales = QT_NEW_ARRAY(&scratch, float, count),
                         .zero_points = QT_NEW_ARRAY(&scratch, float, count),
                         .errors = QT_NEW_ARRAY(&scratch, float, count)};
    float narrowing = qt_traits(weight->grid.dtype)->bits < 4 ? FOR_2_BITS : 1;
    narrowing *= weight->grid.has_signed_scales ? FOR_SIGNED_SCALES : 1;
    for (size_t index = 0; index < QT_LENGTH(SHARES); index++) {
        for (size_t output = 0; output < count; output++) {
            qt_scale scale = narrowed(&weight->grid, (qt_range){lows[output], highs[output]},
                                      SHARES[index] * narrowing);
            trial.scales[output] = scale.scale;
            trial.zero_points[output] = (float)scale.zero_point;
        }
        qt_row_fill(0, trial.errors, width);
        qt_row_fill(0, changes, factor.size * width);
        qt_cholesky_solve(factor, changes, width, round_row, &trial);
        for (size_t output = 0; output < count; output++) {
            if (trial.errors[output] < least[output]) {
                least[output] = trial.errors[output];
                scales[output] = trial.scales[output];
                zero_points[output] = trial.zero_points[output];
            }
        }
    }
}
