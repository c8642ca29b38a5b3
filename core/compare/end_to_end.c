/* The first stage: both whole models on every batch. All that a batch adds to the measurement
 * merges exactly, so the threads may finish in any order. */
#include "core/base/checked.h"
#include "core/compare/state.h"
#include "core/data/padding.h"
#include "core/metrics/exact_sum.h"
#include "core/plan/regions.h"

#include "core/base/progress.h"
#include "core/calib/stats/data_checks.h"
#include "core/fidelity/state.h"
#include <float.h>
#include <math.h>
#include <pthread.h>

enum {
    /* The float layers' outputs wait for the quantized run. Past this many elements in all, or
     * this many trips of a loop, a sample stands in for them. */
    WAITING_ELEMENTS = 1 << 23,
    SMALLEST_SAMPLE = 1 << 13,
    MAX_TRIPS = 16,
};

/* Which matches a value of the reference matters to. */
typedef struct {
    qt_positions input_of;

    const qt_layer_match *output_of;

} value_roles;

typedef struct {
    qt_arena *keeper;
    qt_session *session;
    const qt_model_pair *pair;
    value_roles *roles;                 /* by id in the reference */
    const qt_layer_match **compared_at; /* by id in the quantized model */
    pthread_mutex_t lock;               /* for the sums, the measurement and the held batches */
    qt_error_accumulator *layer_errors;
    qt_error_accumulator *output_errors;
    qt_own_state *own_state; /* or NULL; with it, the batches take turns */
} comparison;

/* One layer during one batch. */
typedef struct {
    qt_shape *shapes; /* of its output on each trip */
    qt_tensor *samples;
    size_t kept;
    size_t compared;
    qt_error_stats cumulative_error;

} layer_run;

typedef struct {
    comparison *whole;
    qt_arena *scratch;
    qt_batch_padding padding;
    qt_profile profile;
    layer_run *layers;
    qt_output_figures *outputs;
    qt_score *scores;
    qt_accuracy accuracy;
    qt_predictions predictions;
} paired_run;

static bool shares_factor(int64_t a, int64_t b) {
    return b ? shares_factor(b, a % b) : a > 1;
}

/* The tensor itself if it is small enough, else evenly spaced elements of it. */
static qt_status take_sample(const qt_model_pair *pair, const qt_tensor *tensor, qt_tensor *sample,
                             qt_error *error) {
    int64_t count = qt_tensor_count(tensor);
    int64_t limit = QT_MAX(WAITING_ELEMENTS / (int64_t)pair->count, SMALLEST_SAMPLE);
    if (count <= limit || !qt_is_float(tensor->dtype)) {
        *sample = qt_tensor_share(tensor);
        return QT_OK;
    }
    int64_t stride = QT_MAX(qt_divide_up(count, limit), 2);
    while (shares_factor(count, stride)) { /* or it would miss whole channels */
        stride++;
    }
    QT_TRY(qt_tensor_create(sample, tensor->dtype, QT_SHAPE(count / stride), error));
    size_t size = qt_dtype_size(tensor->dtype);
    for (size_t index = 0; index < (size_t)(count / stride); index++) {
        memcpy((char *)sample->data + index * size,
               (const char *)tensor->data + index * (size_t)stride * size, size);
    }
    return QT_OK;
}

static qt_status sample_real_part(const paired_run *run, const qt_tensor *tensor, qt_tensor *sample,
                                  qt_error *error) {
    qt_tensor real = qt_without_padding(&run->padding, tensor);
    qt_status status = take_sample(run->whole->pair, &real, sample, error);
    qt_tensor_release(&real);
    return status;
}

static void see_input(paired_run *run, size_t layer, const qt_tensor *tensor) {
    comparison *whole = run->whole;
    QT_SCRATCH(scratch);
    qt_input_histogram histogram = qt_input_histogram_of(
        &scratch, &whole->pair->matches[layer], qt_real_part(&scratch, &run->padding, tensor));

    pthread_mutex_lock(&whole->lock);
    qt_input_histogram_merge(whole->keeper, &whole->session->measurement->layers[layer].input,
                             &histogram);
    pthread_mutex_unlock(&whole->lock);
}

