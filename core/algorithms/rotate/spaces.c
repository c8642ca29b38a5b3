/* Follows rotations through the operators that commute with them. A rotation acts on each run of
 * its size among a value's elements, and keeps the run's length and its mean. So reshaping does not
 * disturb it, and neither does anything that is the same all along the last axis. */
#include "core/algorithms/rotate/spaces.h"

#include "core/algorithms/rotate/visit.h"
#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/ops/traits.h"
#include "core/tensor/cast.h"

/* A term that is the same all along the last axis is its own rotation. */
static void add_term(qt_visit *at, size_t index) {
    if (!qt_is_uniform(at, index)) {
        qt_pass_on(at, index);
    }
}

static void trace_layer(qt_visit *at, const qt_layer *layer) {
    qt_spaces *all = at->all;
    const qt_value *weight = layer->stored;
    bool is_table = qt_layer_is(layer, QT_EMBEDDING);
    if (is_table ? !qt_weight_may_change(layer) : !qt_is_plain_product(layer)) {
        return;
    }
    for (int axis = 0; axis < 2 && all->weights[weight->id].count < 2; axis++) {
        QT_PUSH(qt_spaces_arena(all), all->weights[weight->id],
                (qt_channel_run){qt_axis_member(all, weight, axis), 0,
                                 weight->constant.shape.dims[axis], axis == 0});
    }
    at->inputs |= 1ULL << layer->weight_index;
    qt_give_output(at, 0, qt_axis_member(all, weight, is_table ? 1 : layer->channel_axis));
    if (is_table) {
        qt_obstruct(all, qt_axis_member(all, weight, 0), "it indexes a table");
        return;
    }
    qt_take_input(at, 0, qt_axis_member(all, weight, layer->reduction_axis));
    qt_space_of(all, qt_axis_member(all, weight, layer->reduction_axis))->feeds_layer = true;
    add_term(at, 2);
}

static void trace_quotient(qt_visit *at) {
    if (qt_is_uniform(at, 1)) {
        qt_pass_on(at, 0);
    }
}

static void trace_sum(qt_visit *at) {
    for (size_t index = 0; index < at->node->inputs.count; index++) {
        add_term(at, index);
    }
}

static void trace_where(qt_visit *at) {
    if (qt_is_uniform(at, 0)) {
        add_term(at, 1);
        add_term(at, 2);
    }
}

static void trace_concat(qt_visit *at) {
    for (size_t index = 0; index < at->node->inputs.count; index++) {
        qt_pass_on(at, index);
    }
}

static void trace_repetition(qt_visit *at) {
    qt_pass_on(at, 0);
}

static void trace_transpose(qt_visit *at) {
    qt_ints order = qt_attribute_ints(at->node, "perm");
    if (order.count &&
        qt_is_last_axis(at->all, qt_visited_input(at, 0), order.items[order.count - 1])) {
        qt_pass_on(at, 0);
    }
}

static void trace_gather(qt_visit *at) {
    if (!qt_is_last_axis(at->all, qt_visited_input(at, 0), qt_attribute_int(at->node, "axis", 0))) {
        qt_pass_on(at, 0);
    }
}

static void trace_gather_nd(qt_visit *at) {
    int64_t depth = qt_attribute_int(at->node, "batch_dims", 0) +
                    qt_seen_width(at->all, qt_visited_input(at, 1));
    if (depth < qt_seen_shape(at->all, qt_visited_input(at, 0))->rank) {
        qt_pass_on(at, 0);
    }
}

static void trace_slice(qt_visit *at) {
    const qt_tensor *axes = qt_value_constant(qt_visited_input(at, 3));
    bool keeps_last_axis = axes != NULL;
    for (int64_t index = 0; axes && index < qt_tensor_count(axes); index++) {
        keeps_last_axis &=
            !qt_is_last_axis(at->all, qt_visited_input(at, 0), qt_tensor_integer(axes, index));
    }
    if (keeps_last_axis) {
        qt_pass_on(at, 0);
    }
}

