#include "core/compare/evidence.h"

#include "core/base/progress.h"
#include "core/calib/stats/data_checks.h"
#include "core/fidelity/kinds/metrics.h"
#include "core/fidelity/recognize/recognize.h"
#include "core/kernels/rows.h"

#include <stdlib.h>

enum {
    EXAMPLES = 16,
    /* A single row tells little of a variance, so more are taken where they are this small. */
    SMALL_EXAMPLES = 256,
    SMALL_BYTES = 64 << 10,
};

typedef struct {
    uint64_t hash;
    uint64_t ordinal;
    const char *origin;
    const double *sizes; /* by input */
} surveyed_batch;

typedef struct {
    const qt_data_survey *survey;
    qt_arena *arena;
    pthread_mutex_t lock;
    qt_reservoir reservoirs[2];
    QT_VEC(surveyed_batch) batches;
} survey_pass;

static double size_of(const qt_tensor *input) {
    if (!qt_is_quantizable(input->dtype) || qt_tensor_count(input) < 2) {
        return 0;
    }
    QT_SCRATCH(scratch);
    qt_range range = {0, 0};
    int64_t left_out = 0;
    qt_finite_range(qt_floats_of(&scratch, input), qt_tensor_count(input),
                    (float)-qt_smallest_mask(input->dtype), &range.min, &range.max, &left_out);
    return qt_range_reach(range);
}

static qt_status survey_batch(void *context, const qt_batch *batch, qt_tensor *outputs, int worker,
                              qt_error *error) {
    (void)worker;
    survey_pass *pass = context;
    QT_SCRATCH(scratch);
    double *sizes = QT_NEW_ARRAY(&scratch, double, batch->input_count);
    for (size_t index = 0; index < batch->input_count; index++) {
        sizes[index] = size_of(&batch->inputs[index]);
    }
    pthread_mutex_lock(&pass->lock);
    QT_PUSH(pass->arena, pass->batches,
            (surveyed_batch){batch->hash, batch->ordinal, qt_copy_text(pass->arena, batch->origin),
                             qt_arena_copy(pass->arena, sizes, batch->input_count, sizeof *sizes)});
    for (size_t index = 0; index < QT_LENGTH(pass->reservoirs); index++) {
        qt_reservoir_offer(&pass->reservoirs[index], 0, batch);
    }
    pthread_mutex_unlock(&pass->lock);
    bool feeds_back = pass->survey->qconfig->data.state.count;
    return feeds_back ? qt_program_run(pass->survey->program, batch->inputs, outputs, NULL, error)
                      : QT_OK;
}

static int by_ordinal(const void *a, const void *b) {
    return QT_COMPARE(((const surveyed_batch *)a)->ordinal, ((const surveyed_batch *)b)->ordinal);
}