static qt_status see_reference(void *context, const qt_value *value, qt_tensor *tensor,
                               qt_error *error) {
    paired_run *run = context;
    const qt_model_pair *pair = run->whole->pair;
    const value_roles *roles = &run->whole->roles[value->id];
    qt_profile_see(&run->profile, value, tensor);
    for (size_t index = 0; index < roles->input_of.count; index++) {
        see_input(run, roles->input_of.items[index], tensor);
    }
    layer_run *waiting = roles->output_of ? &run->layers[roles->output_of - pair->matches] : NULL;
    if (!waiting || waiting->kept == MAX_TRIPS) {
        return QT_OK;
    }
    if (!waiting->samples) {
        size_t trips = value->graph->owner ? MAX_TRIPS : 1;
        waiting->samples = qt_arena_tensors(run->scratch, trips);
        waiting->shapes = QT_NEW_ARRAY(run->scratch, qt_shape, trips);
    }
    waiting->shapes[waiting->kept] = tensor->shape;
    return sample_real_part(run, tensor, &waiting->samples[waiting->kept++], error);
}

static qt_status see_quantized(void *context, const qt_value *value, qt_tensor *tensor,
                               qt_error *error) {
    paired_run *run = context;
    const qt_layer_match *match = run->whole->compared_at[value->id];
    if (!match) {
        return QT_OK;
    }
    layer_run *waiting = &run->layers[match - run->whole->pair->matches];
    size_t trip = waiting->compared++;
    if (trip >= waiting->kept || !qt_shape_equal(&waiting->shapes[trip], &tensor->shape)) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    qt_tensor *actual = qt_arena_tensors(&scratch, 1);
    qt_tensor *sample = qt_arena_tensors(&scratch, 1);
    QT_TRY(qt_quantized_value_read(&match->output.quantized, tensor, actual, error));
    QT_TRY(sample_real_part(run, actual, sample, error));
    qt_error_stats_add_within(&waiting->cumulative_error, &waiting->samples[trip], sample,
                              qt_clamp_range(match->output.reference));
    qt_tensor_release(&waiting->samples[trip]);
    return QT_OK;
}

/* Labels go with the first output that scores classes. */
static qt_status compare_output(paired_run *run, const qt_batch *batch, size_t index,
                                const qt_tensor *expected, const qt_tensor *actual,
                                qt_error *error) {
    const qt_session *session = run->whole->session;
    const qt_value *output = qt_program_outputs(session->reference).items[index];
    qt_output_figures *figures = &run->outputs[index];
    const qt_language_model *language = session->request->language;
    if (language && index == language->logits) {
        QT_TRY(qt_predictions_add(&run->predictions, language, batch, expected, actual, error));
    }
    if (!session->request->labels) { /* which count every row */
        expected = qt_real_part(run->scratch, &run->padding, expected);
        actual = qt_real_part(run->scratch, &run->padding, actual);
    }
    qt_error_stats_add(&figures->error_stats, expected, actual);
    qt_decisions wanted = qt_decisions_of(run->scratch, output, expected);
    qt_decisions found = qt_decisions_of(run->scratch, output, actual);
    figures->top1 = qt_agreement_of(wanted, found);
    if (!session->request->labels || !wanted.count || run->accuracy.samples) {
        return QT_OK;
    }
    return qt_labels_score(session->request->labels, batch, &wanted, &found, &run->accuracy, error);
}

static qt_status run_both(paired_run *run, const qt_batch *batch, qt_tensor *expected,
                          qt_error *error) {
    const qt_session *session = run->whole->session;
    const qt_task_spec *task = session->measurement->task;
    qt_tap plain = {.is_noiseless = task->is_noiseless};
    qt_tap tap = {see_reference, run, .is_noiseless = task->is_noiseless};
    QT_TRY(qt_program_run(session->reference, batch->inputs, expected, &tap, error));
    if (session->original) {
        for (size_t index = 0; index < session->output_count; index++) {
            qt_tensor_release(&expected[index]);
        }
        QT_TRY(qt_program_run(session->original, batch->inputs, expected, &plain, error));
    }
    const qt_tensor *actual = NULL;
    tap.see = see_quantized;
    QT_TRY(qt_run_quantized(run->scratch, session, batch->inputs, &tap, &actual, error));
    for (size_t index = 0; index < session->output_count; index++) {
        QT_TRY(compare_output(run, batch, index, &expected[index], &actual[index], error));
    }
    qt_own_state *state = run->whole->own_state;
    if (state) {
        QT_TRY(qt_run_quantized(run->scratch, session,
                                qt_own_state_inputs(run->scratch, state, batch), &plain, &actual,
                                error));
        qt_own_state_advance(state, expected, actual);
    }
    qt_score_batch(task, &(qt_results){task->graph, batch, run->padding, expected, actual},
                   run->scores);
    return QT_OK;
}

