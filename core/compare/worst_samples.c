/* The last stage: both models' results on the held batches that have the least fidelity. */
#include "core/compare/state.h"

#include "core/base/checked.h"

#include <math.h>

static int worst_first(const void *a, const void *b) {
    const qt_worst_sample *first = a;
    const qt_worst_sample *second = b;
    return first->excess != second->excess ? QT_COMPARE(second->excess, first->excess)
                                           : QT_COMPARE(first->batch.hash, second->batch.hash);
}

static const qt_tensor *kept(qt_arena *keeper, const qt_tensor *tensors, size_t count) {
    qt_tensor *copies = qt_arena_tensors(keeper, count);
    for (size_t index = 0; index < count; index++) {
        copies[index] = qt_tensor_share(&tensors[index]);
        qt_tensor_hold(&copies[index]);
    }
    return copies;
}

static qt_status add_sample(qt_arena *keeper, const qt_session *session, const qt_held_batch *held,
                            qt_error *error) {
    QT_SCRATCH(scratch);
    qt_measurement *measurement = session->measurement;
    const qt_task_spec *task = measurement->task;
    size_t input_count = qt_program_inputs(session->reference).count;
    qt_worst_sample sample = {.batch = {held->inputs, input_count, .hash = held->hash}};
    qt_tap tap = {.is_noiseless = task->is_noiseless};
    qt_tensor *expected = qt_arena_tensors(&scratch, task->count);
    const qt_tensor *actual = NULL;
    QT_TRY(qt_program_run(session->original ? session->original : session->reference, held->inputs,
                          expected, &tap, error));
    QT_TRY(qt_run_quantized(&scratch, session, held->inputs, &tap, &actual, error));
    qt_score *scores = QT_NEW_ARRAY(&scratch, qt_score, task->count);
    qt_results results = {task->graph, &sample.batch,
                          qt_padding_of(&scratch, task->graph, &sample.batch), expected, actual};
    qt_score_batch(task, &results, scores);
    for (const qt_output_spec *output = task->outputs; output < task->outputs + task->count;
         output++) {
        double fidelity = qt_is_judged(output) ? qt_score_fidelity(&scores[output->index]) : NAN;
        if (fidelity < 1 &&
            qt_fidelity_excess(output, fidelity, output->bounds.good) > sample.excess) {
            sample.output = output;
            sample.fidelity = fidelity;
            sample.excess = qt_fidelity_excess(output, fidelity, output->bounds.good);
        }
    }
    if (sample.output) {
        sample.batch.inputs = kept(keeper, held->inputs, input_count);
        sample.batch.origin = qt_copy_text(keeper, held->origin);
        sample.expected = kept(keeper, expected, task->count);
        sample.actual = kept(keeper, actual, task->count);
        QT_PUSH(keeper, measurement->worst_samples, sample);
    }
    return QT_OK;
}

qt_status qt_find_worst_samples(qt_arena *keeper, const qt_session *session, qt_error *error) {
    for (size_t index = 0; index < session->worst_count; index++) {
        QT_TRY(add_sample(keeper, session, &session->worst[index], error));
    }
    QT_SORT(session->measurement->worst_samples, worst_first);
    return QT_OK;
}
