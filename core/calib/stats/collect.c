#include "core/calib/stats/collect.h"

#include "core/base/progress.h"
#include "core/base/threads.h"
#include "core/calib/observers/methods.h"
#include "core/calib/stats/data_checks.h"
#include "core/data/padding.h"

static void watch_channels(qt_stats *stats, const qt_value *value, int axis) {
    qt_value_stats *watched = qt_stats_watch(stats, value->name, 0);
    if (!(watched->watches & QT_WATCH_CHANNELS)) {
        watched->watches |= QT_WATCH_CHANNELS;
        watched->channel_axis = axis;
    }
}

/* Whether it makes a feature map that may be quantized, from one whose channels are watched. */
static bool passes_channels_on(const qt_stats *stats, const qt_node *node) {
    static const char *const channelwise[] = {"Add",       "Mul",         "Concat",
                                              "Relu",      "Clip",        "Resize",
                                              "LeakyRelu", "AveragePool", "GlobalAveragePool",
                                              NULL};
    for (size_t index = 0; qt_is_one_of(node->op_type, channelwise) && index < node->inputs.count;
         index++) {
        const qt_value *input = node->inputs.items[index];
        const qt_value_stats *watched = input ? qt_stats_find(stats, input->name) : NULL;
        if (watched && watched->channel_axis == 1) {
            return qt_node_output(node, 0) != NULL;
        }
    }
    return false;
}

/* The same values however the statistics are collected, so that rescaling gives the same model. */
static void watch_all_channels(qt_stats *stats, const qt_model *model) {
    QT_SCRATCH(scratch);
    qt_layers layers = qt_find_layers(&scratch, model);
    for (size_t index = 0; index < layers.count; index++) {
        const qt_layer *layer = &layers.items[index];
        int input_axis = 0;
        int result_axis = 0;
        qt_layer_value_axes(layer, &input_axis, &result_axis);
        watch_channels(stats, qt_node_input(layer->node, layer->data_index), input_axis);
        watch_channels(stats, layer->result, result_axis);
    }
    QT_EACH_NODE (node, model->graph) {
        if (passes_channels_on(stats, node)) {
            watch_channels(stats, node->outputs.items[0], 1);
        }
    }
}

static void watch_each(qt_stats *stats, const qt_values *values) {
    for (size_t index = 0; index < values->count; index++) {
        if (values->items[index]) {
            qt_stats_watch(stats, values->items[index]->name,
                           QT_WATCH_HISTOGRAM | QT_WATCH_BATCH_RANGES);
        }
    }
}

void qt_stats_watch_all(qt_stats *stats, const qt_model *model) {
    QT_SCRATCH(scratch);
    watch_each(stats, &model->graph->inputs);
    qt_nodes nodes = qt_graph_all_nodes(&scratch, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        watch_each(stats, &node->outputs);
        for (size_t attribute = 0; attribute < node->attributes.count; attribute++) {
            const qt_graph *subgraph = node->attributes.items[attribute].graph;
            if (subgraph) {
                watch_each(stats, &subgraph->inputs);
            }
        }
    }
    watch_all_channels(stats, model);
}

typedef struct {
    qt_stats *stats;
    uint64_t source;
    const qt_graph *graph;
    const qt_program *program;
    bool runs_model;          /* or else the program only passes the inputs on */
    qt_value_stats **watched; /* by value id */
    pthread_mutex_t batches_lock;
} stats_collector;

typedef struct {
    qt_value_stats **watched;
    size_t batch;
    qt_batch_padding padding;
} batch_tap;

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    const batch_tap *tap = context;
    qt_value_stats *watched = tap->watched[value->id];
    if (!watched) {
        return QT_OK;
    }
    qt_tensor real = qt_without_padding(&tap->padding, tensor);
    qt_status status = qt_value_stats_see(watched, &real, tap->batch, error);
    qt_tensor_release(&real);
    return status;
}

static qt_interest interest(void *context, const qt_value *value) {
    const batch_tap *tap = context;
    const qt_value_stats *watched = tap->watched[value->id];
    if (!watched) {
        return QT_SEES_NOTHING;
    }
    /* Threads that took turns at a histogram would keep moving it between their caches. */
    bool whole =
        tap->padding.is_real || watched->watches & (QT_WATCH_CHANNELS | QT_WATCH_HISTOGRAM);
    return whole ? QT_SEES_WHOLE : QT_SEES_PIECES;
}

static void see_piece(void *context, const qt_value *value, const float *piece, int64_t count) {
    const batch_tap *tap = context;
    qt_value_stats_see_piece(tap->watched[value->id], piece, count, tap->batch);
}

static qt_status watch_batch(const qt_program *program, const qt_graph *graph,
                             qt_value_stats **watched, const qt_batch *batch, size_t index,
                             qt_tensor *outputs, qt_error *error) {
    QT_SCRATCH(scratch);
    batch_tap tap = {watched, index, qt_padding_of(&scratch, graph, batch)};
    qt_tap watcher = {see, &tap, .interest = interest, .see_piece = see_piece};
    return qt_program_run(program, batch->inputs, outputs, &watcher, error);
}

static qt_value_stats **by_value_id(qt_arena *arena, const qt_model *model, const qt_map *wanted) {
    qt_value_stats **watched = QT_NEW_ARRAY(arena, qt_value_stats *, model->values.count);
    for (size_t id = 0; id < model->values.count; id++) {
        watched[id] = qt_map_get(wanted, model->values.items[id]->name);
    }
    return watched;
}

typedef struct {
    const qt_watch_request *request;
    qt_value_stats **watched;
} watch_job;

