/* What is left of a source's noise once the layers that use it are raised. */
#ifndef QT_TUNE_NOISE_PREDICTION_H
#define QT_TUNE_NOISE_PREDICTION_H

#include "core/sim/quantizers.h"
#include "core/tune/precision_levels.h"

/* All that a source's noise depends on, so that changing one of many users is cheap. */
typedef struct {
    int at_precision[QT_PRECISION_COUNT]; /* how many users */
    int dynamic_readers;
    int other_observers;
} qt_user_counts;

qt_user_counts qt_user_counts_of(const qt_noise_source *source, const qt_precision_space *space,
                                 const qt_precision *precisions);
/* Adds a user at this precision, or with a `count` of -1, takes it out. */
void qt_user_counts_add(qt_user_counts *counts, const qt_noise_source *source,
                        const qt_precision_space *space, qt_noise_user user, qt_precision precision,
                        int count);
double qt_user_counts_noise(const qt_user_counts *counts, const qt_noise_source *source,
                            const qt_precision_space *space);

/* What a precision multiplies the noise of a weight by. */
double qt_weight_noise_factor(const qt_noise_source *source, const qt_precision_space *space,
                              qt_precision precision);

/* The noise that is left of a source once the layers have these precisions. */
double qt_source_noise(const qt_noise_source *source, const qt_precision_space *space,
                       const qt_precision *precisions);

#endif