/* The logarithm of the noise itself, not of its ratio to the signal, since that is what adds up.
 * Logarithms also give outputs of different scales an equal say. */
static double loss_of(const qt_task_spec *task, const paired_run *run, bool prefers_pooled) {
    double loss = 0;
    size_t count = 0;
    for (size_t index = 0; index < task->count; index++) {
        const qt_error_stats *stats = &run->outputs[index].error_stats;
        double noise = !(prefers_pooled && qt_sqnr_applies(&task->outputs[index]))
                           ? fmax(run->scores[index].noise, 0)
                       : stats->non_finite || stats->shape_mismatches ? FLT_MAX
                                                                      : stats->noise;
        loss += qt_is_judged(&task->outputs[index]) ? log(noise + FLT_MIN) : 0;
        count += qt_is_judged(&task->outputs[index]);
    }
    return loss / (double)QT_MAX(count, 1);
}

static bool goes_before(const qt_held_batch *a, const qt_held_batch *b) {
    return a->priority != b->priority ? a->priority > b->priority : a->hash < b->hash;
}

/* Puts the batch in its place in a list of at most `limit`, if it has one. */
static void hold(qt_arena *arena, qt_held_batch *list, size_t *count, size_t limit,
                 const qt_batch *batch, qt_held_batch held) {
    size_t place = 0;
    while (place < *count && goes_before(&list[place], &held)) {
        place++;
    }
    if (place == limit) {
        return;
    }
    if (*count < limit) {
        list[(*count)++].inputs = qt_arena_tensors(arena, batch->input_count);
    }
    held.inputs = list[*count - 1].inputs;
    held.origin = qt_copy_text(arena, batch->origin);
    memmove(&list[place + 1], &list[place], (*count - 1 - place) * sizeof *list);
    for (size_t index = 0; index < batch->input_count; index++) {
        qt_tensor_replace(&held.inputs[index], qt_tensor_share(&batch->inputs[index]));
    }
    list[place] = held;
}

/* Of the few batches that are traced, the worst explains more than one drawn by chance would. The
 * layers' own SQNRs come from them too, so they are drawn by the pooled error where it applies. */
static void hold_if_drawn(qt_session *session, const qt_batch *batch, const paired_run *run) {
    double loss = loss_of(session->measurement->task, run, true);
    double draw = session->request->is_thorough ? ((double)batch->hash + 1) * 0x1p-64 : 1;
    hold(session->arena, session->held, &session->held_count, QT_MAX_HELD_BATCHES, batch,
         (qt_held_batch){.loss = loss, .priority = loss - log(draw), .hash = batch->hash});
    if (session->request->wants_worst_samples) {
        hold(session->arena, session->worst, &session->worst_count, QT_WORST_SAMPLES, batch,
             (qt_held_batch){.priority = loss_of(session->measurement->task, run, false),
                             .hash = batch->hash});
    }
}

static void add_batch(comparison *whole, const paired_run *run) {
    qt_measurement *sum = whole->session->measurement;
    sum->batches++;
    qt_profile_merge(&whole->session->profile, &run->profile);
    for (size_t index = 0; index < whole->pair->count; index++) {
        qt_error_accumulator_add(&whole->layer_errors[index], &run->layers[index].cumulative_error);
    }
    for (size_t index = 0; index < whole->session->output_count; index++) {
        qt_error_accumulator_add(&whole->output_errors[index], &run->outputs[index].error_stats);
        sum->outputs[index].top1.decisions += run->outputs[index].top1.decisions;
        sum->outputs[index].top1.agreed += run->outputs[index].top1.agreed;
    }
    qt_accuracy_merge(&sum->accuracy, &run->accuracy);
    qt_predictions_merge(&sum->predictions, &run->predictions);
}