static int by_hash(const void *a, const void *b) {
    return QT_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static bool is_outlier(const qt_evidence_log *log, const qt_batch *batch) {
    return log->outliers.count && bsearch(&batch->hash, log->outliers.items, log->outliers.count,
                                          sizeof(uint64_t), by_hash);
}

static void find_outliers(survey_pass *pass, qt_evidence_log *log) {
    size_t count = pass->batches.count;
    size_t inputs = qt_program_inputs(pass->survey->program).count;
    double *sizes = QT_NEW_ARRAY(pass->arena, double, inputs *count);
    QT_SORT(pass->batches, by_ordinal);
    for (size_t index = 0; index < inputs * count; index++) {
        sizes[index] = pass->batches.items[index % count].sizes[index / count];
    }
    const bool *marks = qt_find_outliers(pass->arena, sizes, inputs, count);
    qt_strings origins = {0};
    for (size_t batch = 0; batch < count; batch++) {
        if (marks[batch]) {
            QT_PUSH(log->arena, log->outliers, pass->batches.items[batch].hash);
            QT_PUSH(pass->arena, origins, pass->batches.items[batch].origin);
        }
    }
    QT_SORT(log->outliers, by_hash);
    qt_warn_of_outliers(&origins, "left out of the fidelity");
}

static qt_status recognize(qt_arena *arena, survey_pass *pass, const qt_evidence_log *log,
                           const qt_task_spec **task, qt_error *error) {
    qt_reservoir *reservoirs = pass->reservoirs;
    qt_reservoir_settle(&reservoirs[0]);
    qt_reservoir_settle(&reservoirs[1]);
    const qt_reservoir *larger = &reservoirs[reservoirs[1].count > reservoirs[0].count];
    QT_VEC(qt_batch) batches = {0};
    for (size_t index = 0; index < larger->count; index++) {
        if (!is_outlier(log, &larger->items[index]->batch)) {
            QT_PUSH(pass->arena, batches, larger->items[index]->batch);
        }
    }
    const qt_data_survey *survey = pass->survey;
    qt_examples examples = {survey->model->graph, NULL, batches.count};
    qt_run_request request = {survey->model, survey->program, batches.items, batches.count};
    QT_TRY(qt_run_for_outputs(pass->arena, request, &examples.batches, error));
    return qt_recognize_task(arena, &examples, survey->qconfig, task, error);
}

qt_status qt_survey_data(qt_arena *arena, const qt_data_survey *survey, qt_evidence_log *log,
                         const qt_task_spec **task, qt_error *error) {
    QT_STAGE("recognizing the outputs", 0.1);
    QT_SCRATCH(scratch);
    survey_pass pass = {survey,
                        &scratch,
                        PTHREAD_MUTEX_INITIALIZER,
                        {{EXAMPLES, UINT64_MAX}, {SMALL_EXAMPLES, SMALL_BYTES}}};
    qt_visitor visitor = {&pass, survey_batch,
                          .takes_turns = qt_program_runs_alone(survey->program)};
    qt_status status = qt_dataset_visit(survey->batches, &visitor, error);
    if (status == QT_OK) {
        find_outliers(&pass, log);
        status = recognize(arena, &pass, log, task, error);
    }
    qt_reservoir_release(&pass.reservoirs[0]);
    qt_reservoir_release(&pass.reservoirs[1]);
    return status;
}

bool qt_evidence_add(qt_evidence_log *log, const qt_batch *batch, unsigned failed_checks,
                     const qt_score *scores, size_t count) {
    if (is_outlier(log, batch)) {
        return false;
    }
    QT_PUSH(log->arena, log->batches,
            (qt_scored_batch){batch->hash, batch->ordinal, failed_checks,
                              qt_arena_copy(log->arena, scores, count, sizeof *scores)});
    return true;
}

bool qt_evidence_count(qt_evidence *evidence, unsigned failed_checks) {
    evidence->usable += !failed_checks;
    evidence->constant += failed_checks == QT_BATCH_CONSTANT;
    evidence->not_finite += !!(failed_checks & QT_BATCH_NOT_FINITE);
    return !failed_checks;
}

static int by_content(const void *a, const void *b) {
    const qt_scored_batch *first = a;
    const qt_scored_batch *second = b;
    return first->hash != second->hash ? QT_COMPARE(first->hash, second->hash)
                                       : QT_COMPARE(first->ordinal, second->ordinal);
}

/* In order of content, so that the sums do not depend on the threads. If no batch is usable, the
 * figures are of those that are not. */
void qt_weigh_evidence(qt_evidence_log *log, qt_measurement *measurement) {
    const qt_task_spec *task = measurement->task;
    qt_evidence *evidence = &measurement->evidence;
    QT_VEC(const qt_score *) counted[2] = {0};
    QT_SORT(log->batches, by_content);
    *evidence = (qt_evidence){.outliers = log->outliers.count};
    for (size_t index = 0; index < log->batches.count; index++) {
        const qt_scored_batch *batch = &log->batches.items[index];
        if (!index || batch->hash != batch[-1].hash) {
            bool is_usable = qt_evidence_count(evidence, batch->failed_checks);
            QT_PUSH(log->arena, counted[is_usable], batch->scores);
        }
    }
    size_t count = counted[evidence->usable > 0].count;
    qt_score *scores = QT_NEW_ARRAY(log->arena, qt_score, count);
    for (size_t output = 0; output < task->count; output++) {
        for (size_t index = 0; index < count; index++) {
            scores[index] = counted[evidence->usable > 0].items[index][output];
        }
        measurement->outputs[output].estimate =
            qt_estimate_fidelity(&task->outputs[output], scores, count);
    }
}
