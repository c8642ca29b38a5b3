/* `choose_modes`, which the preset auto sets: the fastest mode for each layer that no rule names,
 * before any algorithm runs. The tuner then raises layers from there until the budget holds. */
#ifndef QT_TUNE_CHOOSE_MODES_H
#define QT_TUNE_CHOOSE_MODES_H

#include "core/calib/stats/stats.h"
#include "core/cost/estimate.h"

/* Replaces the plan with one whose qconfig has a rule for each choice, and the reasons. Without
 * data it chooses among the modes that need none. `stats` may be NULL even so; it gives the sizes.
 * A plan that does not ask for this stays. */
qt_status qt_choose_modes(qt_plan **plan, bool has_data, const qt_stats *stats, qt_error *error);

typedef struct {
    double time; /* by qt_relative_time */
    double bytes_saved;
} qt_choice_forecast;

/* What choosing would do to a static plan, before any tuning. `costs` is the plan's. */
qt_choice_forecast qt_forecast_choice(const qt_plan *plan, const qt_cost_model *costs);

#endif
