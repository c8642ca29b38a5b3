/* Filling a plan with numbers: ranges and scales from statistics, codes from weights. */
#ifndef QT_CALIB_CHOOSE_H
#define QT_CALIB_CHOOSE_H

#include "core/calib/stats/stats.h"

/* `stats` may be NULL if the plan needs no data. The plan is revised first where the statistics
 * show that a value cannot be quantized, so pointers into it do not last. */
qt_status qt_choose_activations(qt_plan *plan, const qt_stats *stats, qt_error *error);

/* Gives an activation this range, and the scale and zero point for it. */
void qt_set_range(const qt_plan *plan, qt_activation_quantizer *activation, qt_range range);

/* Scales and codes of the weights and biases, after the activations'. */
qt_status qt_choose_weights(qt_plan *plan, qt_error *error);
/* The same without the weights' codes, which lowering then makes one weight at a time. */
qt_status qt_choose_weight_scales(qt_plan *plan, qt_error *error);

/* The integer biases again, after an algorithm has changed a scale or a bias. A channel whose bias
 * no longer fits gets a larger scale and the nearest codes; a second call changes nothing. */
qt_status qt_choose_biases(qt_plan *plan, qt_error *error);

/* Runs the float model, so it is for the finished plan. Until then its caches stay in float. */
qt_status qt_choose_cache_scales(qt_plan *plan, const qt_stats *stats, qt_error *error);

/* Replaces the codes with the nearest ones for the scales as they stand. */
qt_status qt_round_weight(qt_weight *weight, qt_error *error);

#endif