static const struct {
    qt_space_rule *trace;
    const char *op_types[4];
    const char *domain; /* NULL for the default one */
} rules[] = {
    {trace_sum, {"Add", "Sub", "Sum"}},
    {qt_trace_product, {"Mul"}},
    {trace_quotient, {"Div"}},
    {qt_trace_power, {"Pow"}},
    {qt_trace_reduction, {"ReduceMean", "ReduceSum", "ReduceL2"}},
    {trace_where, {"Where"}},
    {trace_concat, {"Concat"}},
    {trace_repetition, {"Expand", "Tile"}},
    {trace_transpose, {"Transpose"}},
    {trace_gather, {"Gather"}},
    {trace_gather_nd, {"GatherND"}},
    {trace_slice, {"Slice"}},
    {qt_trace_split, {"Split"}},
    {qt_trace_mixing, {"MatMul"}},
    {qt_trace_normalization,
     {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}},
    {qt_trace_attention, {"Attention"}},
    {qt_trace_skip_normalization,
     {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"},
     QT_MICROSOFT_DOMAIN},
    {qt_trace_group_query_attention, {"GroupQueryAttention"}, QT_MICROSOFT_DOMAIN},
    {qt_trace_multi_head_attention, {"MultiHeadAttention"}, QT_MICROSOFT_DOMAIN},
};

static void apply_rule(qt_visit *at) {
    const qt_node *node = at->node;
    const qt_layer *layer = at->all->plan->steps[node->id].layer;
    if (layer) {
        trace_layer(at, layer);
    } else if (qt_only_reshapes(node)) {
        qt_pass_on(at, 0);
    }
    for (size_t index = 0; !layer && index < QT_LENGTH(rules); index++) {
        if (qt_is_one_of(node->op_type, rules[index].op_types) &&
            qt_equal(node->domain, rules[index].domain ? rules[index].domain : "")) {
            rules[index].trace(at);
        }
    }
}

static void obstruct_others(const qt_visit *at, const qt_values *values, uint64_t accepted) {
    for (size_t index = 0; index < values->count; index++) {
        const qt_value *value = values->items[index];
        if (value && !(index < QT_MAX_VISITED_OPERANDS && accepted >> index & 1)) {
            qt_obstruct(at->all, qt_axis_member(at->all, value, 0), at->obstacle);
            qt_obstruct(at->all, qt_axis_member(at->all, value, 1), at->obstacle);
        }
    }
}

static void trace_node(qt_spaces *all, const qt_node *node) {
    if (qt_node_does(node, QT_READS_SHAPE)) {
        return;
    }
    const qt_value *result = qt_node_output(node, 0);
    bool has_run = result && all->observed.is_shaped[result->id];
    qt_visit at = {all, node};
    if (has_run && QT_MAX(node->inputs.count, node->outputs.count) <= QT_MAX_VISITED_OPERANDS) {
        apply_rule(&at);
    }
    if (!at.obstacle) {
        at.obstacle =
            qt_format(qt_spaces_arena(all), "'%s' (%s) %s", qt_node_label(node), node->op_type,
                      has_run ? "cannot take a rotation" : "got no input from the feeds");
    }
    obstruct_others(&at, &node->inputs, at.inputs);
    obstruct_others(&at, &node->outputs, at.outputs);
}

void qt_trace_spaces(qt_arena *arena, qt_spaces *all) {
    const qt_plan *plan = all->plan;
    size_t count = plan->model->values.count;
    all->members = qt_union_find_create(arena, 2 * count);
    all->spaces = QT_NEW_ARRAY(arena, qt_space, 2 * count);
    all->weights = QT_NEW_ARRAY(arena, qt_channel_runs, count);
    all->folded_norm = QT_NEW_ARRAY(arena, const qt_norm *, plan->model->node_count);
    for (size_t id = 0; id < count; id++) {
        const qt_value *value = plan->model->values.items[id];
        if (value->is_input || value->output_uses) {
            const char *obstacle = qt_format(arena, "'%s' is an %s of the %s", value->name,
                                             value->is_input ? "input" : "output",
                                             value->graph->owner ? "subgraph" : "model");
            qt_obstruct(all, qt_axis_member(all, value, 0), obstacle);
            qt_obstruct(all, qt_axis_member(all, value, 1), obstacle);
        }
    }
    for (size_t position = 0; position < plan->nodes.count; position++) {
        trace_node(all, plan->nodes.items[position]);
    }
    for (size_t index = 0; index < plan->activations.count; index++) {
        const qt_activation_quantizer *activation = plan->activations.items[index];
        const qt_value *value = activation->value;
        if (!qt_activation_needs_data(activation)) {
            qt_obstruct(all, qt_member_of(value),
                        qt_format(arena, "'%s' has a range that is given", value->name));
        }
    }
    /* A packed value is obstructed as a whole by its reader, so only its range is in question. */
    for (size_t index = 0; index < all->packed.count; index++) {
        qt_packed_value packed = all->packed.items[index];
        const qt_activation_quantizer *activation =
            plan->steps[packed.value->producer->id].outputs[0];
        if (activation && !qt_activation_needs_data(activation)) {
            qt_obstruct(all, packed.member,
                        qt_format(arena, "'%s' has a range that is given", packed.value->name));
        }
    }
}