static qt_status visit(void *context, const qt_batch *batch, qt_tensor *outputs, int worker,
                       qt_error *error) {
    (void)worker;
    comparison *whole = context;
    QT_SCRATCH(scratch);
    paired_run run = {.whole = whole, .scratch = &scratch};
    run.padding = qt_padding_of(&scratch, whole->pair->reference->graph, batch);
    run.profile = qt_profile_like(&scratch, &whole->session->profile);
    run.profile.batches = 1;
    run.layers = QT_NEW_ARRAY(&scratch, layer_run, whole->pair->count);
    run.outputs = QT_NEW_ARRAY(&scratch, qt_output_figures, whole->session->output_count);
    run.scores = QT_NEW_ARRAY(&scratch, qt_score, whole->session->output_count);
    QT_TRY(run_both(&run, batch, outputs, error));
    unsigned failed_checks = qt_check_batch(batch);
    const qt_task_spec *task = whole->session->measurement->task;
    pthread_mutex_lock(&whole->lock);
    add_batch(whole, &run);
    if (qt_evidence_add(&whole->session->log, batch, failed_checks, run.scores, task->count)) {
        hold_if_drawn(whole->session, batch, &run);
    }
    pthread_mutex_unlock(&whole->lock);
    return QT_OK;
}

static void count_work(const qt_session *session) {
    qt_measurement *sum = session->measurement;
    const qt_model_pair *pair = sum->pair;
    const qt_profile *profile = &session->profile;
    for (size_t index = 0; index < pair->count; index++) {
        qt_node_cost cost = profile->nodes[pair->matches[index].layer->node->id];
        sum->layers[index].multiply_adds = cost.multiply_adds;
        sum->layers[index].results = cost.elements;
        sum->layers[index].runs = cost.runs;
    }
    for (size_t id = 0; id < pair->reference->node_count; id++) {
        uint64_t done = profile->layers[id] ? 0 : profile->nodes[id].multiply_adds;
        sum->other_multiply_adds += done;
        sum->other_integer_multiply_adds +=
            pair->plan && pair->plan->steps[id].is_integer ? done : 0;
    }
}

qt_status qt_compare_batches(qt_arena *keeper, qt_session *session, qt_error *error) {
    QT_STAGE("measuring", 0.85);
    const qt_model_pair *pair = session->measurement->pair;
    comparison whole = {
        .keeper = keeper,
        .session = session,
        .pair = pair,
        .roles = QT_NEW_ARRAY(session->arena, value_roles, pair->reference->values.count),
        .compared_at =
            QT_NEW_ARRAY(session->arena, const qt_layer_match *, pair->quantized->values.count),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .layer_errors = QT_NEW_ARRAY(session->arena, qt_error_accumulator, pair->count),
        .output_errors = QT_NEW_ARRAY(session->arena, qt_error_accumulator, session->output_count),
    };
    if (session->measurement->task->has_state && !session->request->evaluation) {
        whole.own_state = qt_own_state_create(session->arena, session->measurement->task);
    }
    session->profile = qt_profile_create(session->arena, pair->reference, &(qt_layers){0});
    for (size_t index = 0; index < pair->count; index++) {
        const qt_layer_match *match = &pair->matches[index];
        QT_PUSH(session->arena, whole.roles[match->input.reference->id].input_of, index);
        session->profile.layers[match->layer->node->id] = match->layer;
        if (match->output.quantized.value) {
            whole.roles[match->output.reference->id].output_of = match;
            whole.compared_at[match->output.quantized.value->id] = match;
        }
    }
    QT_TRY(qt_dataset_visit(
        session->request->batches,
        &(qt_visitor){&whole, visit,
                      .takes_turns = whole.own_state || qt_program_runs_alone(session->reference) ||
                                     qt_program_runs_alone(session->quantized)},
        error));
    qt_measurement *sum = session->measurement;
    count_work(session);
    for (size_t index = 0; index < pair->count; index++) {
        sum->layers[index].cumulative_error =
            qt_error_accumulator_total(&whole.layer_errors[index]);
    }
    for (size_t index = 0; index < session->output_count; index++) {
        sum->outputs[index].error_stats = qt_error_accumulator_total(&whole.output_errors[index]);
    }
    if (session->request->language && !sum->predictions.tokens) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "perplexity needs sequences of at least two tokens, and the data has none");
    }
    const qt_labels *labels = session->request->labels;
    return labels ? qt_labels_check_use(labels, &sum->accuracy, error) : QT_OK;
}
