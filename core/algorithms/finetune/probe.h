/* Measuring what each value's errors cost at the model's outputs. */
#ifndef QT_ALGORITHMS_FINETUNE_PROBE_H
#define QT_ALGORITHMS_FINETUNE_PROBE_H

#include "core/algorithms/finetune/importance.h"
#include "core/sim/state.h"

typedef struct {
    qt_importance *importances; /* by value id */
    double step_work;           /* of taking one batch through a training step of every block, in
                                   multiply-adds */
} qt_probe_results;

/* For the plan as it stands, from so many batches. Where gradients stop short of the outputs, what
 * counts is the error there. The arena owns the results. */
qt_status qt_probe(qt_arena *arena, const qt_sim_state *sim, size_t batches,
                   qt_probe_results *results, qt_error *error);

#endif
