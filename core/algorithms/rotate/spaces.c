/* Follows rotations through the operators that commute with them. A rotation acts on each run of
 * its size among a value's elements, and keeps the run's length and its mean. So reshaping does not
 * disturb it, and neither does anything that is the same all along the last axis. */
#include "core/algorithms/rotate/spaces.h"

#include "core/ops/traits.h"
#include "core/passes/weights.h"

enum {
    MAX_LOOK_AHEAD = 16, /* nodes between a norm and a layer */
    MAX_OPERANDS = 64,
};

/* A node's turn. Whatever its rule does not accept has to stay as it is. */
typedef struct {
    qt_spaces *all;
    const qt_node *node;
    uint64_t inputs; /* that are accepted, as bits */
    uint64_t outputs;
    const char *obstacle; /* for the others, if there is more to say than the node's name */
} visit;

static qt_arena *arena_of(const qt_spaces *all) {
    return all->members.arena;
}

static int32_t member_of(const qt_value *value) {
    return (int32_t)value->id;
}

static int32_t axis_member(const qt_spaces *all, const qt_value *weight, int axis) {
    return member_of(weight) + (axis ? 0 : (int32_t)all->plan->model->values.count);
}

static const qt_shape *shape_of(const qt_spaces *all, const qt_value *value) {
    return qt_value_constant(value) ? &value->constant.shape : &all->observed.shapes[value->id];
}

