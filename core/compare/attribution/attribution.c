/* The second stage: which layer causes how much of the outputs' error.
 *
 * Let layer l map its float input x to y = f(x), and to y' = f'(x) when quantized. With squared
 * norms summed over the batches, its local error is |y' - y|^2 / |y|^2, and its sensitivity is what
 * putting y' in the place of y does to the outputs: a row of sim/sensitivity.h. If the layers'
 * errors are small and independent, the noise in the outputs' fidelity is the sum of the
 * sensitivities, so a layer's share is its own over that sum. */
#include "core/base/checked.h"
#include "core/base/progress.h"
#include "core/compare/attribution/local_error.h"
#include "core/plan/regions.h"
#include "core/sim/sensitivity.h"

#include <math.h>

enum {
    FEWEST_INFERENCES = 4, /* the budget of a large model */
    QUICK_BATCHES = 4,
};

/* In multiply-adds. */
static const double QUICK_WORK = 1e10;
static const double THOROUGH_WORK = 1e11;

/* The layers that run quantized in one float run. */
typedef struct {
    const qt_session *session;
    const qt_layer_match **output_of;  /* by value id: whose `local_output` it is, or NULL */
    const qt_layer_match **last_layer; /* by value id: the last that reads it, or NULL */
    /* By batch and layer, to find the local errors. If NULL, the results take the floats' place. */
    qt_error_stats *local_errors;
} injection;

typedef struct {
    const qt_session *session;
    QT_VEC(const qt_layer_match *) matches; /* by row */
    qt_sensitivity_row *rows;
} attribution;

static injection *injection_of(qt_arena *arena, const attribution *work, size_t first, size_t end) {
    size_t count = work->session->measurement->pair->reference->values.count;
    injection *self = QT_NEW(arena, injection);
    *self = (injection){work->session, QT_NEW_ARRAY(arena, const qt_layer_match *, count),
                        QT_NEW_ARRAY(arena, const qt_layer_match *, count)};
    for (size_t row = first; row < end; row++) {
        const qt_layer_match *match = work->matches.items[row];
        const qt_values *inputs = &match->layer->node->inputs;
        self->output_of[match->local_output.reference->id] = match;
        for (size_t index = 0; index < inputs->count; index++) {
            if (inputs->items[index]) {
                self->last_layer[inputs->items[index]->id] = match;
            }
        }
    }
    return self;
}

static qt_interest interest(void *context, const qt_value *value) {
    const injection *self = ((const qt_batch_run *)context)->context;
    return self->output_of[value->id] || self->last_layer[value->id] ? QT_SEES_WHOLE
                                                                     : QT_SEES_NOTHING;
}

/* A loop may read its inputs again. */
static void forget_inputs(const injection *self, const qt_layer_match *match, qt_tensor *known) {
    const qt_node *node = match->layer->node;
    for (size_t index = 0; !node->graph->owner && index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        if (input && self->last_layer[input->id] == match) {
            qt_tensor_release(&known[input->id]);
        }
    }
}

static void run_layer(const qt_batch_run *run, const qt_value *value, qt_tensor *tensor) {
    const injection *self = run->context;
    const qt_model_pair *pair = self->session->measurement->pair;
    const qt_layer_match *match = self->output_of[value->id];
    QT_SCRATCH(scratch);
    qt_tensor *result = qt_arena_tensors(&scratch, 1);
    bool has_run = qt_run_on_float_input(self->session, match, run->state, tensor, result);
    forget_inputs(self, match, run->state);
    if (has_run && self->local_errors) {
        qt_error_stats_add_within(
            &self->local_errors[run->index * pair->count + (size_t)(match - pair->matches)],
            qt_real_part(&scratch, &run->padding, tensor),
            qt_real_part(&scratch, &run->padding, result), qt_clamp_range(value));
    } else if (has_run) {
        qt_tensor_replace(tensor, qt_tensor_share(result));
    }
}

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    (void)error;
    qt_batch_run *run = context;
    const injection *self = run->context;
    if (!run->state) {
        run->state = qt_arena_tensors(run->scratch, value->graph->model->values.count);
    }
    if (self->output_of[value->id]) {
        run_layer(run, value, tensor);
    }
    if (self->last_layer[value->id]) {
        qt_tensor_replace((qt_tensor *)run->state + value->id, qt_tensor_share(tensor));
    }
    return QT_OK;
}

static qt_status turn_on(void *context, size_t first, size_t end, qt_arena *arena,
                         qt_run_request *run, qt_error *error) {
    (void)error;
    run->hook = (qt_tap){see, injection_of(arena, context, first, end), .interest = interest};
    return QT_OK;
}

static bool stays_float(const qt_model_pair *pair, const qt_layer_match *match) {
    return pair->plan && match->mode == QT_MODE_FLOAT;
}

