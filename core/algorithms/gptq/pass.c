/* GPTQ's way through the model: which inputs each weight is fitted to, and which Hessian it shares.
 */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/gptq/gptq.h"
#include "core/algorithms/gptq/scale_search.h"
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/graph/fingerprint.h"

enum {
    DEFAULT_COLUMNS = 16384,
    DEFAULT_BLOCK = 4096,
    LEAST_COLUMNS = 512,
    COLUMNS_PER_INPUT = 16, /* more would tell little */
    VALIDATION_SHARE = 8,
};

static const double LEAST_DAMPING = 0.01;
static const double DAMPING_PER_INPUT = 0.5; /* over the count of samples */

/* The inputs of all the readers of a weight so far. */
typedef struct {
    qt_arena arena;
    qt_hessian hessian;
    size_t readers;
    int64_t fitted_columns;
} pooled_inputs;

typedef struct {
    qt_plan *plan;
    const qt_algorithm *options;
    qt_arena *arena;
    pooled_inputs **pooled; /* by the id of a weight's value */
    /* The latest layer with a weight of its own, whose inputs the next may read too. */
    qt_linear latest;
    qt_arena latest_arena;
    qt_hessian hessian;
    bool *is_fitted; /* by the id of a weight's value */
} gptq_pass;

static qt_status add_columns(qt_arena *arena, const gptq_pass *work, const qt_linear *linear,
                             const qt_sequential_pass *pass, qt_hessian *hessian, qt_error *error) {
    qt_split split = qt_pass_split(pass);
    int64_t columns = work->options->rows ? work->options->rows : DEFAULT_COLUMNS;
    columns = QT_MIN(columns, QT_MAX(LEAST_COLUMNS, COLUMNS_PER_INPUT * linear->inputs));
    QT_TRY(
        qt_add_columns(arena, linear, pass, 0, split.train_count, columns, &hessian->train, error));
    return qt_add_columns(arena, linear, pass, split.train_count, split.count,
                          QT_MAX(columns / VALIDATION_SHARE, QT_MIN(columns, LEAST_COLUMNS / 2)),
                          &hessian->validation, error);
}

/* Few samples leave directions in which errors seem to cost nothing. The inputs of a convolution
 * are so much alike that this does not hold there. */
static qt_status factor(qt_arena *arena, const qt_algorithm *options, const qt_linear *linear,
                        qt_hessian *hessian, qt_error *error) {
    double scarcity = qt_layer_is(linear->layer, QT_CONV)
                          ? 0
                          : (double)linear->inputs / (double)hessian->train.count;
    double damping = QT_MAX(LEAST_DAMPING, DAMPING_PER_INPUT * scarcity);
    return qt_hessian_factor(arena, hessian, linear,
                             options->block ? options->block : DEFAULT_BLOCK,
                             options->damping ? options->damping : damping, error);
}

/* A tied table is large, and is spared a bias. */
static bool takes_mean(const qt_layer *layer) {
    return qt_layer_takes_bias(layer) && !layer->tied;
}

static bool read_alike(const qt_linear *a, const qt_linear *b) {
    const qt_layer *first = a->layer;
    const qt_layer *second = b->layer;
    return first && a->inputs == b->inputs && first->input == second->input &&
           qt_searched_group(first->weight) == qt_searched_group(second->weight) &&
           first->mode == second->mode && first->node->graph == second->node->graph &&
           qt_node_input(first->node, first->data_index) ==
               qt_node_input(second->node, second->data_index) &&
           takes_mean(first) == takes_mean(second) && qt_layer_is(first, QT_LINEAR) &&
           qt_operation_hash(0, first->node) == qt_operation_hash(0, second->node);
}

static qt_status round_own(gptq_pass *work, const qt_linear *linear, const qt_sequential_pass *pass,
                           qt_error *error) {
    qt_hessian *hessian = &work->hessian;
    if (!read_alike(&work->latest, linear)) {
        qt_arena *arena = &work->latest_arena;
        qt_arena_free(arena);
        *hessian = (qt_hessian){0};
        QT_TRY(add_columns(arena, work, linear, pass, hessian, error));
        if (hessian->train.count && takes_mean(linear->layer)) {
            qt_hessian_centre(arena, hessian, linear);
        }
        QT_TRY(hessian->train.count ? factor(arena, work->options, linear, hessian, error) : QT_OK);
    }
    work->latest = *linear;
    work->is_fitted[linear->layer->stored->id] = hessian->train.count > 0;
    return hessian->train.count ? qt_gptq_layer(linear, hessian, error) : QT_OK;
}

static void free_arena(void *arena) {
    qt_arena_free(arena);
}

