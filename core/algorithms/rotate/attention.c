/* Rotations of attention's values, also where one layer makes them with the queries and keys. */
#include "core/algorithms/rotate/visit.h"

#include "core/ops/traits.h"
#include "core/passes/weights.h"

static bool has_one_reader(const qt_value *value) {
    size_t count = 0;
    for (size_t index = 0; index < value->uses.count; index++) {
        count += !qt_node_does(value->uses.items[index].node, QT_READS_SHAPE);
    }
    return count == 1;
}

/* Has the layer that makes the first input rotate some of its channels. False if there is none. */
static bool unpack(qt_visit *at, qt_channel_run run) {
    qt_spaces *all = at->all;
    const qt_value *value = qt_visited_input(at, 0);
    int64_t width = qt_seen_width(all, value);
    while (value->producer && has_one_reader(value) && qt_seen_width(all, value) == width) {
        const qt_node *node = value->producer;
        const qt_layer *layer = all->plan->steps[node->id].layer;
        QT_PUSH(qt_spaces_arena(all), all->packed, (qt_packed_value){value, run.member});
        size_t bias = layer ? 2 : qt_value_constant(qt_node_input(node, 1)) != NULL;
        bool has_bias = layer ? qt_node_input(node, 2) != NULL : qt_node_is(node, "Add");
        if (has_bias ? !qt_is_by_channel(all, qt_node_input(node, bias), width)
                     : !layer && !qt_only_reshapes(node)) {
            return false;
        }
        if (has_bias) {
            qt_rotate_constant(all, node, bias, run);
        }
        if (layer) {
            run.is_first_axis = layer->channel_axis == 0;
            QT_PUSH(qt_spaces_arena(all), all->weights[layer->stored->id], run);
            return qt_is_plain_product(layer) && layer->stored->uses.count == 1;
        }
        value = qt_node_input(node, has_bias && !bias);
    }
    return false;
}

void qt_trace_split(qt_visit *at) {
    const qt_value *whole = qt_visited_input(at, 0);
    bool parts_channels = qt_is_last_axis(at->all, whole, qt_attribute_int(at->node, "axis", 0));
    int64_t first = 0;
    for (size_t index = 0; qt_node_output(at->node, index); index++) {
        const qt_value *part = qt_node_output(at->node, index);
        qt_channel_run run = {qt_member_of(part), first, qt_seen_width(at->all, part)};
        first += run.count;
        if (!parts_channels) {
            qt_take_input(at, 0, run.member);
        }
        if (!parts_channels || (first <= qt_seen_width(at->all, whole) && unpack(at, run))) {
            qt_give_output(at, index, run.member);
        }
    }
}

/* Attention's scores times its values. */
void qt_trace_mixing(qt_visit *at) {
    if (qt_seen_shape(at->all, qt_visited_input(at, 1))->rank > 2) {
        qt_pass_on(at, 1);
        qt_space_of(at->all, qt_member_of(qt_visited_result(at)))->is_attended = true;
    }
}

/* The values are the third input, and their cache after the step is the third output. */
static void attend(qt_visit *at, size_t past, const char *heads_key) {
    int32_t member = qt_member_of(qt_visited_result(at));
    int64_t width = qt_seen_width(at->all, qt_visited_result(at));
    int64_t heads = qt_attribute_int(at->node, heads_key, 0);
    int64_t head = qt_seen_shape(at->all, qt_visited_result(at))->rank == 3 && heads > 0
                       ? width / heads
                       : width;
    int64_t values = head * qt_attribute_int(at->node, "kv_num_heads", 0);
    int64_t packed = qt_seen_width(at->all, qt_visited_input(at, 0));
    qt_space_of(at->all, member)->is_attended = true;
    if (qt_visited_input(at, 2) ||
        (values > 0 && packed == width + 2 * values &&
         unpack(at, (qt_channel_run){member, packed - values, values}))) {
        qt_pass_on(at, 2);
        qt_take_input(at, past, member);
        qt_give_output(at, 2, member);
        qt_fit_size(at->all, member, head);
    }
}

void qt_trace_attention(qt_visit *at) {
    attend(at, 5, "q_num_heads");
}

void qt_trace_group_query_attention(qt_visit *at) {
    attend(at, 4, "num_heads");
}

void qt_trace_multi_head_attention(qt_visit *at) {
    attend(at, 7, "num_heads");
    const qt_value *bias = qt_visited_input(at, 3); /* of the queries, the keys and the values */
    int64_t width = qt_seen_width(at->all, qt_visited_result(at));
    int32_t member = qt_member_of(qt_visited_result(at));
    if (bias && qt_float_constant(bias) && qt_seen_width(at->all, bias) > width) {
        qt_rotate_constant(at->all, at->node, 3,
                           (qt_channel_run){member, qt_seen_width(at->all, bias) - width, width});
    } else if (bias) {
        at->outputs = 0;
    }
}
