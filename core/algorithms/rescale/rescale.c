#include "core/algorithms/rescale/rescale.h"

#include "core/calib/stats/rescaled.h"
#include "core/graph/clone.h"
#include "core/passes/weights.h"

#include <math.h>

#include "core/base/log.h"
#include "core/graph/constant.h"

typedef struct {
    const qt_channels *channels;
    const qt_stats *stats;
    qt_arena *arena;
    qt_model *model;
    qt_node **nodes; /* the copies, by id */
    qt_rescaled_values changed;
    bool overflows; /* a scaled number does not fit its type */
} scale_writer;

static bool changes(const qt_channels *channels, qt_scale_map map) {
    int64_t count = qt_scale_map_count(map);
    for (int64_t index = 0; index < count; index++) {
        if (qt_channel_scale(channels, map.ids[index]) != 1) {
            return true;
        }
    }
    return false;
}

static float *scales_of(qt_arena *arena, const qt_channels *channels, qt_scale_map map,
                        qt_shape shape) {
    const int32_t *ids = qt_scale_map_spread(arena, map, shape).ids;
    int64_t count = qt_shape_product(&shape, 0, shape.rank);
    float *scales = QT_NEW_ARRAY(arena, float, (size_t)count);
    for (int64_t index = 0; index < count; index++) {
        scales[index] = qt_channel_scale(channels, ids[index]);
    }
    return scales;
}

/* Returns false if a number does not fit the type. */
static bool store(qt_tensor *tensor, int64_t first, int64_t count, const float *numbers) {
    float highest = (float)qt_traits(tensor->dtype)->highest;
    bool fits = true;
    for (int64_t index = 0; index < count; index++) {
        fits &= fabsf(numbers[index]) <= highest;
    }
    qt_store_floats(tensor, first, count, numbers);
    return fits;
}

static void scale_weight(scale_writer *work, const qt_scalable_layer *scalable) {
    const qt_channels *channels = work->channels;
    if (!changes(channels, scalable->inputs) && !changes(channels, scalable->outputs)) {
        return;
    }
    QT_SCRATCH(scratch);
    const float *inputs = scales_of(&scratch, channels, scalable->inputs, scalable->inputs.shape);
    float *outputs = scales_of(&scratch, channels, scalable->outputs, scalable->outputs.shape);
    for (int64_t channel = 0; channel < scalable->result->count; channel++) {
        outputs[channel] = 1 / outputs[channel];
    }
    bool outputs_come_first = scalable->layer->channel_axis == 0;
    qt_weight_factors factors = {.groups = scalable->groups,
                                 .rows = outputs_come_first ? outputs : inputs,
                                 .columns = outputs_come_first ? inputs : outputs};
    qt_value *weight = work->model->values.items[scalable->layer->stored->id];
    work->overflows |= !qt_constant_rescale(weight, factors);
}

static qt_status make_constant(scale_writer *work, qt_dtype dtype, qt_shape shape,
                               const float *numbers, qt_tensor **made, qt_error *error) {
    *made = qt_arena_tensors(work->arena, 1);
    QT_TRY(qt_tensor_create(*made, dtype, shape, error));
    work->overflows |= !store(*made, 0, qt_tensor_count(*made), numbers);
    return QT_OK;
}

static qt_status divide_constant(scale_writer *work, const qt_divided *divided, qt_error *error) {
    qt_node *node = work->nodes[divided->node->id];
    const qt_tensor *constant = &qt_node_input(node, divided->index)->constant;
    float *numbers = scales_of(work->arena, work->channels, divided->map, constant->shape);
    for (int64_t index = 0; index < qt_tensor_count(constant); index++) {
        numbers[index] = (float)qt_tensor_double(constant, index) / numbers[index];
    }
    qt_tensor *made = NULL;
    QT_TRY(make_constant(work, constant->dtype, constant->shape, numbers, &made, error));
    qt_replace_constant(node, divided->index, made);
    return QT_OK;
}

/* Notes that the value of this name is the original divided by the map's scales. */
static void note_change(scale_writer *work, const char *name, const qt_value *original,
                        qt_scale_map map, const qt_value *observed) {
    const qt_shape *shape = &work->channels->observed.shapes[original->id];
    qt_rescaled_value change = {name, original->name, observed->name};
    int axis = 0;
    if (qt_stats_channels(work->stats, original->name, shape, &axis) &&
        !(qt_scale_map_axes(map) & ~(1U << axis))) {
        change.divisors =
            scales_of(work->arena, work->channels, map, qt_shape_on_axes(shape, 1U << axis));
    }
    QT_PUSH(work->arena, work->changed, change);
}

static qt_status make_factors(scale_writer *work, const qt_multiplier *multiplier,
                              qt_value **factors, qt_error *error) {
    qt_shape shape = multiplier->map.shape;
    float *numbers = scales_of(work->arena, work->channels, multiplier->map, shape);
    int64_t count = qt_shape_product(&shape, 0, shape.rank);
    for (int64_t index = 0; multiplier->readers.count && index < count; index++) {
        numbers[index] = 1 / numbers[index];
    }
    qt_shape trimmed = {0}; /* so that it serves an input of any rank */
    for (int axis = 0; axis < shape.rank; axis++) {
        if (trimmed.rank || shape.dims[axis] > 1) {
            trimmed.dims[trimmed.rank++] = shape.dims[axis];
        }
    }
    qt_tensor *made = NULL;
    QT_TRY(make_constant(work, multiplier->dtype, trimmed, numbers, &made, error));
    *factors = qt_constant_derive(work->model->graph, multiplier->value->name, "factors",
                                  qt_tensor_share(made));
    return QT_OK;
}

