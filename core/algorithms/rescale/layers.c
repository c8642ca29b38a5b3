#include "core/algorithms/rescale/layers.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/sim/liveness.h"

#include "core/graph/constant.h"

static unsigned axis_bit(const qt_shape *shape, int axis) {
    return 1U << (axis < 0 ? axis + shape->rank : axis);
}

static qt_shape channel_shape(const qt_channels *channels, const qt_value *value, int axis) {
    const qt_shape *shape = &channels->observed.shapes[value->id];
    return qt_shape_on_axes(shape, axis_bit(shape, axis));
}

static const qt_value *data_of(const qt_scalable_layer *scalable) {
    return qt_node_input(scalable->layer->node, scalable->layer->data_index);
}

void qt_divide_constant(qt_channels *channels, const qt_node *node, size_t index,
                        qt_scale_map map) {
    const qt_tensor *constant = qt_value_constant(qt_node_input(node, index));
    if (!qt_node_input(node, index) || !map.ids) {
        return;
    }
    bool fits = constant && qt_is_quantizable(constant->dtype) && qt_tensor_count(constant) > 0 &&
                qt_tensor_count(constant) <= QT_MAX_SCALED_ELEMENTS;
    for (int axis = 0; fits && axis < map.shape.rank; axis++) {
        int own = axis - map.shape.rank + constant->shape.rank;
        int64_t size = map.shape.dims[axis];
        fits = size == 1 || (own >= 0 && constant->shape.dims[own] == size);
    }
    if (fits) {
        QT_PUSH(channels->variables.arena, channels->divided, (qt_divided){node, index, map});
    } else {
        qt_scale_map_make_unscalable(&channels->variables, map);
    }
}

/* A weight that is shared would be stored twice, and given scales fit only the weight as it is. */
static bool may_change_weight(const qt_layer *layer) {
    const qt_node *node = layer->node;
    bool is_matrix = qt_layer_is(layer, QT_LINEAR) && layer->stored->constant.shape.rank == 2;
    return (is_matrix || qt_layer_is(layer, QT_CONVOLUTION)) && layer->stored->uses.count == 1 &&
           qt_node_input(node, layer->weight_index) == layer->stored &&
           !(layer->weight && layer->weight->spec.observer == QT_OBSERVER_FIXED);
}

static void free_outputs(qt_channels *channels, qt_scalable_layer *scalable) {
    const qt_node *node = scalable->layer->node;
    qt_shape shape = channel_shape(channels, node->outputs.items[0], scalable->result->axis);
    scalable->outputs = qt_scale_map_create(&channels->variables, shape);
    qt_scale_map bias = {
        qt_layer_is(scalable->layer, QT_CONVOLUTION) ? QT_SHAPE(scalable->result->count) : shape,
        scalable->outputs.ids};
    qt_divide_constant(channels, node, 2, bias);
}

bool qt_trace_layer(qt_channels *channels, const qt_layer *layer) {
    const qt_node *node = layer->node;
    const qt_shape *weight = &layer->stored->constant.shape;
    const qt_layer_channel_stats *input = &channels->observed.inputs[node->id];
    const qt_layer_channel_stats *result = &channels->observed.results[node->id];
    if (!may_change_weight(layer) || !input->energies || !result->energies) {
        return false;
    }
    qt_arena *arena = channels->variables.arena;
    qt_scalable_layer *scalable = QT_NEW(arena, qt_scalable_layer);
    int64_t groups = qt_layer_is(layer, QT_CONVOLUTION) ? qt_attribute_int(node, "group", 1) : 1;
    *scalable = (qt_scalable_layer){.layer = layer,
                                    .groups = groups,
                                    .taps = qt_shape_product(weight, 2, weight->rank),
                                    .input = input,
                                    .result = result};
    qt_shape shape = channel_shape(channels, data_of(scalable), input->axis);
    qt_scale_map read = qt_scale_map_keep_axes(
        &channels->variables, channels->maps[data_of(scalable)->id], axis_bit(&shape, input->axis));
    scalable->inputs = qt_scale_map_spread(arena, read, shape);
    if (qt_node_input(node, 2)) {
        qt_scale_map_make_unscalable(&channels->variables,
                                     channels->maps[qt_node_input(node, 2)->id]);
    }
    free_outputs(channels, scalable);
    channels->maps[node->outputs.items[0]->id] = scalable->outputs;
    QT_PUSH(arena, channels->layers, scalable);
    return true;
}

/* Where every operator's inputs are quantized, a Mul's would be too, and nothing is won. */
static bool may_multiply(const qt_channels *channels, const qt_activation_quantizer *activation) {
    return !activation || (qt_activation_needs_data(activation) &&
                           channels->plan->qconfig->target.placement != QT_PLACE_EVERYWHERE);
}

