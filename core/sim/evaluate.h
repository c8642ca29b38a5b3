/* Measures a plan by lowering it and running the graph that would ship on the retained samples. */
#ifndef QT_SIM_EVALUATE_H
#define QT_SIM_EVALUATE_H

#include "core/fidelity/score.h"
#include "core/metrics/error_stats.h"
#include "core/metrics/top1.h"
#include "core/sim/run/cache.h"
#include "core/sim/split.h"

typedef struct {
    const qt_model *model; /* the user's, never a rescaled copy */
    qt_split split;        /* whose batches have the float model's outputs */
    const qt_task_spec *task;
    size_t output_count;
} qt_evaluator;

/* Runs the plan's float model, unless calibration has kept its outputs, and recognizes its task.
 * There must be retained samples. The plan's arena owns the evaluator. */
qt_status qt_evaluator_create(const qt_plan *plan, const qt_stats *stats, qt_evaluator **created,
                              qt_error *error);

typedef struct {
    qt_error_stats difference; /* on the float model's state, where `score` is on its own */
    qt_agreement top1;
    qt_score score;
} qt_output_error;

/* Starts with only its evaluator, and grows from the last batch towards the first, so that the
 * validation batches come first. */
typedef struct {
    const qt_evaluator *evaluator;
    size_t count;                   /* of the last batches, which have been evaluated */
    qt_output_error *output_errors; /* by batch and output */
} qt_evaluation;

/* How many batches are worth a look before the others: most changes are plain on those. */
size_t qt_screening_count(const qt_evaluator *evaluator);

/* Extends the evaluation to the last `count` batches. The plan has its scales and codes; this
 * rounds its biases. Its model is the evaluator's, or one that computes the same. The arena owns
 * the figures. */
qt_status qt_evaluate_plan(qt_arena *arena, qt_plan *plan, size_t count, qt_evaluation *evaluation,
                           qt_error *error);

/* The same for a lowered model. The cache may be NULL. */
qt_status qt_evaluate_lowered(qt_arena *arena, const qt_model *lowered, size_t count,
                              qt_run_cache *cache, qt_evaluation *evaluation, qt_error *error);

/* The `count` batches with the most error, the worst first, from a whole evaluation. */
qt_batch *qt_noisiest_batches(qt_arena *arena, const qt_evaluation *evaluation, size_t count);

/* One output, pooled over the batches from `first` up to, but without, `end`. */
qt_output_error qt_evaluation_pooled(const qt_evaluation *evaluation, size_t output, size_t first,
                                     size_t end);
qt_estimate qt_evaluation_estimate(const qt_evaluation *evaluation, size_t output, size_t first);
/* Of the worst output, on the validation batches if there are any. NAN if nothing was compared. */
qt_effect_figures qt_evaluation_summary(const qt_evaluation *evaluation);

/* Whether the batches that both have seen leave no doubt about the next answer that matters. */
bool qt_evaluation_is_decisive(const qt_evaluation *after, const qt_evaluation *before);
/* Whether a change is worth keeping, by the noise in those batches' fidelity. */
bool qt_evaluation_improves(const qt_evaluation *after, const qt_evaluation *before);
/* Whether the validation batches alone gain by more than chance. That is enough for work that takes
 * away some overfitting, which the training batches count against it. */
bool qt_evaluation_generalizes(const qt_evaluation *after, const qt_evaluation *before);

/* The name of an output that no batch could compare, because its shape is wrong; or NULL. */
const char *qt_evaluation_unmeasured(const qt_evaluation *evaluation);

#endif
