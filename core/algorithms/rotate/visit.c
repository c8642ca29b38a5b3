#include "core/algorithms/rotate/visit.h"

#include "core/graph/attribute.h"
#include "core/ops/traits.h"

qt_arena *qt_spaces_arena(const qt_spaces *all) {
    return all->members.arena;
}

int32_t qt_member_of(const qt_value *value) {
    return (int32_t)value->id;
}

int32_t qt_axis_member(const qt_spaces *all, const qt_value *weight, int axis) {
    return qt_member_of(weight) + (axis ? 0 : (int32_t)all->plan->model->values.count);
}

const qt_shape *qt_seen_shape(const qt_spaces *all, const qt_value *value) {
    return qt_value_constant(value) ? &value->constant.shape : &all->observed.shapes[value->id];
}

int64_t qt_seen_width(const qt_spaces *all, const qt_value *value) {
    const qt_shape *shape = qt_seen_shape(all, value);
    return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

bool qt_is_last_axis(const qt_spaces *all, const qt_value *value, int64_t axis) {
    return axis == -1 || axis == qt_seen_shape(all, value)->rank - 1;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

void qt_obstruct(qt_spaces *all, int32_t member, const char *obstacle) {
    qt_space *space = qt_space_of(all, member);
    space->obstacle = space->obstacle ? space->obstacle : obstacle;
}

qt_space *qt_fit_size(qt_spaces *all, int32_t member, int64_t width) {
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

const qt_value *qt_visited_input(const qt_visit *at, size_t index) {
    return qt_node_input(at->node, index);
}

const qt_value *qt_visited_result(const qt_visit *at) {
    return at->node->outputs.items[0];
}

void qt_rotate_constant(qt_spaces *all, const qt_node *node, size_t index, qt_channel_run run) {
    QT_PUSH(qt_spaces_arena(all), all->constants, (qt_rotated_constant){{node, index}, run});
}

void qt_take_input(qt_visit *at, size_t index, int32_t member) {
    const qt_value *value = qt_visited_input(at, index);
    if (!value) {
        return;
    }
    int64_t width = qt_seen_width(at->all, value);
    if (qt_value_constant(value)) {
        if (!qt_is_quantizable(value->constant.dtype) || !qt_tensor_count(&value->constant)) {
            qt_obstruct(at->all, member, "it meets a constant that is empty or holds no floats");
        }
        qt_rotate_constant(at->all, at->node, index, (qt_channel_run){member, 0, width});
    } else {
        join(at->all, qt_member_of(value), member);
        at->inputs |= 1ULL << index;
    }
    qt_fit_size(at->all, member, width);
}

void qt_give_output(qt_visit *at, size_t index, int32_t member) {
    const qt_value *value = qt_node_output(at->node, index);
    if (value) {
        join(at->all, qt_member_of(value), member);
        qt_fit_size(at->all, member, qt_seen_width(at->all, value));
        at->outputs |= 1ULL << index;
    }
}

void qt_pass_on(qt_visit *at, size_t index) {
    qt_take_input(at, index, qt_member_of(qt_visited_result(at)));
    qt_give_output(at, 0, qt_member_of(qt_visited_result(at)));
}

bool qt_is_uniform(const qt_visit *at, size_t index) {
    return qt_visited_input(at, index) && qt_seen_width(at->all, qt_visited_input(at, index)) == 1;
}

bool qt_weight_may_change(const qt_layer *layer) {
    return qt_node_input(layer->node, layer->weight_index) == layer->stored &&
           !(layer->weight && layer->weight->spec.observer == QT_OBSERVER_FIXED);
}

bool qt_is_plain_product(const qt_layer *layer) {
    return qt_weight_may_change(layer) && qt_layer_is_dense(layer) &&
           !qt_attribute_int(layer->node, "transA", 0) &&
           qt_attribute_float(layer->node, "alpha", 1) == 1 &&
           qt_attribute_float(layer->node, "beta", 1) == 1;
}

bool qt_only_reshapes(const qt_node *node) {
    return qt_node_does(node, QT_RESHAPES) ||
           (qt_node_is(node, "Cast") && qt_is_quantizable(qt_attribute_int(node, "to", 0)));
}

bool qt_is_by_channel(const qt_spaces *all, const qt_value *value, int64_t width) {
    const qt_tensor *constant = qt_value_constant(value);
    return constant && qt_is_quantizable(constant->dtype) && qt_tensor_count(constant) == width &&
           qt_seen_width(all, value) == width;
}