static attribution find_rows(const qt_session *session) {
    const qt_model_pair *pair = session->measurement->pair;
    attribution work = {session,
                        .rows = QT_NEW_ARRAY(session->arena, qt_sensitivity_row, pair->count)};
    for (const qt_layer_match *match = pair->matches; match < pair->matches + pair->count;
         match++) {
        if (match->local_output.quantized.value && !stays_float(pair, match)) {
            work.rows[work.matches.count].node = match->layer->node;
            QT_PUSH(session->arena, work.matches, match);
        }
    }
    return work;
}

/* As many batches as leave room for every layer, but at least one, each weighed for those that
 * were not drawn. */
static qt_sensitivity_request request_for(const attribution *work) {
    const qt_session *session = work->session;
    const qt_measurement *measurement = session->measurement;
    bool is_thorough = session->request->is_thorough;
    double inferences = fmax(FEWEST_INFERENCES, is_thorough ? (double)measurement->batches : 0);
    double most = fmax(is_thorough ? THOROUGH_WORK : QUICK_WORK,
                       inferences * qt_inference_work(&session->profile));
    double affordable =
        qt_sensitivity_batches(&session->profile, work->rows, work->matches.count, most);
    size_t limit = QT_MIN(is_thorough ? QT_MAX_TRACED_BATCHES : QUICK_BATCHES, session->held_count);
    size_t count = (size_t)fmax(1, fmin(affordable, (double)limit));
    qt_batch *batches = QT_NEW_ARRAY(session->arena, qt_batch, count);
    double *weights = QT_NEW_ARRAY(session->arena, double, count);
    for (size_t index = 0; index < count; index++) {
        const qt_held_batch *held = &session->held[index];
        batches[index] = (qt_batch){held->inputs, qt_program_inputs(session->reference).count};
        weights[index] = count < session->held_count
                             ? fmax(1, exp(session->held[count].priority - held->loss))
                             : 1;
    }
    return (qt_sensitivity_request){.run = {.model = measurement->pair->reference,
                                            .program = session->reference,
                                            .batches = batches,
                                            .batch_count = count,
                                            .is_noiseless = measurement->task->is_noiseless,
                                            .share = 0.2},
                                    .task = measurement->task,
                                    .weights = weights,
                                    .profile = &session->profile,
                                    .work = most,
                                    .wants_all = true};
}

/* Only the layers with a local error remain as rows. */
static void settle_local_errors(attribution *work, const qt_sensitivity_request *request,
                                const qt_error_stats *errors) {
    const qt_model_pair *pair = work->session->measurement->pair;
    work->matches.count = 0;
    for (size_t layer = 0; layer < pair->count; layer++) {
        qt_layer_figures *figures = &work->session->measurement->layers[layer];
        for (size_t batch = 0; batch < request->run.batch_count; batch++) {
            qt_error_stats_merge_weighted(&figures->local_error,
                                          &errors[batch * pair->count + layer],
                                          request->weights[batch]);
        }
        if (stays_float(pair, &pair->matches[layer])) {
            figures->local_error.floats = figures->runs; /* no noise */
        }
        double local_error = figures->sensitivity = qt_noise_ratio(&figures->local_error);
        if (local_error > 0) {
            work->rows[work->matches.count] = (qt_sensitivity_row){pair->matches[layer].layer->node,
                                                                   local_error, local_error, true};
            QT_PUSH(work->session->arena, work->matches, &pair->matches[layer]);
        }
    }
}

qt_status qt_run_attribution(qt_session *session, qt_error *error) {
    qt_measurement *measurement = session->measurement;
    const qt_model_pair *pair = measurement->pair;
    if (!session->held_count || !pair->count) {
        return QT_OK;
    }
    QT_STAGE("tracing the error", 1);
    attribution work = find_rows(session);
    qt_sensitivity_request request = request_for(&work);
    injection *all = injection_of(session->arena, &work, 0, work.matches.count);
    all->local_errors =
        QT_NEW_ARRAY(session->arena, qt_error_stats, request.run.batch_count * pair->count);
    request.run.hook = (qt_tap){see, all, .interest = interest};
    qt_sensitivity *table = NULL;
    QT_TRY(qt_sensitivity_create(session->arena, &request, &table, error));
    measurement->traced_batches = request.run.batch_count;
    settle_local_errors(&work, &request, all->local_errors);

    /* Where a layer's error makes the float model fail, the estimates so far have to do. */
    qt_error ignored;
    if (qt_sensitivity_set_rows(table, work.rows, work.matches.count, turn_on, &work, &ignored) ==
        QT_OK) {
        qt_sensitivity_refine(table, 0, &ignored);
    }
    for (size_t row = 0; row < work.matches.count; row++) {
        qt_layer_figures *figures = &measurement->layers[work.matches.items[row] - pair->matches];
        figures->sensitivity = work.rows[row].noise;
        figures->sensitivity_is_estimated = work.rows[row].is_estimated;
    }
    return QT_OK;
}
