#include "core/sim/evaluate.h"

#include "core/base/checked.h"

#include "core/calib/choose.h"
#include "core/data/padding.h"
#include "core/interp/program.h"
#include "core/lower/lower.h"

#include "core/base/clock.h"
#include "core/base/progress.h"
#include "core/fidelity/recognize/recognize.h"
#include "core/fidelity/state.h"
#include <math.h>

/* Chance alone moves a few validation batches by about this much. */
static const double VALIDATION_SLACK_DB = 0.3;
/* A gain is settled once it is beyond so many standard errors, or those are under so many dB. */
static const double DECISIVE_ERRORS = 2;
static const double DECISIVE_DB = 1;

/* Labels that all agree have no noise, which is no gain without end. */
static const double LEAST_NOISE = 1e-8;

enum {
    SCREENING_BATCHES = 8
};

/* What the last evaluation and the report take, in evaluations. */
static const double FINISHING_EVALUATIONS = 3;

static qt_status run_float_model(qt_arena *arena, qt_evaluator *evaluator, bool is_noiseless,
                                 qt_error *error) {
    QT_SCRATCH(scratch);
    qt_run_request request = {.model = evaluator->model,
                              .batches = evaluator->split.batches,
                              .batch_count = evaluator->split.count,
                              .is_noiseless = is_noiseless,
                              .share = 1};
    QT_TRY(qt_program_create(&scratch, evaluator->model, &request.program, error));
    return qt_run_for_outputs(arena, request, &evaluator->split.batches, error);
}

qt_status qt_evaluator_create(const qt_plan *plan, const qt_stats *stats, qt_evaluator **created,
                              qt_error *error) {
    qt_arena *arena = plan->arena;
    const qt_graph *graph = plan->model->graph;
    qt_evaluator *evaluator = *created = QT_NEW(arena, qt_evaluator);
    *evaluator = (qt_evaluator){.model = plan->model,
                                .split = qt_split_create(arena, stats),
                                .output_count = graph->outputs.count};
    QT_ASSERT(evaluator->split.count > 0);
    if (!evaluator->split.batches->outputs) {
        QT_TRY(run_float_model(arena, evaluator, false, error));
    }
    qt_examples examples = {graph, evaluator->split.batches, evaluator->split.count};
    QT_TRY(qt_recognize_task(arena, &examples, plan->qconfig, &evaluator->task, error));
    return evaluator->task->is_noiseless ? run_float_model(arena, evaluator, true, error) : QT_OK;
}

static size_t first_evaluated(const qt_evaluation *evaluation) {
    return evaluation->evaluator->split.count - evaluation->count;
}

static qt_output_error *errors_of(const qt_evaluation *evaluation, size_t batch) {
    return &evaluation->output_errors[batch * evaluation->evaluator->output_count];
}

static void score_batch(const qt_evaluation *evaluation, size_t index, const qt_tensor *outputs) {
    const qt_task_spec *task = evaluation->evaluator->task;
    const qt_batch *batch = &evaluation->evaluator->split.batches[index];
    QT_SCRATCH(scratch);
    qt_score *scores = QT_NEW_ARRAY(&scratch, qt_score, task->count);
    qt_results results = {task->graph, batch, qt_padding_of(&scratch, task->graph, batch),
                          batch->outputs, outputs};
    qt_score_batch(task, &results, scores);
    for (size_t output = 0; output < task->count; output++) {
        errors_of(evaluation, index)[output].score = scores[output];
        qt_tensor_evict(&batch->outputs[output]);
    }
}

static qt_status compare_batch(void *context, const qt_batch_run *run, const qt_tensor *outputs,
                               qt_error *error) {
    (void)error;
    const qt_evaluation *evaluation = context;
    const qt_task_spec *task = evaluation->evaluator->task;
    size_t index = first_evaluated(evaluation) + run->index;
    for (size_t output = 0; output < task->count; output++) {
        QT_SCRATCH(scratch);
        qt_output_error *errors = &errors_of(evaluation, index)[output];
        const qt_tensor *expected =
            qt_real_part(&scratch, &run->padding, &run->batch->outputs[output]);
        const qt_tensor *actual = qt_real_part(&scratch, &run->padding, &outputs[output]);
        qt_error_stats_add(&errors->difference, expected, actual);
        errors->top1 =
            qt_agreement_of(qt_decisions_of(&scratch, task->outputs[output].value, expected),
                            qt_decisions_of(&scratch, task->outputs[output].value, actual));
    }
    if (!task->has_state) {
        score_batch(evaluation, index, outputs);
    }
    return QT_OK;
}

