#include "core/sim/layerwise/sequential.h"

#include "core/base/checked.h"

#include "core/sim/liveness.h"

#include "core/base/progress.h"
#include "core/sim/layerwise/entries.h"
#include <stdlib.h>

enum {
    FLOAT,
    QUANTIZED,
    TRACKS,
};

struct qt_sequential_pass {
    const qt_plan *plan;
    const qt_pass_visitor *visitor;
    const qt_graph *graph;
    qt_split split;
    qt_node_runner *runner;
    qt_liveness liveness;
    qt_tensor **values[TRACKS]; /* by value id: a tensor for each batch */
    bool *is_invariant;         /* by value id: no input of the model has a part in it */
};

qt_split qt_pass_split(const qt_sequential_pass *pass) {
    return pass->split;
}

qt_batch_padding qt_pass_padding(qt_arena *arena, const qt_sequential_pass *pass, size_t batch) {
    return qt_padding_of(arena, pass->plan->model->graph, &pass->split.batches[batch]);
}

const qt_node_runner *qt_pass_runner(const qt_sequential_pass *pass) {
    return pass->runner;
}

const qt_tensor *qt_pass_float(const qt_sequential_pass *pass, const qt_value *value) {
    return pass->values[FLOAT][value->id];
}

const qt_tensor *qt_pass_quantized(const qt_sequential_pass *pass, const qt_value *value) {
    return pass->values[QUANTIZED][value->id];
}

static qt_node_run request_for(const qt_sequential_pass *pass, const qt_node *node,
                               bool is_quantized, size_t count) {
    QT_ASSERT(count <= pass->split.count);
    return (qt_node_run){.node = node,
                         .is_quantized = is_quantized,
                         .reads = pass->liveness.reads[node->id],
                         .values = pass->values[is_quantized ? QUANTIZED : FLOAT],
                         .batch_count = count};
}

qt_status qt_pass_run(qt_arena *arena, qt_sequential_pass *pass, const qt_node *node,
                      bool is_quantized, size_t count, qt_tensor **outputs, qt_error *error) {
    qt_node_run request = request_for(pass, node, is_quantized, count);
    *outputs = qt_arena_tensors(arena, count * node->outputs.count);
    return qt_run_node(pass->runner, &request, *outputs, error);
}

static void drop(qt_sequential_pass *pass, int track, size_t id) {
    qt_tensor *tensors = pass->values[track][id];
    for (size_t batch = 0; tensors && batch < pass->split.count; batch++) {
        qt_tensor_release(&tensors[batch]);
    }
    free(tensors);
    pass->values[track][id] = NULL;
}

static void drop_all(void *object) {
    qt_sequential_pass *pass = object;
    for (size_t id = 0; id < pass->plan->model->values.count; id++) {
        drop(pass, FLOAT, id);
        drop(pass, QUANTIZED, id);
    }
}

static void hold(qt_sequential_pass *pass, int track, const qt_value *value, size_t batch,
                 const qt_tensor *tensor) {
    if (value && pass->liveness.last_reader[value->id]) {
        qt_tensor **tensors = &pass->values[track][value->id];
        *tensors = *tensors ? *tensors : qt_allocate(pass->split.count, sizeof **tensors);
        (*tensors)[batch] = qt_tensor_share(tensor);
    }
}

static void hold_inputs(qt_sequential_pass *pass, qt_values inputs, size_t batch,
                        const qt_tensor *tensors) {
    for (size_t index = 0; index < inputs.count; index++) {
        for (int track = pass->visitor->skips_float; track < TRACKS; track++) {
            hold(pass, track, inputs.items[index], batch, &tensors[index]);
        }
    }
}

/* Returns whether the node gives the same for every batch, as a weight's own Q and DQ do. */
static bool mark_if_invariant(qt_sequential_pass *pass, const qt_node *node) {
    const qt_values *reads = &pass->liveness.reads[node->id];
    for (size_t index = 0; index < reads->count; index++) {
        if (!pass->is_invariant[reads->items[index]->id]) {
            return false;
        }
    }
    qt_mark_values(pass->is_invariant, &node->outputs);
    return true;
}

