#include "core/plan/learned.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/tensor/cast.h"

enum {
    SCALE = 1,
    ZERO_POINT = 2
};

static double bound_or(const qt_node *clip, size_t input, double absent) {
    const qt_tensor *bound = qt_value_constant(qt_node_input(clip, input));
    return bound ? qt_tensor_double(bound, 0) : absent;
}

qt_status qt_learned_encoding(qt_arena *arena, const qt_node *quantizer, qt_encoding *encoding,
                              qt_error *error) {
    const qt_tensor *zero_points = qt_value_constant(qt_node_input(quantizer, ZERO_POINT));
    qt_dtype dtype = qt_dtype_from_number(qt_attribute_int(quantizer, "output_dtype", 0));
    if (zero_points || dtype == QT_UNDEFINED) {
        dtype = zero_points ? zero_points->dtype : QT_UINT8;
    }
    qt_tensor *owned = qt_arena_tensors(arena, 2);
    QT_TRY(
        qt_tensor_cast(&qt_node_input(quantizer, SCALE)->constant, QT_FLOAT32, &owned[0], error));
    if (zero_points) {
        owned[1] = qt_tensor_aligned(zero_points);
    } else {
        QT_TRY(qt_tensor_zeros(&owned[1], dtype, owned[0].shape, error));
    }
    if (qt_tensor_count(&owned[0]) != qt_tensor_count(&owned[1]) || !qt_tensor_count(&owned[0])) {
        qt_error_set(error, "its scales and zero points differ in number");
        qt_error_at_node(error, quantizer);
        return QT_BAD_INPUT;
    }
    int rank = qt_node_input(quantizer, 0)->type.rank;
    int64_t axis = QT_CLAMP(qt_attribute_int(quantizer, "axis", 1), -QT_MAX_RANK, QT_MAX_RANK);
    *encoding = (qt_encoding){
        .dtype = dtype,
        .lowest = qt_traits(dtype)->lowest,
        .highest = qt_traits(dtype)->highest,
        .axis = (int)(axis < 0 ? axis + rank : axis),
        .block = qt_attribute_int(quantizer, "block_size", 0),
    };
    const qt_node *clip = qt_learned_clip(quantizer);
    if (clip) {
        encoding->lowest = bound_or(clip, 1, encoding->lowest);
        encoding->highest = bound_or(clip, 2, encoding->highest);
    }
    if (qt_tensor_count(&owned[0]) == 1 && !encoding->block) {
        encoding->axis = QT_NO_AXIS;
        owned[0].shape = owned[1].shape = QT_SCALAR;
    }
    encoding->scales = owned[0];
    encoding->zero_points = owned[1];
    return QT_OK;
}

const qt_tensor *qt_integer_weight(const qt_node *node) {
    static const struct {
        const char *op_type;
        size_t input;
    } readers[] = {
        {"DequantizeLinear", 0},
        {"GatherBlockQuantized", 0},
        {"ConvInteger", 1},
        {"MatMulInteger", 1},
        {"MatMulIntegerToFloat", 1},
        {"MatMulNBits", 1},
        {"DynamicQuantizeLSTM", 1},
        {"DynamicQuantizeMatMul", 1},
        {"QLinearConv", 3},
        {"QLinearMatMul", 3},
        {"QGemm", 3},
    };
    for (size_t index = 0; index < QT_LENGTH(readers); index++) {
        if (qt_equal(node->op_type, readers[index].op_type)) {
            return qt_value_constant(qt_node_input(node, readers[index].input));
        }
    }
    return NULL;
}

qt_status qt_check_not_converted(qt_arena *arena, const qt_model *model, const qt_layers *layers,
                                 qt_error *error) {
    int64_t surplus = 0;
    for (size_t index = 0; index < layers->count; index++) {
        if (!qt_node_is(layers->items[index].node, "Gather")) {
            surplus -= layers->items[index].parameters;
        }
    }
    const qt_node *example = NULL;
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_tensor *codes = qt_integer_weight(nodes.items[index]);
        if (codes) {
            surplus += qt_tensor_count(codes);
            example = example ? example : nodes.items[index];
        }
    }
    if (!example || surplus <= 0) {
        return QT_OK;
    }
    return QT_FAIL(error, QT_UNSUPPORTED,
                   "%s: is already quantized: node '%s' (%s) holds integer weights; start from the "
                   "float model, or measure this one with 'qtool compare'",
                   model->path, qt_node_label(example), example->op_type);
}
