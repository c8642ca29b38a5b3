/* The second stage: which layer causes how much of the outputs' error.
 *
 * Each layer is first run alone on exact input. Its result is then put into the float run, and the
 * rest of the model shows what becomes of that error. Doing so for every layer costs about half an
 * inference each, so work is counted in multiply-adds against a budget: the layers with the largest
 * error of their own go first, and the others are estimated from them. */
#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/data/padding.h"
#include "core/measure/alone.h"
#include "core/plan/regions.h"

#include <math.h>
#include <stdlib.h>

enum {
    ELEMENT_COST = 16, /* what writing an element, and calling an operator, take in multiply-adds */
    CALL_COST = 60000,
    SURVEY_INFERENCES = 3, /* the runs that a feed needs before any injection */
    FEWEST_INFERENCES = 6, /* the budget of a large model */
    QUICK_FEEDS = 4,
};

static const double QUICK_BUDGET = 1e10;
static const double THOROUGH_BUDGET = 1e11;

typedef struct {
    size_t born; /* places among the main graph's nodes, from 1; 0 for the model's inputs */
    size_t last_read;
    const qt_twin *last_layer; /* the last that reads it, or NULL */
    const qt_twin *output_of;  /* whose `own_output` it is, or NULL */
} value_life;

typedef struct {
    size_t layer;
    size_t place;
    double own_noise;
    qt_difference *outputs;
    bool failed;
} injection;

typedef struct {
    qt_session *session;
    const qt_pair *pair;
    size_t feed_count; /* to trace */
    size_t place_count;
    size_t *places;    /* by node id; a subgraph's nodes have their owner's */
    value_life *lives; /* by value id */
    double *costs;     /* by place: of one feed, from there to the end */
    QT_VEC(injection) injections;
    size_t *next_injection; /* by place: the first place after it with an injection, or SIZE_MAX */
    qt_tensor *known;       /* by value id, during a feed */
    qt_tensor *expected;
    qt_feed_padding padding;
} tracer;

static void add_error(const tracer *trace, qt_difference *sum, const qt_tensor *expected,
                      const qt_tensor *actual, qt_range range) {
    qt_arena scratch = {0};
    qt_difference_add_within(sum, qt_real_part(&scratch, &trace->padding, expected),
                             qt_real_part(&scratch, &trace->padding, actual), range);
    qt_arena_free(&scratch);
}

static void note_reading(tracer *trace, const qt_value *value) {
    value_life *life = &trace->lives[value->id];
    for (size_t index = 0; index < value->uses.count; index++) {
        const qt_use *use = &value->uses.items[index];
        const qt_node *reader = use->node ? use->node : use->graph->owner;
        size_t place = reader ? trace->places[reader->id] : trace->place_count;
        life->last_read = QT_MAX(life->last_read, place);
    }
    life->born = value->producer ? trace->places[value->producer->id] : 0;
}

/* A layer that was planned to stay in float has no error of its own. */
static bool is_exact(const qt_pair *pair, const qt_twin *twin) {
    return pair->plan && twin->mode == QT_MODE_FLOAT;
}

static void find_lives(tracer *trace) {
    qt_arena *arena = trace->session->arena;
    const qt_model *model = trace->pair->reference;
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    trace->places = QT_NEW_ARRAY(arena, size_t, model->node_count);
    trace->place_count = 1;
    for (size_t index = 0; index < nodes.count; index++) {
        trace->places[nodes.items[index]->id] = trace->place_count;
        trace->place_count += nodes.items[index]->graph == model->graph;
    }
    trace->costs = QT_NEW_ARRAY(arena, double, trace->place_count + 1);
    trace->lives = QT_NEW_ARRAY(arena, value_life, model->values.count);
    for (size_t id = 0; id < model->values.count; id++) {
        note_reading(trace, model->values.items[id]);
    }
    for (size_t layer = 0; layer < trace->pair->count; layer++) {
        const qt_twin *twin = &trace->pair->twins[layer];
        if (!twin->own_output.site.value || is_exact(trace->pair, twin)) {
            continue;
        }
        trace->lives[twin->own_output.reference->id].output_of = twin;
        for (size_t index = 0; index < twin->layer->node->inputs.count; index++) {
            const qt_value *input = twin->layer->node->inputs.items[index];
            if (input) {
                trace->lives[input->id].last_layer = twin;
            }
        }
    }
}