static void drop_dead(qt_sequential_pass *pass, int track, const qt_node *node) {
    const qt_values *reads = &pass->liveness.reads[node->id];
    for (size_t index = 0; index < reads->count; index++) {
        if (pass->liveness.last_reader[reads->items[index]->id] == node) {
            drop(pass, track, reads->items[index]->id);
        }
    }
}

static qt_status advance(qt_sequential_pass *pass, int track, const qt_node *node,
                         qt_error *error) {
    QT_SCRATCH(scratch);
    qt_tensor *outputs = NULL;
    size_t width = node->outputs.count;
    size_t runs = mark_if_invariant(pass, node) ? 1 : pass->split.count;
    QT_TRY(qt_pass_run(&scratch, pass, node, track == QUANTIZED, runs, &outputs, error));
    for (size_t index = 0; index < pass->split.count * width; index++) {
        hold(pass, track, node->outputs.items[index % width], index / width,
             &outputs[index % (runs * width)]);
    }
    drop_dead(pass, track, node);
    return QT_OK;
}

static size_t count_weights(const qt_plan *plan, const qt_graph *graph);

/* Of a node and its subgraphs: the elements of the weights that are there to improve. */
static size_t weights_of(const qt_plan *plan, const qt_node *node) {
    const qt_layer *layer = plan->steps[node->id].layer;
    size_t count = layer && layer->weight ? (size_t)layer->parameters + 1 : 0;
    for (size_t index = 0; index < node->attributes.count; index++) {
        count += count_weights(plan, node->attributes.items[index].graph);
    }
    return count;
}

static size_t count_weights(const qt_plan *plan, const qt_graph *graph) {
    size_t count = 0;
    for (const qt_node *node = graph ? graph->first : NULL; node; node = node->next) {
        count += weights_of(plan, node);
    }
    return count;
}

/* The arena owns the pass, which holds nothing yet. */
static qt_sequential_pass *create_pass(qt_arena *arena, qt_sequential_pass pass) {
    size_t value_count = pass.plan->model->values.count;
    pass.liveness = qt_find_liveness(arena, pass.graph);
    pass.values[FLOAT] = QT_NEW_ARRAY(arena, qt_tensor *, value_count);
    pass.values[QUANTIZED] = QT_NEW_ARRAY(arena, qt_tensor *, value_count);
    pass.is_invariant = QT_NEW_ARRAY(arena, bool, value_count);
    qt_sequential_pass *created = qt_arena_copy(arena, &pass, 1, sizeof pass);
    qt_arena_defer(arena, drop_all, created);
    return created;
}

static qt_status find_entries(qt_arena *arena, qt_sequential_pass *pass, const qt_graph *graph,
                              qt_entries **found, qt_error *error) {
    size_t count = pass->split.count;
    *found = QT_NEW_ARRAY(arena, qt_entries, count);
    QT_SCRATCH(scratch);
    qt_tap *taps = QT_NEW_ARRAY(&scratch, qt_tap, count);
    for (size_t batch = 0; batch < count; batch++) {
        taps[batch] = qt_watch_entries(arena, graph, &(*found)[batch]);
    }
    qt_node_run request = request_for(pass, graph->owner, false, count);
    request.values = pass->values[pass->visitor->skips_float ? QUANTIZED : FLOAT];
    request.taps = taps;
    return qt_run_node(pass->runner, &request,
                       qt_arena_tensors(&scratch, count * graph->owner->outputs.count), error);
}

static qt_split split_of_entries(qt_arena *arena, qt_split outer, const qt_entries *entries) {
    QT_VEC(qt_batch) batches = {0};
    size_t train_count = 0;
    for (size_t batch = 0; batch < outer.count; batch++) {
        for (size_t entry = 0; entry < entries[batch].count; entry++) {
            QT_PUSH(arena, batches, outer.batches[batch]);
        }
        train_count = batch < outer.train_count ? batches.count : train_count;
    }
    return (qt_split){batches.items, batches.count, train_count};
}