static qt_status score_on_own_state(const qt_evaluation *evaluation, const qt_program *program,
                                    qt_error *error) {
    const qt_evaluator *evaluator = evaluation->evaluator;
    QT_SCRATCH(arena);
    qt_own_state *state = qt_own_state_create(&arena, evaluator->task);
    qt_tap tap = {.is_noiseless = evaluator->task->is_noiseless};
    for (size_t index = 0; index < evaluator->split.count; index++) {
        QT_SCRATCH(scratch);
        const qt_batch *batch = &evaluator->split.batches[index];
        qt_tensor *outputs = qt_arena_tensors(&scratch, evaluator->output_count);
        QT_TRY(qt_program_run(program, qt_own_state_inputs(&scratch, state, batch), outputs, &tap,
                              error));
        qt_own_state_advance(state, batch->outputs, outputs);
        score_batch(evaluation, index, outputs);
    }
    return QT_OK;
}

size_t qt_screening_count(const qt_evaluator *evaluator) {
    qt_split split = evaluator->split;
    return split.count < (size_t)2 * SCREENING_BATCHES
               ? split.count
               : QT_MAX(SCREENING_BATCHES, split.count - split.train_count);
}

qt_status qt_evaluate_lowered(qt_arena *arena, const qt_model *lowered, size_t count,
                              qt_run_cache *cache, qt_evaluation *evaluation, qt_error *error) {
    const qt_evaluator *evaluator = evaluation->evaluator;
    if (count <= evaluation->count) {
        return QT_OK;
    }
    count =
        evaluator->task->has_state ? evaluator->split.count : count; /* errors build up over all */
    if (!evaluation->output_errors) {
        evaluation->output_errors =
            QT_NEW_ARRAY(arena, qt_output_error, evaluator->split.count * evaluator->output_count);
    }
    size_t added = count - evaluation->count;
    evaluation->count = count;
    double began = qt_seconds();
    QT_SCRATCH(scratch);
    qt_run_request request = {.model = lowered,
                              .batches = evaluator->split.batches + first_evaluated(evaluation),
                              .batch_count = added,
                              .finish = compare_batch,
                              .context = evaluation,
                              .is_noiseless = evaluator->task->is_noiseless,
                              .share = 1};
    QT_TRY(qt_program_create_fused(&scratch, lowered, (qt_values){0}, &request.program, error));
    QT_TRY(cache ? qt_run_with_cache(cache, request, error) : qt_run_batches(&request, error));
    QT_TRY(evaluator->task->has_state ? score_on_own_state(evaluation, request.program, error)
                                      : QT_OK);
    double seconds = (qt_seconds() - began) * (double)evaluator->split.count / (double)added;
    qt_reserve_time(FINISHING_EVALUATIONS * seconds);
    return QT_OK;
}

qt_status qt_evaluate_plan(qt_arena *arena, qt_plan *plan, size_t count, qt_evaluation *evaluation,
                           qt_error *error) {
    if (count <= evaluation->count) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    qt_model *lowered = NULL;
    QT_TRY(qt_choose_biases(plan, error));
    QT_TRY(qt_lower(&scratch, plan, false, &lowered, error));
    return qt_evaluate_lowered(arena, lowered, count, NULL, evaluation, error);
}

qt_batch *qt_noisiest_batches(qt_arena *arena, const qt_evaluation *evaluation, size_t count) {
    qt_split split = evaluation->evaluator->split;
    double *noises = QT_NEW_ARRAY(arena, double, split.count);
    const qt_task_spec *task = evaluation->evaluator->task;
    for (size_t output = 0; output < task->count; output++) {
        double signal = qt_evaluation_pooled(evaluation, output, 0, split.count).score.signal;
        for (size_t batch = 0; signal > 0 && batch < split.count; batch++) {
            qt_score own = errors_of(evaluation, batch)[output].score;
            own.signal = signal;
            noises[batch] += qt_score_noise(&task->outputs[output], &own);
        }
    }
    qt_batch *batches = QT_NEW_ARRAY(arena, qt_batch, count);
    for (size_t rank = 0; rank < count; rank++) {
        size_t noisiest = 0;
        for (size_t batch = 0; batch < split.count; batch++) {
            noisiest = noises[batch] > noises[noisiest] ? batch : noisiest;
        }
        batches[rank] = split.batches[noisiest];
        noises[noisiest] = -1;
    }
    return batches;
}

