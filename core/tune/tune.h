/* Mixed precision: changing layers until the qconfig's `tune` holds. */
#ifndef QT_TUNE_TUNE_H
#define QT_TUNE_TUNE_H

#include "core/tune/trials.h"

/* Aims at ever closer guesses of the noise that the budget allows. `prices` are a
 * qt_noise_target's. */
qt_status qt_tune_by_prediction(qt_search *search, uint32_t skipped, const double *prices,
                                qt_error *error);

/* What the best trial changed, and why. The search's arena owns it. */
qt_tuning *qt_tuning_of(const qt_search *search);

/* What it did to layers: "raised", or for a budget of size, which may lower some, "changed". */
const char *qt_tuning_verb(const qt_tuning *tuning);

/* qt_apply_algorithms, and then a few trials if the budget does not hold. The plan may be replaced.
 * `gates` are as qt_budget_with_gates takes them. */
qt_status qt_fit_to_budget(qt_sim_state *sim, const qt_budget *gates, qt_sizer *size_of,
                           qt_error *error);

#endif