/* The subgraph was entered for the float model's sake, so whatever may steer it, such as a count or
 * a tensor whose shape quantizing has changed, is the float model's too. */
static void hold_outer_values(qt_sequential_pass *inner, const qt_sequential_pass *outer,
                              size_t batch, size_t outer_batch) {
    const qt_values *reads = &outer->liveness.reads[inner->graph->owner->id];
    for (size_t index = 0; index < reads->count; index++) {
        const qt_value *value = reads->items[index];
        const qt_tensor *quantized = &outer->values[QUANTIZED][value->id][outer_batch];
        if (!outer->visitor->skips_float) {
            const qt_tensor *reference = &outer->values[FLOAT][value->id][outer_batch];
            bool pairs_up = qt_is_float(reference->dtype) &&
                            qt_shape_equal(&reference->shape, &quantized->shape);
            quantized = pairs_up ? quantized : reference;
            hold(inner, FLOAT, value, batch, reference);
        }
        hold(inner, QUANTIZED, value, batch, quantized);
    }
}

static qt_status visit_nodes(qt_sequential_pass *pass, qt_error *error);

static qt_status visit_subgraph(qt_sequential_pass *outer, const qt_graph *graph, qt_error *error) {
    QT_SCRATCH(arena);
    qt_entries *entries = NULL;
    QT_TRY(find_entries(&arena, outer, graph, &entries, error));
    qt_split split = split_of_entries(&arena, outer->split, entries);
    if (!split.train_count) {
        return QT_OK;
    }
    qt_sequential_pass *inner = create_pass(
        &arena, (qt_sequential_pass){outer->plan, outer->visitor, graph, split, outer->runner});
    for (size_t outer_batch = 0, batch = 0; outer_batch < outer->split.count; outer_batch++) {
        for (size_t entry = 0; entry < entries[outer_batch].count; entry++, batch++) {
            hold_inputs(inner, graph->inputs, batch,
                        &entries[outer_batch].inputs[entry * graph->inputs.count]);
            hold_outer_values(inner, outer, batch, outer_batch);
        }
    }
    return visit_nodes(inner, error);
}

static qt_status visit_node(qt_sequential_pass *pass, const qt_node *node, qt_error *error) {
    for (size_t index = 0; index < node->attributes.count; index++) {
        const qt_graph *subgraph = node->attributes.items[index].graph;
        if (count_weights(pass->plan, subgraph)) {
            QT_TRY(visit_subgraph(pass, subgraph, error));
        }
    }
    QT_SCRATCH(scratch);
    return pass->visitor->visit(pass->visitor->context, pass, node, &scratch, error);
}

/* Nothing after the last weight needs to run. */
static qt_status visit_nodes(qt_sequential_pass *pass, qt_error *error) {
    size_t left = count_weights(pass->plan, pass->graph);
    for (const qt_node *node = pass->graph->first; left && !qt_time_is_up(); node = node->next) {
        size_t weights = weights_of(pass->plan, node);
        QT_STAGE(NULL, (double)weights / (double)left);
        QT_TRY(visit_node(pass, node, error));
        left = node == pass->visitor->last ? 0 : left - weights;
        for (int track = pass->visitor->skips_float; left && track < TRACKS; track++) {
            QT_TRY(advance(pass, track, node, error));
        }
    }
    return QT_OK;
}

qt_status qt_run_sequential_pass(const qt_sim_state *sim, const qt_pass_visitor *visitor,
                                 qt_error *error) {
    QT_SCRATCH(arena);
    const qt_plan *plan = sim->plan;
    qt_sequential_pass *pass = create_pass(
        &arena, (qt_sequential_pass){plan, visitor, plan->model->graph, sim->evaluator->split,
                                     qt_node_runner_create(&arena, plan)});
    qt_values inputs = qt_graph_data_inputs(&arena, pass->graph);
    for (size_t batch = 0; batch < pass->split.count; batch++) {
        hold_inputs(pass, inputs, batch, pass->split.batches[batch].inputs);
    }
    return visit_nodes(pass, error);
}
