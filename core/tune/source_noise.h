/* The sensitivity table for the tuner: a row for each of a plan's sources of noise. */
#ifndef QT_TUNE_SOURCE_NOISE_H
#define QT_TUNE_SOURCE_NOISE_H

#include "core/sim/quantizers.h"
#include "core/sim/state.h"
#include "core/tune/precision_levels.h"

/* Sets the noise of each source of a plan that has been evaluated, and the precision space's
 * multiply-adds. Sources are told apart where that matters for taking the noise down by the factor
 * `excess`. `passes` bounds the work, in runs of the float model on the retained samples. The noise
 * is that in the fidelity, unless it `is_pooled`. */
qt_status qt_measure_sources(const qt_sim_state *sim, qt_precision_space *space,
                             const qt_noise_sources *sources, double excess, double passes,
                             bool is_pooled, qt_error *error);

#endif