static qt_status watch_one(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    (void)scratch;
    const watch_job *job = context;
    const qt_watch_request *request = job->request;
    qt_progress(0, 1);
    return watch_batch(request->program, request->model->graph, job->watched,
                       &request->batches[index], request->indices ? request->indices[index] : index,
                       NULL, error);
}

qt_status qt_watch_batches(const qt_watch_request *request, qt_error *error) {
    QT_SCRATCH(scratch);
    watch_job job = {request, by_value_id(&scratch, request->model, request->wanted)};
    return (qt_program_runs_alone(request->program) ? qt_serial_try : qt_parallel_try)(
        request->count, watch_one, &job, error);
}

static qt_status visit(void *context, const qt_batch *batch, qt_tensor *outputs, int worker,
                       qt_error *error) {
    (void)worker;
    stats_collector *self = context;
    unsigned failed_checks = qt_check_batch(batch);
    pthread_mutex_lock(&self->batches_lock);
    size_t index = qt_stats_add_batch(self->stats, self->source, batch, failed_checks);

    pthread_mutex_unlock(&self->batches_lock);
    QT_TRY(watch_batch(self->program, self->graph, self->watched, batch, index,
                       self->runs_model ? outputs : NULL, error));
    qt_batch offered = *batch;
    if (self->stats->keeps_outputs && self->runs_model) {
        offered.outputs = outputs;
        offered.output_count = self->graph->outputs.count;
    }
    pthread_mutex_lock(&self->batches_lock);
    qt_reservoir_offer(&self->stats->reservoir, self->source, &offered);
    pthread_mutex_unlock(&self->batches_lock);
    return QT_OK;
}

/* Weights alone need only the retained samples, however much data there is. */
static bool watches_results(const qt_model *model, qt_value_stats *const *watched) {
    bool watches = false;
    for (size_t id = 0; id < model->values.count; id++) {
        watches |= watched[id] && model->values.items[id]->producer;
    }
    return watches;
}

qt_status qt_stats_collect(qt_stats *stats, const qt_model *model, qt_dataset *dataset,
                           uint64_t source, const qt_pauses *pauses, qt_error *error) {
    QT_SCRATCH(scratch); /* the packed weights are not needed afterwards */
    stats_collector self = {.stats = stats,
                            .source = source,
                            .graph = model->graph,
                            .batches_lock = PTHREAD_MUTEX_INITIALIZER};
    self.watched = by_value_id(&scratch, model, &stats->by_name);
    QT_TRY(qt_program_create(&scratch, model, &self.program, error));
    self.runs_model = watches_results(model, self.watched) || qt_dataset_has_state(dataset);
    if (!self.runs_model) {
        qt_values inputs = qt_graph_data_inputs(&scratch, model->graph);
        QT_TRY(qt_program_slice(&scratch, self.program, inputs, inputs, &self.program, error));
    }
    QT_STAGE("calibrating", 1);
    qt_visitor visitor = {&self, visit, pauses, qt_program_runs_alone(self.program)};
    return qt_dataset_visit(dataset, &visitor, error);
}

bool qt_needs_channels(const qt_qconfig *qconfig) {
    const qt_algorithms *list = &qconfig->algorithms;
    for (size_t index = 0; index < list->count; index++) {
        if (list->items[index].kind == QT_EQUALIZE || list->items[index].kind == QT_SMOOTHQUANT) {
            return true;
        }
    }
    return false;
}

qt_status qt_calibrate_for_plan(qt_arena *arena, const qt_plan *plan, qt_dataset *dataset,
                                const qt_stats **stats, qt_error *error) {
    const qt_calibration_options *options = &plan->qconfig->calibration;
    qt_stats *collected =
        qt_stats_create(arena, (uint64_t)options->keep_batches, (uint64_t)options->keep_bytes);
    /* Tuning tries other observers. Where every operator is quantized, a layer that it leaves in
     * float also uncovers values that were folded away. */
    unsigned for_tuning =
        qt_has_budget(&plan->qconfig->tune) ? QT_WATCH_HISTOGRAM | QT_WATCH_BATCH_RANGES : 0;
    collected->keeps_outputs = for_tuning || plan->qconfig->algorithms.count;
    if (for_tuning && plan->qconfig->target.placement == QT_PLACE_EVERYWHERE) {
        qt_stats_watch_all(collected, plan->model);
    }
    for (size_t index = 0; index < plan->activations.count; index++) {
        const qt_activation_quantizer *activation = plan->activations.items[index];
        qt_stats_watch(collected, activation->value->name,
                       for_tuning | qt_method_of(&activation->spec)->watches |
                           qt_method_of(&activation->scale_owner->spec)->watches);
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (qt_layer_may_be_skipped(&plan->layers.items[index])) {
            qt_stats_watch(collected, plan->layers.items[index].result->name, 0);
        }
    }
    if (qt_needs_channels(plan->qconfig)) {
        watch_all_channels(collected, plan->model);
    }
    /* For hold_out.h. */
    for (size_t index = 0; index < plan->model->graph->inputs.count; index++) {
        qt_stats_watch(collected, plan->model->graph->inputs.items[index]->name,
                       QT_WATCH_BATCH_RANGES);
    }
    for (size_t index = 0; options->hold_out && index < collected->values.count; index++) {
        collected->values.items[index]->watches |= QT_WATCH_BATCH_RANGES;
    }
    QT_TRY(qt_stats_collect(collected, plan->model, dataset, 0, NULL, error));
    qt_stats_finish(collected);
    /* A plan that learns nothing from the data only measures on it. */
    qt_warn_of_failed_checks(collected, qt_plan_needs_data(plan) || collected->keeps_outputs);
    *stats = collected;
    return QT_OK;
}