static void remember(qt_tensor *known, const qt_value *value, const qt_tensor *tensor) {
    qt_tensor_release(&known[value->id]);
    known[value->id] = qt_tensor_share(tensor);
}

static void forget_inputs(tracer *trace, const qt_twin *twin) {
    const qt_node *node = twin->layer->node;
    for (size_t index = 0; !node->graph->owner && index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        if (input && trace->lives[input->id].last_layer == twin) {
            qt_tensor_release(&trace->known[input->id]);
        }
    }
}

static qt_status see_for_own_error(void *context, const qt_value *value, qt_tensor *tensor,
                                   qt_error *error) {
    (void)error;
    tracer *trace = context;
    const value_life *life = &trace->lives[value->id];
    qt_measurement *measurement = trace->session->measurement;
    if (!measurement->traced_feeds) {
        trace->costs[life->born] += CALL_COST + ELEMENT_COST * (double)qt_tensor_count(tensor);
    }
    if (life->output_of) {
        qt_tensor result = {0};
        if (qt_run_alone(trace->session, life->output_of, trace->known, tensor, &result)) {
            add_error(trace, &measurement->layers[life->output_of - trace->pair->twins].own, tensor,
                      &result, qt_useful_range(value));
        }
        qt_tensor_release(&result);
        forget_inputs(trace, life->output_of);
    }
    if (life->last_layer) {
        remember(trace->known, value, tensor);
    }
    return QT_OK;
}

/* Runs the float model on a held feed, with `known` empty at first and owned by the arena. */
static qt_status run_float(qt_arena *arena, tracer *trace, size_t feed, const qt_tap *tap,
                           qt_error *error) {
    const qt_session *session = trace->session;
    trace->known = qt_arena_tensors(arena, trace->pair->reference->values.count);
    trace->expected = qt_arena_tensors(arena, session->output_count);
    trace->padding =
        qt_padding_of(arena, trace->pair->reference->graph, &(qt_feed){session->held[feed].inputs});
    return qt_program_run(session->reference, session->held[feed].inputs, trace->expected, tap,
                          error);
}

static double weight_of(const tracer *trace, size_t feed) {
    const qt_session *session = trace->session;
    if (trace->feed_count == session->held_count) {
        return 1;
    }
    return fmax(1, exp(session->held[trace->feed_count].priority - session->held[feed].harm));
}

/* Only ratios are wanted, so sums are kept in units of the weight of the feed that is added. */
static void reweigh(const tracer *trace, size_t feed, qt_difference *sum) {
    double factor = feed ? weight_of(trace, feed - 1) / weight_of(trace, feed) : 1;
    sum->signal *= factor;
    sum->noise *= factor;
}

static qt_status measure_own_errors(tracer *trace, qt_error *error) {
    qt_measurement *measurement = trace->session->measurement;
    for (size_t layer = 0; layer < trace->pair->count; layer++) {
        reweigh(trace, measurement->traced_feeds, &measurement->layers[layer].own);
    }
    qt_arena scratch = {0};
    qt_status status = run_float(&scratch, trace, measurement->traced_feeds,
                                 &(qt_tap){see_for_own_error, trace}, error);
    qt_arena_free(&scratch);
    measurement->traced_feeds++;
    return status;
}

static size_t place_of(const tracer *trace, size_t layer) {
    return trace->places[trace->pair->twins[layer].layer->node->id];
}

static void finish_costs(tracer *trace) {
    const qt_measurement *measurement = trace->session->measurement;
    for (size_t layer = 0; layer < trace->pair->count; layer++) {
        trace->costs[place_of(trace, layer)] +=
            (double)measurement->layers[layer].multiply_adds / (double)measurement->feeds;
    }
    for (size_t place = trace->place_count; place > 0; place--) {
        trace->costs[place - 1] += trace->costs[place];
    }
}

/* The rest of the model, and the layer a second time. */
static double injection_cost(const tracer *trace, size_t place) {
    return 2 * trace->costs[place] - trace->costs[place + 1];
}

static double budget_of(const tracer *trace) {
    const qt_session *session = trace->session;
    if (!session->request->is_thorough) {
        return fmax(QUICK_BUDGET, FEWEST_INFERENCES * trace->costs[0]);
    }
    double inferences = fmax(FEWEST_INFERENCES, (double)session->measurement->feeds);
    return fmax(THOROUGH_BUDGET, inferences * trace->costs[0]);
}

