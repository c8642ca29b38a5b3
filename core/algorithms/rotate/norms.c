/* Rotations through normalizations, fused or spelled out, and what becomes of their scales. */
#include "core/algorithms/rotate/visit.h"

#include "core/ops/traits.h"
#include "core/passes/weights.h"

enum {
    MAX_LOOK_AHEAD = 16 /* nodes between a norm and a layer */
};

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
        bool may_follow = result && depth < MAX_LOOK_AHEAD &&
                          qt_seen_width(all, result) == qt_seen_width(all, value);
        if (layer && qt_is_plain_product(layer) && use.index == 0) {
            found->has_shared_weight |= layer->stored->uses.count > 1;
            QT_PUSH(qt_spaces_arena(all), found->layers, use.node);
        } else if (may_follow && qt_only_reshapes(use.node)) {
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

/* The bias of a norm that is spelled out. */
static qt_node_operand added_bias(const qt_spaces *all, const qt_value *scaled) {
    const qt_node *add = qt_value_only_reader(scaled);
    size_t index = qt_node_is(add, "Add") && qt_node_input(add, 0) == scaled;
    return qt_node_is(add, "Add") &&
                   qt_is_by_channel(all, qt_node_input(add, index), qt_seen_width(all, scaled))
               ? (qt_node_operand){add, index}
               : (qt_node_operand){0};
}

/* Returns false if the node's scale and bias are not constants for each channel. */
static bool add_norm(qt_visit *at, size_t data, size_t scale, qt_node_operand bias) {
    qt_spaces *all = at->all;
    int64_t width = qt_seen_width(all, qt_visited_input(at, data));
    if (qt_value_constant(qt_visited_input(at, data)) ||
        !qt_is_by_channel(all, qt_visited_input(at, scale), width) ||
        (bias.node && !qt_is_by_channel(all, qt_node_input(bias.node, bias.index), width))) {
        return false;
    }
    qt_norm *norm = QT_NEW(qt_spaces_arena(all), qt_norm);
    *norm =
        (qt_norm){{at->node, scale}, bias, qt_member_of(qt_visited_input(at, data)), QT_NORM_FOLDS};
    QT_PUSH(qt_spaces_arena(all), all->norms, norm);
    norm_readers readers = {0};
    find_readers(all, (bias.node ? bias.node : at->node)->outputs.items[0], 0, &readers);
    if (readers.has_shared_weight || readers.has_others) {
        norm->fate = readers.has_shared_weight ? QT_NORM_STAYS_IN : QT_NORM_LEAVES;
        norm->bias.node = bias.node == at->node ? bias.node : NULL; /* an Add follows the product */
    }
    for (size_t index = 0; norm->fate == QT_NORM_FOLDS && index < readers.layers.count; index++) {
        all->folded_norm[readers.layers.items[index]->id] = norm;
    }
    qt_take_input(at, data, norm->member);
    qt_space *space = qt_space_of(all, norm->member);
    space->is_normalized = true;
    space->products += norm->fate != QT_NORM_FOLDS;
    if (norm->fate == QT_NORM_LEAVES) {
        at->obstacle = qt_format(qt_spaces_arena(all), "more than layers read the result of '%s'",
                                 qt_node_label(at->node));
    } else {
        qt_give_output(at, 0, norm->member);
    }
    return true;
}

static qt_node_operand own_bias(const qt_visit *at, size_t index) {
    return (qt_node_operand){qt_visited_input(at, index) ? at->node : NULL, index};
}

void qt_trace_normalization(qt_visit *at) {
    if (qt_is_last_axis(at->all, qt_visited_input(at, 0), qt_attribute_int(at->node, "axis", -1))) {
        add_norm(at, 0, 1, own_bias(at, 2));
    }
}

/* The sum's terms come first, and one more last. The sum is the fourth output. */
void qt_trace_skip_normalization(qt_visit *at) {
    bool has_bias = qt_equal(at->node->op_type, "SkipLayerNormalization");
    if (add_norm(at, 0, 2, has_bias ? own_bias(at, 3) : (qt_node_operand){0})) {
        int32_t member = qt_member_of(qt_visited_input(at, 0));
        qt_take_input(at, 1, member);
        qt_take_input(at, has_bias ? 4 : 3, member);
        qt_give_output(at, 3, member);
    }
}

static bool reduces_last_axis(const qt_spaces *all, const qt_node *node) {
    const qt_tensor *listed = qt_value_constant(qt_node_input(node, 1));
    qt_ints axes = qt_attribute_ints(node, "axes");
    return (listed ? (size_t)qt_tensor_count(listed) : axes.count) == 1 &&
           qt_is_last_axis(all, qt_node_input(node, 0),
                           listed ? qt_tensor_integer(listed, 0) : axes.items[0]);
}

void qt_trace_reduction(qt_visit *at) {
    if (reduces_last_axis(at->all, at->node)) {
        qt_take_input(at, 0, qt_member_of(qt_visited_input(at, 0)));
    }
}

/* Squares are no rotation of the old ones, but their sum is the old sum. */
static void trace_squares(qt_visit *at) {
    const qt_node *reader = qt_value_only_reader(qt_visited_result(at));
    if ((qt_node_is(reader, "ReduceMean") || qt_node_is(reader, "ReduceSum")) &&
        reduces_last_axis(at->all, reader)) {
        qt_pass_on(at, 0);
        at->inputs |= 2; /* the same value again, or the exponent */
    }
}

void qt_trace_power(qt_visit *at) {
    if (qt_is_one_number(qt_visited_input(at, 1)) &&
        qt_tensor_double(&qt_visited_input(at, 1)->constant, 0) == 2) {
        trace_squares(at);
    }
}

void qt_trace_product(qt_visit *at) {
    size_t factor = qt_value_constant(qt_visited_input(at, 1)) != NULL;
    if (qt_visited_input(at, 0) == qt_visited_input(at, 1)) {
        trace_squares(at);
    } else if (qt_is_uniform(at, 0) || qt_is_uniform(at, 1)) {
        qt_pass_on(at, qt_is_uniform(at, 0));
    } else {
        add_norm(at, !factor, factor, added_bias(at->all, qt_visited_result(at)));
    }
}
