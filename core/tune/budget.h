/* An evaluation held against the accuracy that `tune` asks for. */
#ifndef QT_TUNE_BUDGET_H
#define QT_TUNE_BUDGET_H

#include "core/sim/evaluate.h"

/* Each is the worst of any output, on the validation batches or on all; NAN if no output has it. */
qt_figures qt_evaluation_figures(const qt_evaluation *evaluation);

/* The default budget used to hold 20 dB, and gates used to be judged on all retained samples. So it
 * takes in those of the `gates` that either of these would let pass. */
qt_budget qt_budget_with_gates(qt_budget budget, const qt_budget *gates,
                               const qt_evaluation *evaluation);

/* Whether what the budget most lacks is one of the figures that pool an output's elements. */
bool qt_budget_lacks_pooled(const qt_budget *budget, const qt_task_spec *task,
                            const qt_figures *figures);

/* The standard deviation between batches of the worst output's noise, pooled or in its fidelity, in
 * dB; NAN if there are too few to tell. */
double qt_evaluation_deviation(const qt_evaluation *evaluation, bool is_pooled);

/* About how many times too much noise there is: 1 or less where the accuracy suffices. For a budget
 * of size alone, the noise itself. A figure that was not measured counts for nothing. */
double qt_excess_noise(const qt_budget *budget, const qt_task_spec *task,
                       const qt_figures *figures);

/* "" if the budget holds; else each bound that does not, as "17.2 dB is below min_sqnr 20".
 * `unmeasured` is as qt_evaluation_unmeasured gives it. */
const char *qt_budget_shortfall(qt_arena *arena, const qt_budget *budget, const qt_figures *figures,
                                const char *unmeasured);

#endif