static qt_status insert_mul(scale_writer *work, const qt_multiplier *multiplier, qt_error *error) {
    qt_value *value = work->model->values.items[multiplier->value->id];
    const qt_scalable_layers *readers = &multiplier->readers;
    qt_value *factors = NULL;
    QT_TRY(make_factors(work, multiplier, &factors, error));
    qt_node *beside =
        readers->count ? work->nodes[readers->items[0]->layer->node->id] : value->producer;
    qt_value *scaled = qt_value_derive(beside->graph, value->name, "scaled");
    scaled->type = (qt_type){multiplier->dtype, value->type.rank};
    qt_node *mul = NULL;
    if (readers->count) {
        mul = qt_node_emit(beside, "Mul", scaled, QT_VALUES(value, factors));
    } else {
        qt_node_set_output(beside, 0, scaled);
        mul = qt_node_emit(beside, "Mul", value, QT_VALUES(scaled, factors));
        qt_node_move(mul, value->graph, beside->next);
    }
    mul->module = beside->module;
    for (size_t index = 0; index < readers->count; index++) {
        const qt_layer *layer = readers->items[index]->layer;
        qt_node_set_input(work->nodes[layer->node->id], layer->data_index, scaled);
    }
    note_change(work, scaled->name, multiplier->value, multiplier->map,
                multiplier->activation ? multiplier->activation->value : multiplier->value);
    return QT_OK;
}

static qt_status write_scales(scale_writer *work, qt_error *error) {
    const qt_channels *channels = work->channels;
    for (size_t index = 0; index < channels->layers.count; index++) {
        scale_weight(work, channels->layers.items[index]);
    }
    for (size_t index = 0; index < channels->divided.count; index++) {
        if (changes(channels, channels->divided.items[index].map)) {
            QT_TRY(divide_constant(work, &channels->divided.items[index], error));
        }
    }
    for (size_t index = 0; index < channels->multipliers.count; index++) {
        if (changes(channels, channels->multipliers.items[index].map)) {
            QT_TRY(insert_mul(work, &channels->multipliers.items[index], error));
        }
    }
    for (size_t id = 0; id < channels->plan->model->values.count; id++) {
        const qt_value *value = channels->plan->model->values.items[id];
        if (changes(channels, channels->maps[id])) {
            note_change(work, value->name, value, channels->maps[id], value);
        }
    }
    return QT_OK;
}

static qt_status write_copy(const qt_sim_state *sim, const qt_channels *channels,
                            const qt_model **model, const qt_stats **stats, qt_error *error) {
    qt_arena *arena = channels->variables.arena;
    const qt_plan *plan = sim->plan;
    scale_writer work = {.channels = channels,
                         .stats = sim->stats,
                         .arena = arena,
                         .model = qt_model_adopt(plan->arena, qt_model_clone(plan->model)),
                         .nodes = QT_NEW_ARRAY(arena, qt_node *, plan->model->node_count)};
    qt_nodes nodes = qt_graph_all_nodes(arena, work.model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        work.nodes[nodes.items[index]->id] = nodes.items[index];
    }
    QT_TRY(write_scales(&work, error));
    if (work.overflows) {
        return QT_OK;
    }
    *model = work.model;
    return qt_stats_rescale(plan->arena, sim->stats, work.model, &work.changed,
                            plan->activations.count > 0, stats, error);
}

static bool serves(const qt_scalable_layers *layers, qt_layer_test *wants) {
    for (size_t index = 0; index < layers->count; index++) {
        if (wants(layers->items[index]->layer)) {
            return true;
        }
    }
    return false;
}

static qt_scale_groups wanted_groups(qt_arena *arena, qt_scale_groups groups,
                                     const qt_rescaling *rescaling) {
    qt_scale_groups wanted = {0};
    for (size_t index = 0; index < groups.count; index++) {
        const qt_scale_group *group = &groups.items[index];
        if (serves(&group->sinks, rescaling->wants) ||
            (group->needs_mul && serves(&group->sources, rescaling->wants))) {
            QT_PUSH(arena, wanted, *group);
        }
    }
    return wanted;
}

/* It would take the same scales in every reader, even in a branch that no sample has shown. */
static void note_shared_weights(const qt_plan *plan, qt_layer_test *wants) {
    size_t count = 0;
    const char *first = NULL;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (wants(layer) && layer->stored->uses.count > 1 && !layer->tied && !count++) {
            first = layer->node->name;
        }
    }
    if (count) {
        qt_note("channels are not rescaled in layers that share a weight: '%s' and %zu more", first,
                count - 1);
    }
}

qt_status qt_rescale(const qt_sim_state *sim, const qt_rescaling *rescaling, const qt_model **model,
                     const qt_stats **stats, qt_error *error) {
    QT_SCRATCH(arena);
    qt_channels channels = {sim->plan, .variables = qt_union_find_create(&arena, 1),
                            .importances = rescaling->importances};
    note_shared_weights(sim->plan, rescaling->wants);
    QT_TRY(qt_collect_channel_stats(&arena, sim, rescaling->rows, &channels.observed, error));
    qt_trace_channels(&channels);
    if (rescaling->multiplies_inputs) {
        qt_multiply_inputs(&channels, rescaling->wants);
    }
    if (rescaling->multiplies_results) {
        qt_multiply_results(&channels);
    }
    qt_scale_groups groups =
        wanted_groups(&arena, qt_find_scale_groups(&channels, sim->stats), rescaling);
    rescaling->choose(&channels, &groups, rescaling->alpha);
    for (size_t variable = 0; variable < channels.variables.parents.count; variable++) {
        if (channels.scales[variable] != 1) {
            return write_copy(sim, &channels, model, stats, error);
        }
    }
    return QT_OK;
}