void qt_multiply_inputs(qt_channels *channels, qt_layer_test *wants) {
    qt_arena *arena = channels->variables.arena;
    size_t *shared = QT_NEW_ARRAY(arena, size_t, channels->plan->model->values.count); /* from 1 */
    for (size_t index = 0; index < channels->layers.count; index++) {
        qt_scalable_layer *scalable = channels->layers.items[index];
        const qt_value *data = data_of(scalable);
        if (!wants(scalable->layer) || !may_multiply(channels, scalable->layer->input) ||
            !qt_scale_map_is_unscalable(&channels->variables, scalable->inputs)) {
            continue;
        }
        /* A Mul serves the readers in one graph. */
        const qt_scalable_layers *readers =
            shared[data->id] ? &channels->multipliers.items[shared[data->id] - 1].readers : NULL;
        if (!readers || readers->items[0]->layer->node->graph != scalable->layer->node->graph) {
            qt_scale_map map = qt_scale_map_create(&channels->variables, scalable->inputs.shape);
            QT_PUSH(arena, channels->multipliers,
                    (qt_multiplier){data, scalable->layer->stored->constant.dtype, map,
                                    .activation = scalable->layer->input});
            shared[data->id] = channels->multipliers.count;
        }
        qt_multiplier *multiplier = &channels->multipliers.items[shared[data->id] - 1];
        if (qt_shape_equal(&multiplier->map.shape, &scalable->inputs.shape)) {
            scalable->inputs = multiplier->map;
            QT_PUSH(arena, multiplier->readers, scalable);
        }
    }
}

/* By value id: whether some layer's result depends on it, and on more than its peaks. */
static const bool *find_hidden_values(const qt_channels *channels) {
    const qt_plan *plan = channels->plan;
    bool *is_hidden = QT_NEW_ARRAY(channels->variables.arena, bool, plan->model->values.count);
    for (const qt_node *node = plan->model->graph->last; node; node = node->previous) {
        bool leads_on = plan->steps[node->id].layer;
        for (size_t index = 0; index < node->outputs.count; index++) {
            leads_on |= qt_node_output(node, index) && is_hidden[node->outputs.items[index]->id];
        }
        if (leads_on && !qt_node_is(node, "GlobalMaxPool") && !qt_node_is(node, "ReduceMax")) {
            qt_mark_values(is_hidden, &node->inputs);
        }
    }
    return is_hidden;
}

/* A last layer's channels are classes, and calibration has not seen them all win. Nor has it seen
 * all those fire of which only the largest element is kept. */
void qt_multiply_results(qt_channels *channels) {
    const bool *is_hidden = find_hidden_values(channels);
    for (size_t index = 0; index < channels->layers.count; index++) {
        qt_scalable_layer *scalable = channels->layers.items[index];
        const qt_layer *layer = scalable->layer;
        if (!qt_layer_is(layer, QT_CONVOLUTION) || !is_hidden[layer->result->id] ||
            !layer->output || layer->output->scale_owner != layer->output ||
            !may_multiply(channels, layer->output) ||
            !qt_scale_map_is_unscalable(&channels->variables, scalable->outputs)) {
            continue;
        }
        free_outputs(channels, scalable);
        const qt_value *value = layer->result;
        if (qt_node_is(channels->plan->steps[layer->node->id].folded, "Relu")) {
            channels->maps[value->id] = scalable->outputs;
            value = layer->output->value;
        }
        QT_PUSH(channels->variables.arena, channels->multipliers,
                (qt_multiplier){value, layer->stored->constant.dtype, scalable->outputs,
                                .activation = layer->output});
    }
}

/* A weight whose input channels come first is read one of them at a time. */
static void load_columns(qt_arena *arena, const qt_scalable_layer *scalable, const qt_rows *rows) {
    int64_t per_group = scalable->result->count / scalable->groups;
    int64_t length = per_group * scalable->taps;
    float *line = qt_arena_buffer(arena, (size_t)length, sizeof *line);
    int64_t first_row = 0;
    for (int64_t group = 0; group < scalable->groups; group++) {
        int64_t end_row = first_row;
        while (end_row < rows->count && rows->channels[end_row] / per_group == group) {
            end_row++;
        }
        for (int64_t input = 0; input < rows->width; input++) {
            qt_constant_load_row(scalable->layer->stored, group * rows->width + input, line);
            for (int64_t row = first_row; row < end_row; row++) {
                const float *from =
                    line + (rows->channels[row] - group * per_group) * scalable->taps;
                float *to = rows->weights + (row * rows->width + input) * scalable->taps;
                for (int64_t tap = 0; tap < scalable->taps; tap++) {
                    to[tap] = from[tap];
                }
            }
        }
        first_row = end_row;
    }
}

qt_rows qt_scalable_layer_rows(qt_arena *arena, const qt_scalable_layer *scalable,
                               int64_t max_rows) {
    int64_t outputs = scalable->result->count;
    qt_rows rows = {scalable->groups > 1 ? outputs : QT_MIN(outputs, max_rows),
                    scalable->input->count / scalable->groups};
    int64_t length = rows.width * scalable->taps;
    rows.channels = QT_NEW_ARRAY(arena, int64_t, (size_t)rows.count);
    rows.weights = qt_arena_buffer(arena, (size_t)(rows.count * length), sizeof(float));
    for (int64_t row = 0; row < rows.count; row++) {
        rows.channels[row] = row * outputs / rows.count;
        if (scalable->layer->channel_axis == 0) {
            qt_constant_load_row(scalable->layer->stored, rows.channels[row],
                                 rows.weights + row * length);
        }
    }
    if (scalable->layer->channel_axis != 0) {
        load_columns(arena, scalable, &rows);
    }
    qt_constant_evict(scalable->layer->stored);
    return rows;
}