static int64_t width_of(const qt_spaces *all, const qt_value *value) {
    const qt_shape *shape = shape_of(all, value);
    return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

static bool is_last_axis(const qt_spaces *all, const qt_value *value, int64_t axis) {
    return axis == -1 || axis == shape_of(all, value)->rank - 1;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

static void obstruct(qt_spaces *all, int32_t member, const char *obstacle) {
    qt_space *space = qt_space_of(all, member);
    space->obstacle = space->obstacle ? space->obstacle : obstacle;
}

static qt_space *fit_size(qt_spaces *all, int32_t member, int64_t width) {
    qt_space *space = qt_space_of(all, member);
    space->size = common_divisor(space->size, width);
    return space;
}

static void join(qt_spaces *all, int32_t a, int32_t b) {
    qt_space *first = qt_space_of(all, a);
    qt_space *second = qt_space_of(all, b);
    if (first != second) {
        qt_union_find_join(&all->members, a, b);
        *qt_space_of(all, a) = (qt_space){common_divisor(first->size, second->size),
                                          first->obstacle ? first->obstacle : second->obstacle,
                                          first->is_normalized || second->is_normalized,
                                          first->is_attended || second->is_attended,
                                          first->feeds_layer || second->feeds_layer,
                                          first->products + second->products};
    }
}

static const qt_value *input_of(const visit *at, size_t index) {
    return qt_node_input(at->node, index);
}

static const qt_value *result_of(const visit *at) {
    return at->node->outputs.items[0];
}

static void add_constant(qt_spaces *all, const qt_node *node, size_t index, qt_channel_run run) {
    QT_PUSH(arena_of(all), all->constants, (qt_rotated_constant){{node, index}, run});
}

/* Puts an input, if it is there, into the member's space. Of a constant that is a copy, so it still
 * has to stay as it is where it is a weight too. */
static void take(visit *at, size_t index, int32_t member) {
    const qt_value *value = input_of(at, index);
    if (!value) {
        return;
    }
    int64_t width = width_of(at->all, value);
    if (qt_value_constant(value)) {
        if (!qt_is_quantizable(value->constant.dtype) || !qt_tensor_count(&value->constant)) {
            obstruct(at->all, member, "it meets a constant that is empty or holds no floats");
        }
        add_constant(at->all, at->node, index, (qt_channel_run){member, 0, width});
    } else {
        join(at->all, member_of(value), member);
        at->inputs |= 1ULL << index;
    }
    fit_size(at->all, member, width);
}

static void give(visit *at, size_t index, int32_t member) {
    const qt_value *value = qt_node_output(at->node, index);
    if (value) {
        join(at->all, member_of(value), member);
        fit_size(at->all, member, width_of(at->all, value));
        at->outputs |= 1ULL << index;
    }
}

static void pass_on(visit *at, size_t index) {
    take(at, index, member_of(result_of(at)));
    give(at, 0, member_of(result_of(at)));
}

static bool is_uniform(const visit *at, size_t index) {
    return input_of(at, index) && width_of(at->all, input_of(at, index)) == 1;
}

/* A term that is the same all along the last axis is its own rotation. */
static void add_term(visit *at, size_t index) {
    if (!is_uniform(at, index)) {
        pass_on(at, index);
    }
}

static bool is_free(const qt_layer *layer) {
    return layer && qt_node_input(layer->node, layer->weight_index) == layer->stored &&
           !(layer->weight && layer->weight->spec.observer == QT_OBSERVER_FIXED);
}

static bool is_plain_product(const qt_layer *layer) {
    return is_free(layer) && qt_layer_is_dense(layer) &&
           !qt_attribute_int(layer->node, "transA", 0) &&
           qt_attribute_float(layer->node, "alpha", 1) == 1 &&
           qt_attribute_float(layer->node, "beta", 1) == 1;
}

static void trace_layer(visit *at, const qt_layer *layer) {
    qt_spaces *all = at->all;
    const qt_value *weight = layer->stored;
    bool is_table = qt_layer_is(layer, QT_EMBEDDING);
    if (is_table ? !is_free(layer) : !is_plain_product(layer)) {
        return;
    }
    for (int axis = 0; axis < 2 && all->weights[weight->id].count < 2; axis++) {
        QT_PUSH(arena_of(all), all->weights[weight->id],
                (qt_channel_run){axis_member(all, weight, axis), 0,
                                 weight->constant.shape.dims[axis], axis == 0});
    }
    at->inputs |= 1ULL << layer->weight_index;
    give(at, 0, axis_member(all, weight, is_table ? 1 : layer->channel_axis));
    if (is_table) {
        obstruct(all, axis_member(all, weight, 0), "it indexes a table");
        return;
    }
    take(at, 0, axis_member(all, weight, layer->reduction_axis));
    qt_space_of(all, axis_member(all, weight, layer->reduction_axis))->feeds_layer = true;
    add_term(at, 2);
}

static bool only_reshapes(const qt_node *node) {
    return qt_node_does(node, QT_RESHAPES) ||
           (qt_node_is(node, "Cast") && qt_is_quantizable(qt_attribute_int(node, "to", 0)));
}

/* Who gets a norm's result. */
typedef struct {
    qt_nodes layers; /* with a weight of their own */
    bool has_shared_weight;
    bool has_others;
} norm_readers;

static void find_readers(qt_spaces *all, const qt_value *value, int depth, norm_readers *found) {
    for (size_t index = 0; index < value->uses.count; index++) {
        qt_use use = value->uses.items[index];
        const qt_layer *layer = use.node ? all->plan->steps[use.node->id].layer : NULL;
        const qt_value *result = use.node ? qt_node_output(use.node, 0) : NULL;
        bool may_follow =
            result && depth < MAX_LOOK_AHEAD && width_of(all, result) == width_of(all, value);
        if (is_plain_product(layer) && use.index == 0) {
            found->has_shared_weight |= layer->stored->uses.count > 1;
            QT_PUSH(arena_of(all), found->layers, use.node);
        } else if (may_follow && only_reshapes(use.node)) {
            find_readers(all, result, depth + 1, found);
        } else if (may_follow && qt_node_is(use.node, "Mul") &&
                   qt_is_one_number(qt_node_input(use.node, !use.index))) {
            found->has_others = true; /* as ahead of T5's tied output layer */
            find_readers(all, result, depth + 1, found);
        } else {
            found->has_others |= !qt_node_does(use.node, QT_READS_SHAPE);
        }
    }
}

static bool is_by_channel(const qt_spaces *all, const qt_value *value, int64_t width) {
    const qt_tensor *constant = qt_value_constant(value);
    return constant && qt_is_quantizable(constant->dtype) && qt_tensor_count(constant) == width &&
           width_of(all, value) == width;
}

/* The bias of a norm that is spelled out. */
static qt_node_operand added_bias(const qt_spaces *all, const qt_value *scaled) {
    const qt_node *add = qt_value_only_reader(scaled);
    size_t index = qt_node_is(add, "Add") && qt_node_input(add, 0) == scaled;
    return qt_node_is(add, "Add") &&
                   is_by_channel(all, qt_node_input(add, index), width_of(all, scaled))
               ? (qt_node_operand){add, index}
               : (qt_node_operand){0};
}

/* Returns false if the node's scale and bias are not constants for each channel. */
static bool add_norm(visit *at, size_t data, size_t scale, qt_node_operand bias) {
    qt_spaces *all = at->all;
    int64_t width = width_of(all, input_of(at, data));
    if (qt_value_constant(input_of(at, data)) || !is_by_channel(all, input_of(at, scale), width) ||
        (bias.node && !is_by_channel(all, qt_node_input(bias.node, bias.index), width))) {
        return false;
    }
    qt_norm *norm = QT_NEW(arena_of(all), qt_norm);
    *norm = (qt_norm){{at->node, scale}, bias, member_of(input_of(at, data)), QT_NORM_FOLDS};
    QT_PUSH(arena_of(all), all->norms, norm);
    norm_readers readers = {0};
    find_readers(all, (bias.node ? bias.node : at->node)->outputs.items[0], 0, &readers);
    if (readers.has_shared_weight || readers.has_others) {
        norm->fate = readers.has_shared_weight ? QT_NORM_STAYS_IN : QT_NORM_LEAVES;
        norm->bias.node = bias.node == at->node ? bias.node : NULL; /* an Add follows the product */
    }
    for (size_t index = 0; norm->fate == QT_NORM_FOLDS && index < readers.layers.count; index++) {
        all->folded_norm[readers.layers.items[index]->id] = norm;
    }
    take(at, data, norm->member);
    qt_space *space = qt_space_of(all, norm->member);
    space->is_normalized = true;
    space->products += norm->fate != QT_NORM_FOLDS;
    if (norm->fate == QT_NORM_LEAVES) {
        at->obstacle = qt_format(arena_of(all), "more than layers read the result of '%s'",
                                 qt_node_label(at->node));
    } else {
        give(at, 0, norm->member);
    }
    return true;
}

static qt_node_operand own_bias(const visit *at, size_t index) {
    return (qt_node_operand){input_of(at, index) ? at->node : NULL, index};
}

static void trace_normalization(visit *at) {
    if (is_last_axis(at->all, input_of(at, 0), qt_attribute_int(at->node, "axis", -1))) {
        add_norm(at, 0, 1, own_bias(at, 2));
    }
}

/* The sum's terms come first, and one more last. The sum is the fourth output. */
static void trace_skip_normalization(visit *at) {
    bool has_bias = qt_equal(at->node->op_type, "SkipLayerNormalization");
    if (add_norm(at, 0, 2, has_bias ? own_bias(at, 3) : (qt_node_operand){0})) {
        int32_t member = member_of(input_of(at, 0));
        take(at, 1, member);
        take(at, has_bias ? 4 : 3, member);
        give(at, 3, member);
    }
}

static bool reduces_last_axis(const qt_spaces *all, const qt_node *node) {
    const qt_tensor *listed = qt_value_constant(qt_node_input(node, 1));
    qt_ints axes = qt_attribute_ints(node, "axes");
    return (listed ? (size_t)qt_tensor_count(listed) : axes.count) == 1 &&
           is_last_axis(all, qt_node_input(node, 0),
                        listed ? qt_tensor_integer(listed, 0) : axes.items[0]);
}

static void trace_reduction(visit *at) {
    if (reduces_last_axis(at->all, at->node)) {
        take(at, 0, member_of(input_of(at, 0)));
    }
}

/* Squares are no rotation of the old ones, but their sum is the old sum. */
static void trace_squares(visit *at) {
    const qt_node *reader = qt_value_only_reader(result_of(at));
    if ((qt_node_is(reader, "ReduceMean") || qt_node_is(reader, "ReduceSum")) &&
        reduces_last_axis(at->all, reader)) {
        pass_on(at, 0);
        at->inputs |= 2; /* the same value again, or the exponent */
    }
}

static void trace_power(visit *at) {
    if (qt_is_one_number(input_of(at, 1)) && qt_tensor_double(&input_of(at, 1)->constant, 0) == 2) {
        trace_squares(at);
    }
}

static void trace_product(visit *at) {
    size_t factor = qt_value_constant(input_of(at, 1)) != NULL;
    if (input_of(at, 0) == input_of(at, 1)) {
        trace_squares(at);
    } else if (is_uniform(at, 0) || is_uniform(at, 1)) {
        pass_on(at, is_uniform(at, 0));
    } else {
        add_norm(at, !factor, factor, added_bias(at->all, result_of(at)));
    }
}

static void trace_quotient(visit *at) {
    if (is_uniform(at, 1)) {
        pass_on(at, 0);
    }
}

static void trace_sum(visit *at) {
    for (size_t index = 0; index < at->node->inputs.count; index++) {
        add_term(at, index);
    }
}

static void trace_where(visit *at) {
    if (is_uniform(at, 0)) {
        add_term(at, 1);
        add_term(at, 2);
    }
}

static void trace_concat(visit *at) {
    for (size_t index = 0; index < at->node->inputs.count; index++) {
        pass_on(at, index);
    }
}

static void trace_repetition(visit *at) {
    pass_on(at, 0);
}

static void trace_transpose(visit *at) {
    qt_ints order = qt_attribute_ints(at->node, "perm");
    if (order.count && is_last_axis(at->all, input_of(at, 0), order.items[order.count - 1])) {
        pass_on(at, 0);
    }
}

static void trace_gather(visit *at) {
    if (!is_last_axis(at->all, input_of(at, 0), qt_attribute_int(at->node, "axis", 0))) {
        pass_on(at, 0);
    }
}

static void trace_gather_nd(visit *at) {
    int64_t depth =
        qt_attribute_int(at->node, "batch_dims", 0) + width_of(at->all, input_of(at, 1));
    if (depth < shape_of(at->all, input_of(at, 0))->rank) {
        pass_on(at, 0);
    }
}

static void trace_slice(visit *at) {
    const qt_tensor *axes = qt_value_constant(input_of(at, 3));
    bool keeps_last_axis = axes != NULL;
    for (int64_t index = 0; axes && index < qt_tensor_count(axes); index++) {
        keeps_last_axis &= !is_last_axis(at->all, input_of(at, 0), qt_tensor_integer(axes, index));
    }
    if (keeps_last_axis) {
        pass_on(at, 0);
    }
}

static bool has_one_reader(const qt_value *value) {
    size_t count = 0;
    for (size_t index = 0; index < value->uses.count; index++) {
        count += !qt_node_does(value->uses.items[index].node, QT_READS_SHAPE);
    }
    return count == 1;
}

/* Has the layer that makes the first input rotate some of its channels. False if there is none. */
static bool unpack(visit *at, qt_channel_run run) {
    qt_spaces *all = at->all;
    const qt_value *value = input_of(at, 0);
    int64_t width = width_of(all, value);
    while (value->producer && has_one_reader(value) && width_of(all, value) == width) {
        const qt_node *node = value->producer;
        const qt_layer *layer = all->plan->steps[node->id].layer;
        QT_PUSH(arena_of(all), all->packed, (qt_packed_value){value, run.member});
        size_t bias = layer ? 2 : qt_value_constant(qt_node_input(node, 1)) != NULL;
        bool has_bias = layer ? qt_node_input(node, 2) != NULL : qt_node_is(node, "Add");
        if (has_bias ? !is_by_channel(all, qt_node_input(node, bias), width)
                     : !layer && !only_reshapes(node)) {
            return false;
        }
        if (has_bias) {
            add_constant(all, node, bias, run);
        }
        if (layer) {
            run.is_first_axis = layer->channel_axis == 0;
            QT_PUSH(arena_of(all), all->weights[layer->stored->id], run);
            return is_plain_product(layer) && layer->stored->uses.count == 1;
        }
        value = qt_node_input(node, has_bias && !bias);
    }
    return false;
}

static void trace_split(visit *at) {
    const qt_value *whole = input_of(at, 0);
    bool parts_channels = is_last_axis(at->all, whole, qt_attribute_int(at->node, "axis", 0));
    int64_t first = 0;
    for (size_t index = 0; qt_node_output(at->node, index); index++) {
        const qt_value *part = qt_node_output(at->node, index);
        qt_channel_run run = {member_of(part), first, width_of(at->all, part)};
        first += run.count;
        if (!parts_channels) {
            take(at, 0, run.member);
        }
        if (!parts_channels || (first <= width_of(at->all, whole) && unpack(at, run))) {
            give(at, index, run.member);
        }
    }
}

/* Attention's scores times its values. */
static void trace_mixing(visit *at) {
    if (shape_of(at->all, input_of(at, 1))->rank > 2) {
        pass_on(at, 1);
        qt_space_of(at->all, member_of(result_of(at)))->is_attended = true;
    }
}

/* The values are the third input, and their cache after the step is the third output. */
static void attend(visit *at, size_t past, const char *heads_key) {
    int32_t member = member_of(result_of(at));
    int64_t width = width_of(at->all, result_of(at));
    int64_t heads = qt_attribute_int(at->node, heads_key, 0);
    int64_t head = shape_of(at->all, result_of(at))->rank == 3 && heads > 0 ? width / heads : width;
    int64_t values = head * qt_attribute_int(at->node, "kv_num_heads", 0);
    int64_t packed = width_of(at->all, input_of(at, 0));
    qt_space_of(at->all, member)->is_attended = true;
    if (input_of(at, 2) || (values > 0 && packed == width + 2 * values &&
                            unpack(at, (qt_channel_run){member, packed - values, values}))) {
        pass_on(at, 2);
        take(at, past, member);
        give(at, 2, member);
        fit_size(at->all, member, head);
    }
}

static void trace_attention(visit *at) {
    attend(at, 5, "q_num_heads");
}

static void trace_group_query_attention(visit *at) {
    attend(at, 4, "num_heads");
}

static void trace_multi_head_attention(visit *at) {
    attend(at, 7, "num_heads");
    const qt_value *bias = input_of(at, 3); /* of the queries, the keys and the values */
    int64_t width = width_of(at->all, result_of(at));
    int32_t member = member_of(result_of(at));
    if (bias && qt_float_constant(bias) && width_of(at->all, bias) > width) {
        add_constant(at->all, at->node, 3,
                     (qt_channel_run){member, width_of(at->all, bias) - width, width});
    } else if (bias) {
        at->outputs = 0;
    }
}

static const struct {
    void (*trace)(visit *at);
    const char *op_types[4];
    const char *domain; /* NULL for the default one */
} rules[] = {
    {trace_sum, {"Add", "Sub", "Sum"}},
    {trace_product, {"Mul"}},
    {trace_quotient, {"Div"}},
    {trace_power, {"Pow"}},
    {trace_reduction, {"ReduceMean", "ReduceSum", "ReduceL2"}},
    {trace_where, {"Where"}},
    {trace_concat, {"Concat"}},
    {trace_repetition, {"Expand", "Tile"}},
    {trace_transpose, {"Transpose"}},
    {trace_gather, {"Gather"}},
    {trace_gather_nd, {"GatherND"}},
    {trace_slice, {"Slice"}},
    {trace_split, {"Split"}},
    {trace_mixing, {"MatMul"}},
    {trace_normalization,
     {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}},
    {trace_attention, {"Attention"}},
    {trace_skip_normalization,
     {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"},
     QT_MICROSOFT_DOMAIN},
    {trace_group_query_attention, {"GroupQueryAttention"}, QT_MICROSOFT_DOMAIN},
    {trace_multi_head_attention, {"MultiHeadAttention"}, QT_MICROSOFT_DOMAIN},
};

static void apply_rule(visit *at) {
    const qt_node *node = at->node;
    const qt_layer *layer = at->all->plan->steps[node->id].layer;
    if (layer) {
        trace_layer(at, layer);
    } else if (only_reshapes(node)) {
        pass_on(at, 0);
    }
    for (size_t index = 0; !layer && index < QT_LENGTH(rules); index++) {
        if (qt_is_one_of(node->op_type, rules[index].op_types) &&
            qt_equal(node->domain, rules[index].domain ? rules[index].domain : "")) {
            rules[index].trace(at);
        }
    }
}

static void obstruct_others(const visit *at, const qt_values *values, uint64_t accepted) {
    for (size_t index = 0; index < values->count; index++) {
        const qt_value *value = values->items[index];
        if (value && !(index < MAX_OPERANDS && accepted >> index & 1)) {
            obstruct(at->all, axis_member(at->all, value, 0), at->obstacle);
            obstruct(at->all, axis_member(at->all, value, 1), at->obstacle);
        }
    }
}

static void trace_node(qt_spaces *all, const qt_node *node) {
    if (qt_node_does(node, QT_READS_SHAPE)) {
        return;
    }
    const qt_value *result = qt_node_output(node, 0);
    bool has_run = result && all->observed.is_shaped[result->id];
    visit at = {all, node};
    if (has_run && QT_MAX(node->inputs.count, node->outputs.count) <= MAX_OPERANDS) {
        apply_rule(&at);
    }
    if (!at.obstacle) {
        at.obstacle = qt_format(arena_of(all), "'%s' (%s) %s", qt_node_label(node), node->op_type,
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
            obstruct(all, axis_member(all, value, 0), obstacle);
            obstruct(all, axis_member(all, value, 1), obstacle);
        }
    }
    for (size_t position = 0; position < plan->nodes.count; position++) {
        trace_node(all, plan->nodes.items[position]);
    }
    for (size_t index = 0; index < plan->activations.count; index++) {
        const qt_activation_quantizer *activation = plan->activations.items[index];
        const qt_value *value = activation->value;
        if (!qt_activation_needs_data(activation)) {
            obstruct(all, member_of(value),
                     qt_format(arena, "'%s' has a range that is given", value->name));
        }
    }
    /* A packed value is obstructed as a whole by its reader, so only its range is in question. */
    for (size_t index = 0; index < all->packed.count; index++) {
        qt_packed_value packed = all->packed.items[index];
        const qt_activation_quantizer *activation =
            plan->steps[packed.value->producer->id].outputs[0];
        if (activation && !qt_activation_needs_data(activation)) {
            obstruct(all, packed.member,
                     qt_format(arena, "'%s' has a range that is given", packed.value->name));
        }
    }
}