/* As many as leave room for every layer, but at least one. */
static size_t affordable_feeds(const tracer *trace) {
    const qt_session *session = trace->session;
    double cost = SURVEY_INFERENCES * trace->costs[0];
    for (size_t layer = 0; layer < trace->pair->count; layer++) {
        cost += injection_cost(trace, place_of(trace, layer));
    }
    size_t most = session->request->is_thorough ? QT_MOST_TRACED_FEEDS : QUICK_FEEDS;
    return (size_t)fmax(1,
                        fmin(budget_of(trace) / cost, (double)QT_MIN(most, session->held_count)));
}

static int noisiest_first(const void *a, const void *b) {
    const injection *first = a;
    const injection *second = b;
    if (first->own_noise != second->own_noise) {
        return first->own_noise > second->own_noise ? -1 : 1;
    }
    return first->layer < second->layer ? -1 : 1;
}

static void choose_injections(tracer *trace) {
    const qt_session *session = trace->session;
    const qt_measurement *measurement = session->measurement;
    injection *candidates = QT_NEW_ARRAY(session->arena, injection, trace->pair->count);
    size_t count = 0;
    for (size_t layer = 0; layer < trace->pair->count; layer++) {
        double own_noise = qt_noise_ratio(&measurement->layers[layer].own);
        if (own_noise > 0) {
            candidates[count++] = (injection){layer, place_of(trace, layer), own_noise};
        }
    }
    qsort(candidates, count, sizeof(injection), noisiest_first);
    double left =
        budget_of(trace) / (double)measurement->traced_feeds - SURVEY_INFERENCES * trace->costs[0];
    for (injection *next = candidates; next < candidates + count; next++) {
        if (injection_cost(trace, next->place) <= left) {
            left -= injection_cost(trace, next->place);
            next->outputs = QT_NEW_ARRAY(session->arena, qt_difference, session->output_count);
            QT_PUSH(session->arena, trace->injections, *next);
        }
    }
}

static void index_injections(tracer *trace) {
    size_t *next = QT_NEW_ARRAY(trace->session->arena, size_t, trace->place_count + 1);
    for (size_t index = 0; index < trace->injections.count; index++) {
        next[trace->injections.items[index].place - 1] = trace->injections.items[index].place;
    }
    next[trace->place_count] = SIZE_MAX;
    for (size_t place = trace->place_count; place > 0; place--) {
        next[place - 1] = next[place - 1] ? next[place - 1] : next[place];
    }
    trace->next_injection = next;
}

/* Keeps the values that some injection starts from. */
static qt_status see_for_injections(void *context, const qt_value *value, qt_tensor *tensor,
                                    qt_error *error) {
    (void)error;
    tracer *trace = context;
    const value_life *life = &trace->lives[value->id];
    if (!value->graph->owner && trace->next_injection[life->born] <= life->last_read) {
        remember(trace->known, value, tensor);
    }
    return QT_OK;
}

typedef struct {
    const tracer *trace;
    const qt_twin *twin;
    qt_tensor *known;
} injected_run;

static qt_status see_and_replace(void *context, const qt_value *value, qt_tensor *tensor,
                                 qt_error *error) {
    const injected_run *run = context;
    const qt_values *inputs = &run->twin->layer->node->inputs;
    for (size_t index = 0; index < inputs->count; index++) {
        if (inputs->items[index] == value) {
            remember(run->known, value, tensor);
        }
    }
    if (value == run->twin->own_output.reference) {
        qt_tensor result = {0};
        if (!qt_run_alone(run->trace->session, run->twin, run->known, tensor, &result)) {
            return QT_FAIL(error, QT_UNSUPPORTED, "the layer cannot be run alone");
        }
        qt_tensor_release(tensor);
        *tensor = result;
    }
    return QT_OK;
}