qt_output_error qt_evaluation_pooled(const qt_evaluation *evaluation, size_t output, size_t first,
                                     size_t end) {
    qt_output_error pooled = {0};
    for (size_t batch = first; batch < end; batch++) {
        const qt_output_error *own = &errors_of(evaluation, batch)[output];
        qt_error_stats_merge(&pooled.difference, &own->difference);
        pooled.top1.decisions += own->top1.decisions;
        pooled.top1.agreed += own->top1.agreed;
        qt_score_add(&pooled.score, &own->score, 1);
    }
    return pooled;
}

qt_estimate qt_evaluation_estimate(const qt_evaluation *evaluation, size_t output, size_t first) {
    QT_SCRATCH(scratch);
    size_t count = evaluation->evaluator->split.count - first;
    qt_score *scores = QT_NEW_ARRAY(&scratch, qt_score, count);
    for (size_t batch = 0; batch < count; batch++) {
        scores[batch] = errors_of(evaluation, first + batch)[output].score;
    }
    return qt_estimate_fidelity(&evaluation->evaluator->task->outputs[output], scores, count);
}

qt_effect_figures qt_evaluation_summary(const qt_evaluation *evaluation) {
    qt_split split = evaluation->evaluator->split;
    const qt_task_spec *task = evaluation->evaluator->task;
    qt_effect_figures worst = {NAN, NAN, NAN};
    for (const qt_output_spec *output = task->outputs; output < task->outputs + task->count;
         output++) {
        qt_output_error pooled = qt_evaluation_pooled(evaluation, output->index,
                                                      qt_split_first_validated(split), split.count);
        worst.sqnr_db = fmin(worst.sqnr_db, qt_sqnr_db(&pooled.difference));
        if (qt_is_judged(output)) {
            worst.fidelity = fmin(worst.fidelity, qt_score_fidelity(&pooled.score));
            worst.task_db = fmin(worst.task_db, qt_decibels(qt_score_noise(output, &pooled.score)));
        }
    }
    return worst;
}

/* In dB, so that one batch near a decision does not speak for all. */
static double gain_in(const qt_evaluation *after, const qt_evaluation *before, size_t batch) {
    const qt_task_spec *task = after->evaluator->task;
    double noises[2] = {0, 0};
    for (size_t index = 0; index < task->count; index++) {
        const qt_output_spec *output = &task->outputs[index];
        if (qt_is_judged(output)) {
            noises[0] += fmax(qt_score_noise(output, &errors_of(after, batch)[index].score), 0);
            noises[1] += fmax(qt_score_noise(output, &errors_of(before, batch)[index].score), 0);
        }
    }
    return qt_decibels(noises[0] + LEAST_NOISE) - qt_decibels(noises[1] + LEAST_NOISE);
}

static double mean_gain(const qt_evaluation *after, const qt_evaluation *before, size_t first) {
    size_t end = after->evaluator->split.count;
    double gain = 0;
    for (size_t batch = first; batch < end; batch++) {
        gain += gain_in(after, before, batch);
    }
    return gain / (double)(end - first);
}

bool qt_evaluation_is_decisive(const qt_evaluation *after, const qt_evaluation *before) {
    size_t first = QT_MAX(first_evaluated(after), first_evaluated(before));
    size_t end = after->evaluator->split.count;
    double gain = mean_gain(after, before, first);
    double squares = 0;
    for (size_t batch = first; batch < end; batch++) {
        double deviation = gain_in(after, before, batch) - gain;
        squares += deviation * deviation;
    }
    double count = (double)(end - first);
    double doubt = DECISIVE_ERRORS * sqrt(squares / (count * (count - 1)));
    return !first || doubt < fmax(fabs(gain), DECISIVE_DB);
}

bool qt_evaluation_improves(const qt_evaluation *after, const qt_evaluation *before) {
    size_t first = QT_MAX(first_evaluated(after), first_evaluated(before));
    return mean_gain(after, before, first) > 0 &&
           mean_gain(after, before, qt_split_first_validated(after->evaluator->split)) >
               -VALIDATION_SLACK_DB;
}

bool qt_evaluation_generalizes(const qt_evaluation *after, const qt_evaluation *before) {
    size_t first = qt_split_first_validated(after->evaluator->split);
    return mean_gain(after, before, first) > VALIDATION_SLACK_DB;
}

const char *qt_evaluation_unmeasured(const qt_evaluation *evaluation) {
    const qt_evaluator *evaluator = evaluation->evaluator;
    for (size_t output = 0; output < evaluator->output_count; output++) {
        qt_error_stats pooled =
            qt_evaluation_pooled(evaluation, output, 0, evaluator->split.count).difference;
        if (pooled.shape_mismatches && isnan(qt_noise_ratio(&pooled))) {
            return evaluator->model->graph->outputs.items[output]->name;
        }
    }
    return NULL;
}
