#include "core/passes/pairs.h"

#include "core/ops/view.h"
#include "core/passes/simplify.h"
#include "core/passes/weights.h"

enum {
    SCALE = 1,
    ZERO_POINT = 2
};

static bool same_constant(const qt_value *a, const qt_value *b) {
    const qt_tensor *left = qt_value_constant(a);
    const qt_tensor *right = qt_value_constant(b);
    return left && right && qt_tensor_hash(0, left) == qt_tensor_hash(0, right);
}

static bool is_one_number(const qt_value *value) {
    return qt_value_constant(value) && qt_tensor_count(&value->constant) == 1;
}

qt_node *qt_learned_clip(const qt_node *quantizer) {
    const qt_value *codes = qt_node_output(quantizer, 0);
    qt_node *clip = codes ? qt_value_only_reader(codes) : NULL;
    bool is_fixed = clip && qt_node_is(clip, "Clip") && qt_node_output(clip, 0);
    for (size_t index = 1; is_fixed && index < clip->inputs.count; index++) {
        is_fixed = !clip->inputs.items[index] || is_one_number(clip->inputs.items[index]);
    }
    return is_fixed ? clip : NULL;
}

static qt_node *source_of(const qt_node *node) {
    const qt_value *input = qt_node_input(node, 0);
    return input ? input->producer : NULL;
}

qt_node *qt_learned_quantizer(const qt_value *dequantized) {
    const qt_node *back = dequantized->producer;
    qt_node *forth = qt_node_is(back, "DequantizeLinear") ? source_of(back) : NULL;
    if (qt_node_is(forth, "Clip") && source_of(forth) && qt_learned_clip(source_of(forth))) {
        forth = source_of(forth);
    }
    if (!qt_node_is(forth, "QuantizeLinear") || !qt_node_input(forth, 0)) {
        return NULL;
    }
    const qt_value *zero_point = qt_node_input(forth, ZERO_POINT);
    const qt_value *zero_point_back = qt_node_input(back, ZERO_POINT);
    bool is_pair = same_constant(qt_node_input(forth, SCALE), qt_node_input(back, SCALE)) &&
                   (zero_point == zero_point_back || same_constant(zero_point, zero_point_back)) &&
                   (!zero_point || qt_value_constant(zero_point));
    return is_pair ? forth : NULL;
}

qt_node *qt_learned_quantizer_after(const qt_value *value) {
    const qt_node *forth = qt_value_only_reader(value);
    if (!qt_node_is(forth, "QuantizeLinear")) {
        return NULL;
    }
    const qt_node *clip = qt_learned_clip(forth);
    const qt_value *codes = qt_node_output(clip ? clip : forth, 0);
    const qt_node *back = codes && codes->uses.count ? codes->uses.items[0].node : NULL;
    const qt_value *dequantized = back ? qt_node_output(back, 0) : NULL;
    return dequantized ? qt_learned_quantizer(dequantized) : NULL;
}

/* PyTorch writes one scale as a vector of one, around which ONNX Runtime fuses and then fails. */
void qt_fold_single_scale(qt_simplifier *state, qt_node *node) {
    if (!(qt_node_is(node, "QuantizeLinear") || qt_node_is(node, "DequantizeLinear")) ||
        qt_attribute_int(node, "block_size", 0) || !is_one_number(qt_node_input(node, SCALE))) {
        return;
    }
    for (size_t index = SCALE; index <= ZERO_POINT; index++) {
        const qt_value *parameter = qt_node_input(node, index);
        if (is_one_number(parameter) && parameter->constant.shape.rank) {
            qt_tensor scalar = qt_reshaped(&parameter->constant, QT_SCALAR);
            qt_replace_constant(node, index, &scalar);
            qt_tensor_release(&scalar);
            qt_count_change(state, "scale or zero point made a scalar");
        }
    }
}

/* Does to `input` what `model` does to its own, in a new node before `next`. */
static qt_node *repeat(qt_node *next, const qt_node *model, qt_value *input) {
    qt_value *output = qt_value_derive(next->graph, model->outputs.items[0]->name, "transposed");
    qt_node *node =
        qt_node_emit(next, model->op_type, output, model->inputs.items, model->inputs.count);
    qt_node_set_input(node, 0, input);
    node->module = model->module;
    for (size_t index = 0; index < model->attributes.count; index++) {
        QT_PUSH(&next->graph->model->arena, node->attributes, model->attributes.items[index]);
    }
    return node;
}

static bool swaps_rows_and_columns(const qt_node *node) {
    if (!qt_node_is(node, "Transpose") || !qt_node_input(node, 0) || !qt_node_output(node, 0)) {
        return false;
    }
    qt_ints order = qt_attribute_ints(node, "perm");
    return !order.count || (order.count == 2 && order.items[0] == 1 && order.items[1] == 0);
}

static qt_value *repeat_along_other_axis(qt_node *next, const qt_node *model, qt_value *input) {
    qt_node *node = repeat(next, model, input);
    qt_attribute_set_int(node, "axis", qt_attribute_int(model, "axis", 1) % 2 == 0);
    return node->outputs.items[0];
}

/* PyTorch transposes a Linear layer's weight after its pair. Before the pair, that can be folded.
 */
void qt_fold_learned_transpose(qt_simplifier *state, qt_node *node) {
    const qt_node *forth =
        swaps_rows_and_columns(node) ? qt_learned_quantizer(node->inputs.items[0]) : NULL;
    const qt_tensor *weight = forth ? qt_float_constant(forth->inputs.items[0]) : NULL;
    if (!weight || weight->shape.rank != 2 || qt_attribute_int(forth, "block_size", 0)) {
        return;
    }
    const qt_node *clip = qt_learned_clip(forth);
    qt_value *value = repeat(node, node, forth->inputs.items[0])->outputs.items[0];
    value = repeat_along_other_axis(node, forth, value);
    value = clip ? repeat(node, clip, value)->outputs.items[0] : value;
    value = repeat_along_other_axis(node, source_of(node), value);
    qt_take_over(node->outputs.items[0], value);
    qt_discard_node(node);
    qt_count_change(state, "Transpose moved ahead of a weight's Q and DQ");
}
