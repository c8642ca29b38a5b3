#include "core/compare/match/patterns.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/ops/traits.h"
#include "core/plan/qat.h"

enum {
    LONGEST_UNPACKING = 7
};

/* What quantizers put into an epilogue. */
static const char *const FINISHERS[] = {"QuantizeLinear",
                                        "DequantizeLinear",
                                        "Cast",
                                        "Mul",
                                        "Add",
                                        "Sub",
                                        "QLinearAdd",
                                        "QLinearMul",
                                        "Reshape",
                                        "Transpose",
                                        "BatchNormalization",
                                        "Slice",
                                        NULL};

/* What may stand between stored constants and the node that uses them. */
static const char *const UNPACKERS[] = {
    "DequantizeLinear", "QuantizeLinear", "Cast", "Mul",     "Sub",    "Reshape",
    "Transpose",        "Gather",         "Pad",  "Flatten", "Expand", NULL};

bool qt_is_compute_node(const qt_node *node) {
    return qt_layer_kind_of(node) || qt_operand_layout_of(node) != QT_OPERANDS_FLOAT;
}

static qt_value *next_in_epilogue(const qt_value *value) {
    for (size_t index = 0; index < value->uses.count; index++) {
        const qt_use *use = &value->uses.items[index];
        const qt_node *reader = use->node;
        if (reader && reader->graph == value->graph && qt_is_one_of(reader->op_type, FINISHERS) &&
            (use->index == 0 || strstr(reader->op_type, "Add"))) {
            return qt_first_output(reader);
        }
    }
    return NULL;
}

qt_layer_epilogue qt_epilogue_of(const qt_node *node) {
    qt_layer_epilogue epilogue = {0};
    for (qt_value *value = qt_first_output(node); value && epilogue.count < QT_LONGEST_EPILOGUE;
         value = next_in_epilogue(value)) {
        epilogue.values[epilogue.count++] = value;
    }
    return epilogue;
}

static const qt_node *find_in_epilogue(const qt_layer_epilogue *epilogue, const char *op_type) {
    for (size_t index = 0; index < epilogue->count; index++) {
        if (qt_node_is(epilogue->values[index]->producer, op_type)) {
            return epilogue->values[index]->producer;
        }
    }
    return NULL;
}

/* The constant that a Mul applies, itself or through one more Mul. */
static const qt_value *constant_factor(const qt_node *node, int depth) {
    for (size_t index = 0; qt_node_is(node, "Mul") && depth > 0 && index < 2; index++) {
        const qt_value *factor = qt_node_input(node, index);
        if (factor && !qt_value_constant(factor)) {
            factor = constant_factor(factor->producer, depth - 1);
        }
        if (factor) {
            return factor;
        }
    }
    return NULL;
}

static uint64_t claim_bytes(const qt_value *value, bool *counted, int depth) {
    if (!value || counted[value->id]) {
        return 0;
    }
    if (qt_value_constant(value)) {
        counted[value->id] = true;
        return qt_tensor_bytes(&value->constant);
    }
    uint64_t bytes = 0;
    const qt_node *node = value->producer;
    if (node && depth > 0 && qt_is_one_of(node->op_type, UNPACKERS)) {
        for (size_t index = 0; index < QT_MIN(node->inputs.count, 3); index++) {
            bytes += claim_bytes(node->inputs.items[index], counted, depth - 1);
        }
    }
    return bytes;
}

static uint64_t claim_stored_bytes(const qt_layer_epilogue *epilogue, const qt_value *data,
                                   bool *counted) {
    uint64_t bytes = 0;
    for (size_t step = 0; step < epilogue->count; step++) {
        const qt_values *inputs = &epilogue->values[step]->producer->inputs;
        for (size_t index = 0; index < inputs->count; index++) {
            if (inputs->items[index] != (step ? epilogue->values[step - 1] : data)) {
                bytes += claim_bytes(inputs->items[index], counted, LONGEST_UNPACKING);
            }
        }
    }
    return bytes;
}