static qt_status run_injection(qt_arena *scratch, const tracer *trace, injection *job,
                               qt_error *error) {
    const qt_session *session = trace->session;
    const qt_values *values = &trace->pair->reference->values;
    qt_values given = {0};
    QT_VEC(qt_tensor) inputs = {0};
    for (size_t id = 0; id < values->count; id++) {
        const value_life *life = &trace->lives[id];
        if (trace->known[id].dtype && life->born < job->place && job->place <= life->last_read) {
            QT_PUSH(scratch, given, values->items[id]);
            QT_PUSH(scratch, inputs, trace->known[id]);
        }
    }
    const qt_program *rest = NULL;
    QT_TRY(qt_program_slice(scratch, session->reference, given,
                            qt_program_outputs(session->reference), &rest, error));
    injected_run run = {trace, &trace->pair->twins[job->layer],
                        qt_arena_tensors(scratch, values->count)};
    qt_tensor *outputs = qt_arena_tensors(scratch, session->output_count);
    QT_TRY(qt_program_run(rest, inputs.items, outputs, &(qt_tap){see_and_replace, &run}, error));
    for (size_t index = 0; index < session->output_count; index++) {
        add_error(trace, &job->outputs[index], &trace->expected[index], &outputs[index],
                  (qt_range){-INFINITY, INFINITY});
    }
    return QT_OK;
}

static void inject(void *context, size_t index, int worker) {
    (void)worker;
    tracer *trace = context;
    injection *job = &trace->injections.items[index];
    qt_arena scratch = {0};
    qt_error ignored;
    job->failed |= run_injection(&scratch, trace, job, &ignored) != QT_OK;
    qt_arena_free(&scratch);
}

static qt_status inject_all(tracer *trace, size_t feed, qt_error *error) {
    for (size_t index = 0; index < trace->injections.count; index++) {
        for (size_t output = 0; output < trace->session->output_count; output++) {
            reweigh(trace, feed, &trace->injections.items[index].outputs[output]);
        }
    }
    qt_arena scratch = {0};
    qt_status status =
        run_float(&scratch, trace, feed, &(qt_tap){see_for_injections, trace}, error);
    if (status == QT_OK) {
        qt_parallel_for(trace->injections.count, inject, trace);
    }
    qt_arena_free(&scratch);
    return status;
}

/* Outputs that are not floats count only if there are no others, since they move in jumps. */
static double damage_of(const qt_difference *outputs, size_t count) {
    double sums[2] = {0};
    bool has_floats = false;
    for (size_t index = 0; index < count; index++) {
        double ratio = qt_noise_ratio(&outputs[index]);
        sums[outputs[index].integers > 0] += outputs[index].misfits ? 1 : isnan(ratio) ? 0 : ratio;
        has_floats |= outputs[index].floats > 0;
    }
    return has_floats ? sums[0] : sums[0] + sums[1];
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A layer that was not injected is taken to pass on its error as the median injected one does. */
static void settle_damage(const tracer *trace) {
    const qt_session *session = trace->session;
    qt_layer_figures *layers = session->measurement->layers;
    double *gains = QT_NEW_ARRAY(session->arena, double, trace->injections.count);
    size_t count = 0;
    for (size_t index = 0; index < trace->injections.count; index++) {
        const injection *job = &trace->injections.items[index];
        if (!job->failed) {
            layers[job->layer].damage = damage_of(job->outputs, session->output_count);
            gains[count++] = layers[job->layer].damage / job->own_noise;
        }
    }
    qsort(gains, count, sizeof(double), ascending);
    for (size_t index = 0; index < trace->pair->count; index++) {
        qt_layer_figures *layer = &layers[index];
        if (is_exact(trace->pair, &trace->pair->twins[index])) {
            layer->own.floats = layer->runs; /* and no noise */
        }
        double own_noise = qt_noise_ratio(&layer->own);
        if (isnan(layer->damage)) {
            layer->damage = own_noise * (count ? gains[(count - 1) / 2] : 1);
            layer->damage_is_estimated = own_noise > 0;
        }
    }
}

qt_status qt_trace_layers(qt_session *session, qt_error *error) {
    qt_measurement *measurement = session->measurement;
    tracer trace = {session, measurement->pair};
    if (!session->held_count || !trace.pair->count) {
        return QT_OK;
    }
    find_lives(&trace);
    QT_TRY(measure_own_errors(&trace, error));
    finish_costs(&trace);
    trace.feed_count = affordable_feeds(&trace);
    while (measurement->traced_feeds < trace.feed_count) {
        QT_TRY(measure_own_errors(&trace, error));
    }
    choose_injections(&trace);
    index_injections(&trace);
    for (size_t feed = 0; trace.injections.count && feed < measurement->traced_feeds; feed++) {
        QT_TRY(inject_all(&trace, feed, error));
    }
    settle_damage(&trace);
    return QT_OK;
}