/* A weight that several layers read is fitted to the first that is reached, so that what follows
 * can build on it, and again to all of them whenever their columns have grown by half. No one bias
 * can take the mean. */
static qt_status round_shared(gptq_pass *work, const qt_linear *linear,
                              const qt_sequential_pass *pass, size_t readers, qt_error *error) {
    pooled_inputs **found = &work->pooled[linear->layer->stored->id];
    if (!*found) {
        *found = QT_NEW(work->arena, pooled_inputs);
        qt_arena_defer(work->arena, free_arena, &(*found)->arena);
    }
    pooled_inputs *pooled = *found;
    QT_TRY(add_columns(&pooled->arena, work, linear, pass, &pooled->hessian, error));
    qt_hessian hessian = pooled->hessian;
    if (hessian.train.count > pooled->fitted_columns + pooled->fitted_columns / 2) {
        QT_SCRATCH(scratch);
        pooled->fitted_columns = hessian.train.count;
        work->is_fitted[linear->layer->stored->id] = true;
        QT_TRY(factor(&scratch, work->options, linear, &hessian, error));
        QT_TRY(qt_gptq_layer(linear, &hessian, error));
    }
    if (++pooled->readers == readers) {
        qt_arena_free(&pooled->arena);
        *pooled = (pooled_inputs){0};
    }
    return QT_OK;
}

/* An output layer that is tied to a table of narrow groups has much more to gain than the lookup
 * has to lose. With several such layers, the first that is reached decides. */
static bool tied_head_of(const gptq_pass *work, const qt_node *node, qt_linear *linear) {
    qt_layer *layer = work->plan->steps[node->id].layer;
    if (!layer || !layer->tied || !qt_layer_is(layer, QT_GEMM) || layer->weight->is_from_qat ||
        !qt_searched_group(layer->weight) || work->is_fitted[layer->stored->id]) {
        return false;
    }
    const int64_t *dims = layer->stored->constant.shape.dims;
    *linear = (qt_linear){.layer = layer,
                          .groups = 1,
                          .outputs = dims[0],
                          .inputs = dims[1],
                          .outputs_come_first = layer->weight->arrangement != QT_SWAPPED};
    return true;
}

static qt_status visit(void *context, qt_sequential_pass *pass, const qt_node *node,
                       qt_arena *scratch, qt_error *error) {
    gptq_pass *work = context;
    qt_linear linear;
    size_t readers = qt_linear_of(work->plan, node, &linear)
                         ? qt_linear_readers(work->plan, &linear)
                         : tied_head_of(work, node, &linear);
    if (readers) {
        QT_TRY(readers == 1 ? round_own(work, &linear, pass, error)
                            : round_shared(work, &linear, pass, readers, error));
    }
    return work->options->corrects_biases ? qt_correct_bias(work->plan, pass, node, scratch, error)
                                          : QT_OK;
}

static const char *why_passed_over(const qt_plan *plan, const qt_layer *layer) {
    qt_linear linear;
    if (qt_linear_of(plan, layer->node, &linear) && qt_linear_readers(plan, &linear)) {
        return "got no input from the feeds";
    }
    return layer->tied ? "shares an embedding table" : "is of a kind that it does not take";
}

/* A lookup has nothing to make up for its errors with, so it goes without saying. */
static void note_passed_over(const gptq_pass *work) {
    size_t count = 0;
    const qt_layer *first = NULL;
    for (size_t index = 0; index < work->plan->layers.count; index++) {
        const qt_layer *layer = &work->plan->layers.items[index];
        if (layer->weight && !layer->weight->is_from_qat && !qt_layer_is(layer, QT_EMBEDDING) &&
            !work->is_fitted[layer->stored->id]) {
            first = first ? first : layer;
            count++;
        }
    }
    if (first && !qt_time_ran_out()) {
        qt_note("gptq leaves the nearest codes in %zu layer%s; '%s' %s", count,
                count == 1 ? "" : "s", first->node->name, why_passed_over(work->plan, first));
    }
}

qt_status qt_gptq(const qt_sim_state *sim, const qt_algorithm *options, qt_error *error) {
    QT_SCRATCH(arena);
    gptq_pass *work = QT_NEW(&arena, gptq_pass);
    *work = (gptq_pass){sim->plan, options, &arena,
                        QT_NEW_ARRAY(&arena, pooled_inputs *, sim->plan->model->values.count)};
    work->is_fitted = QT_NEW_ARRAY(&arena, bool, sim->plan->model->values.count);
    qt_arena_defer(&arena, free_arena, &work->latest_arena);
    QT_TRY(qt_run_sequential_pass(sim, &(qt_pass_visitor){visit, work}, error));
    note_passed_over(work);
    return QT_OK;
}