static qt_quantized_value coded_operand(qt_arena *arena, const qt_node *node, size_t operand,
                                        int axis) {
    bool is_linear = qt_operand_layout_of(node) == QT_OPERANDS_QLINEAR;
    size_t codes = is_linear ? 3 * operand : operand;
    size_t step = is_linear ? 1 : 2;
    return qt_quantized_value_of(arena, qt_node_input(node, codes),
                                 qt_node_input(node, codes + step),
                                 qt_node_input(node, codes + 2 * step), axis, 0);
}

/* The axis of the stored weight that a list of scales runs along. */
static int scale_axis(const qt_layer_match *match) {
    if (strstr(match->node->op_type, "Conv") || qt_attribute_int(match->node, "transB", 0)) {
        return 0;
    }
    return match->layer->weight_index == 1 ? -1 : -2;
}

/* Groups may need a weight to be stored in another shape than its node takes. */
static qt_value *before_rearranging(qt_layer_match *match, qt_value *weight) {
    for (int step = 0;
         step < LONGEST_UNPACKING && weight && qt_node_does(weight->producer, QT_MOVES | QT_CASTS);
         step++) {
        match->weight_is_comparable &= !qt_node_does(weight->producer, QT_REORDERS);
        weight = qt_node_input(weight->producer, 0);
    }
    return weight;
}

static void read_float_operands(qt_arena *arena, qt_layer_match *match, qt_value *data,
                                qt_value *weight) {
    weight = before_rearranging(match, weight);
    bool is_unpacked = weight && qt_node_is(weight->producer, "Mul");
    match->weight =
        is_unpacked ? qt_codes_unpacked(arena, weight->producer) : qt_codes_behind(arena, weight);
    const qt_tensor *stored = qt_value_constant(weight);
    if (match->weight.value) {
        if (!is_unpacked) {
            match->input.quantized = qt_codes_behind(arena, data);
        }
        match->mode = match->input.quantized.value ? QT_MODE_STATIC : QT_MODE_WEIGHT_ONLY;
    } else {
        match->weight.value = weight;
        match->mode = stored && !qt_is_float(stored->dtype) ? QT_MODE_WEIGHT_ONLY : QT_MODE_FLOAT;
    }
}

void qt_read_compute_node(qt_arena *arena, qt_layer_match *match, const qt_layer_epilogue *epilogue,
                          bool *counted) {
    const qt_node *node = match->node;
    QT_ASSERT(qt_is_compute_node(node));
    qt_operand_layout layout = qt_operand_layout_of(node);
    size_t spacing = layout == QT_OPERANDS_QLINEAR ? 3 : 1;
    size_t weight_index = match->layer->weight_index;
    qt_value *data = qt_node_input(node, spacing * match->layer->data_index);
    qt_value *weight = qt_node_input(node, spacing * weight_index);
    match->weight_is_comparable =
        !find_in_epilogue(epilogue, "BatchNormalization") &&
        (layout == QT_OPERANDS_INTEGER || !find_in_epilogue(epilogue, "Mul")) &&
        !find_in_epilogue(epilogue, "QLinearMul");
    if (layout == QT_OPERANDS_FLOAT) {
        read_float_operands(arena, match, data, weight);
    } else if (layout == QT_OPERANDS_QLINEAR || layout == QT_OPERANDS_SCALED) {
        match->input.quantized = coded_operand(arena, node, match->layer->data_index, 1);
        match->weight = coded_operand(arena, node, weight_index, scale_axis(match));
        match->mode = match->input.quantized.value ? QT_MODE_STATIC : QT_MODE_DYNAMIC;
    } else if (layout == QT_OPERANDS_INTEGER) {
        match->mode = QT_MODE_DYNAMIC;
        match->weight = qt_quantized_value_of(
            arena, weight, constant_factor(find_in_epilogue(epilogue, "Mul"), 2),
            qt_node_input(node, weight_index + 2), scale_axis(match), 0);
    } else {
        match->mode = layout == QT_OPERANDS_PACKED ? QT_MODE_WEIGHT_ONLY : QT_MODE_DYNAMIC;
        match->weight.value = weight;
    }
    match->is_integer_operator = layout != QT_OPERANDS_FLOAT && layout != QT_OPERANDS_PACKED;
    match->stored_bytes = claim_stored_bytes(epilogue, data, counted);
}
