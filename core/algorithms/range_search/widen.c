/* New data goes beyond the ranges of a few batches, and no search on those batches can see what
 * that costs. But the rounding of most values hardly reaches the outputs, so they can afford a
 * wider range. With a value's noise A = step^2 importance, each range grows by the factor f for
 * which
 *
 *     A f^2 = A + share mean(A)
 *
 * so that all the rounding noise grows by that share at most. After n batches, one in n + 1 is
 * clipped, and the share falls likewise. The method is qtool's own, from no paper. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/finetune/probe.h"
#include "core/algorithms/peaks.h"
#include "core/calib/choose.h"
#include "core/calib/stats/ranges.h"

#include <math.h>

enum {
    PROBES = 8
};

/* The share, times n + 1. With 16 photos this gains SqueezeNet about 1 dB and moves FastestDet and
 * MobileNetV2 by under 0.4, on other photos than they are judged on. */
static const double NOISE_SPENT = 1.5;
static const double WIDEST_FACTOR = 2;

/* A model's inputs are bounded by what they are, such as pixels. */
static bool may_widen(const qt_activation_quantizer *activation) {
    return activation->scale_owner == activation && qt_keeps_peaks(activation) &&
           activation->value->producer && qt_is_integer(activation->spec.dtype);
}

/* `cheapness` is mean(A) / A. The observer's own headroom knows nothing of importance, so a costly
 * value keeps only that share of it. */
static void widen(const qt_plan *plan, qt_activation_quantizer *activation, double share,
                  double cheapness) {
    qt_range range = activation->range;
    qt_range used = qt_range_clamp(range, qt_range_with_zero(activation->seen));
    float kept = (float)fmin(cheapness, 1);
    float factor = (float)fmin(sqrt(1 + share * cheapness), WIDEST_FACTOR);
    range = (qt_range){factor * (used.min + kept * (range.min - used.min)),
                       factor * (used.max + kept * (range.max - used.max))};
    qt_set_range(plan, activation,
                 qt_range_clamp(range, qt_range_with_zero(activation->clamp_range)));
}

qt_status qt_widen_cheap_ranges(const qt_sim_state *sim, qt_error *error) {
    qt_plan *plan = sim->plan;
    if (!plan->activations.count || plan->qconfig->target.placement == QT_PLACE_EVERYWHERE) {
        return QT_OK;
    }
    QT_SCRATCH(arena);
    qt_probe_results probed;
    QT_TRY(qt_probe(&arena, sim, PROBES, &probed, error));
    double *noises = QT_NEW_ARRAY(&arena, double, plan->model->values.count); /* by scale owner */
    double total = 0;
    double owners = 0;
    for (size_t index = 0; index < plan->activations.count; index++) {
        const qt_activation_quantizer *activation = plan->activations.items[index];
        const qt_activation_quantizer *owner = activation->scale_owner;
        double noise =
            probed.importances[activation->value->id].total * owner->scale * owner->scale;
        noises[owner->value->id] += noise;
        total += noise;
        owners += owner == activation;
    }
    double share = NOISE_SPENT / (double)(qt_stats_batch_count(sim->stats) + 1);
    for (size_t index = 0; index < plan->activations.count; index++) {
        qt_activation_quantizer *activation = plan->activations.items[index];
        double noise = noises[activation->value->id];
        if (may_widen(activation) && noise > 0) {
            widen(plan, activation, share, total / owners / noise);
        }
    }
    qt_plan_share_scales(plan);
    return QT_OK;
}
