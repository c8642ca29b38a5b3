/* Finds what each output is for, from the graph and from the float model's results. */
#ifndef QT_FIDELITY_RECOGNIZE_RECOGNIZE_H
#define QT_FIDELITY_RECOGNIZE_RECOGNIZE_H

#include "core/fidelity/task.h"
#include "core/qconfig/qconfig.h"

/* Batches with the float model's outputs; at least one. */
typedef struct {
    const qt_graph *graph;
    const qt_batch *batches;
    size_t count;
} qt_examples;

/* Fails if the qconfig's `outputs` names one that the model lacks. It needs no data. */
qt_status qt_check_output_rules(const qt_model *model, const qt_qconfig *qconfig, qt_error *error);

/* The qconfig's rules come first, and one that its output cannot follow is an error. The task keeps
 * nothing of the examples but their graph. */
qt_status qt_recognize_task(qt_arena *arena, const qt_examples *examples, const qt_qconfig *qconfig,
                            const qt_task_spec **result, qt_error *error);

/* For logits that are known to score the next token, as the only output. */
qt_output_spec qt_generator_spec(const qt_value *logits, const qt_qconfig *qconfig);

#endif
