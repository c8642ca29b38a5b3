#include "core/plan/qat.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/tensor/cast.h"

static qt_dtype type_of_codes(const qt_node *quantizer) {
    const qt_tensor *zero_points = qt_value_constant(qt_node_input(quantizer, QT_ZERO_POINT_INPUT));
    qt_dtype stated = qt_dtype_from_number(qt_attribute_int(quantizer, "output_dtype", 0));
    if (zero_points) {
        return zero_points->dtype;
    }
    return stated == QT_UNDEFINED ? QT_UINT8 : stated;
}

static bool holds_codes(qt_dtype dtype) {
    int bits = qt_traits(dtype)->bits;
    return qt_is_integer(dtype) ? bits <= 16
                                : qt_is_float(dtype) && bits <= 8 && dtype != QT_FLOAT8E8M0;
}

static qt_status read_scales(qt_arena *arena, const qt_node *quantizer, qt_encoding *encoding,
                             qt_error *error) {
    const qt_tensor *scales = &qt_node_input(quantizer, QT_SCALE_INPUT)->constant;
    const qt_tensor *zero_points = qt_value_constant(qt_node_input(quantizer, QT_ZERO_POINT_INPUT));
    if (!qt_is_float(scales->dtype) || !qt_tensor_count(scales)) {
        return QT_FAIL(error, QT_BAD_INPUT, "has no float scales");
    }
    if (zero_points && qt_tensor_count(zero_points) != qt_tensor_count(scales)) {
        return QT_FAIL(error, QT_BAD_INPUT, "its scales and zero points differ in number");
    }
    qt_tensor *owned_scales = qt_arena_tensors(arena, 1);
    qt_tensor *owned_zeros = qt_arena_tensors(arena, 1);
    QT_TRY(qt_tensor_cast(scales, QT_FLOAT32, owned_scales, error));
    if (zero_points) {
        *owned_zeros = qt_tensor_aligned(zero_points);
    } else {
        QT_TRY(qt_tensor_zeros(owned_zeros, encoding->dtype, scales->shape, error));
    }
    encoding->scales = *owned_scales;
    encoding->zero_points = *owned_zeros;
    return QT_OK;
}

static bool scales_fit(const qt_encoding *encoding, qt_shape shape) {
    int axis = encoding->axis;
    if (!encoding->block) {
        return qt_tensor_count(&encoding->scales) == shape.dims[axis];
    }
    shape.dims[axis] = qt_divide_up(shape.dims[axis], encoding->block);
    return qt_shape_equal(&shape, &encoding->scales.shape);
}

static qt_status read_layout(const qt_node *quantizer, qt_encoding *encoding, qt_error *error) {
    encoding->block = qt_attribute_int(quantizer, "block_size", 0);
    if (qt_tensor_count(&encoding->scales) == 1 && !encoding->block) {
        encoding->scales.shape = encoding->zero_points.shape = QT_SCALAR;
        return QT_OK;
    }
    const qt_tensor *weight = qt_value_constant(qt_node_input(quantizer, 0));
    int rank = weight ? weight->shape.rank : QT_MAX_RANK; /* only a weight's axis is used */
    int64_t axis = qt_attribute_int(quantizer, "axis", 1);
    bool fits = axis >= -rank && axis < rank && encoding->block >= 0;
    encoding->axis = fits ? (int)(axis < 0 ? axis + rank : axis) : 0;
    if (!fits || (weight && !scales_fit(encoding, weight->shape))) {
        return QT_FAIL(error, QT_BAD_INPUT, "its scales of shape %s do not fit its input",
                       qt_shape_text(&encoding->scales.shape).text);
    }
    return QT_OK;
}

static qt_status read_bound(const qt_node *clip, size_t input, qt_dtype dtype, double *bound,
                            qt_error *error) {
    const qt_tensor *given = clip ? qt_value_constant(qt_node_input(clip, input)) : NULL;
    if (given && given->dtype != dtype) {
        return QT_FAIL(error, QT_BAD_INPUT, "its %s codes are clipped to a bound of %s",
                       qt_dtype_name(dtype), qt_dtype_name(given->dtype));
    }
    *bound = given ? qt_tensor_double(given, 0) : *bound;
    return QT_OK;
}

static qt_status read_encoding(qt_arena *arena, const qt_node *quantizer, qt_encoding *encoding,
                               qt_error *error) {
    qt_dtype dtype = type_of_codes(quantizer);
    if (!holds_codes(dtype)) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s is not a type of codes", qt_dtype_name(dtype));
    }
    *encoding = qt_unit_encoding(dtype);
    QT_TRY(read_scales(arena, quantizer, encoding, error));
    QT_TRY(read_layout(quantizer, encoding, error));
    const qt_node *clip = qt_qat_clip(quantizer);
    QT_TRY(read_bound(clip, 1, dtype, &encoding->lowest, error));
    return read_bound(clip, 2, dtype, &encoding->highest, error);
}

qt_status qt_qat_encoding(qt_arena *arena, const qt_node *quantizer, qt_encoding *encoding,
                          qt_error *error) {
    qt_status status = read_encoding(arena, quantizer, encoding, error);
    if (status != QT_OK) {
        qt_error_at_node(error, quantizer);
    }
    return status;
}

qt_operand_layout qt_operand_layout_of(const qt_node *node) {
    static const struct {
        const char *op_type;
        qt_operand_layout layout;
    } operators[] = {
        {"QLinearConv", QT_OPERANDS_QLINEAR},
        {"QLinearMatMul", QT_OPERANDS_QLINEAR},
        {"QGemm", QT_OPERANDS_QLINEAR},
        {"ConvInteger", QT_OPERANDS_INTEGER},
        {"MatMulInteger", QT_OPERANDS_INTEGER},
        {"MatMulIntegerToFloat", QT_OPERANDS_SCALED},
        {"MatMulNBits", QT_OPERANDS_PACKED},
        {"GatherBlockQuantized", QT_OPERANDS_PACKED},
        {"DynamicQuantizeMatMul", QT_OPERANDS_DYNAMIC},
        {"DynamicQuantizeLSTM", QT_OPERANDS_DYNAMIC},
    };
    for (size_t index = 0; index < QT_LENGTH(operators); index++) {
        if (qt_equal(node->op_type, operators[index].op_type)) {
            return operators[index].layout;
        }
    }
    return QT_OPERANDS_FLOAT;
}

const qt_tensor *qt_integer_weight(const qt_node *node) {
    if (qt_equal(node->op_type, "DequantizeLinear") ||
        qt_equal(node->op_type, "GatherBlockQuantized")) {
        return qt_value_constant(qt_node_input(node, 0));
    }
    qt_operand_layout layout = qt_operand_layout_of(node);
    size_t input = layout == QT_OPERANDS_QLINEAR ? 3 : 1;
    if (layout == QT_OPERANDS_PACKED && qt_node_is(qt_node_source(node, input), "Reshape")) {
        return qt_value_constant(qt_node_input(qt_node_source(node, input), 0));
    }
    return layout == QT_OPERANDS_FLOAT ? NULL : qt_value_constant(qt_node_input(node, input));
}

qt_status qt_check_not_converted(qt_arena *arena, const qt_model *model, const qt_layers *layers,
                                 qt_error *error) {
    int64_t surplus = 0;
    for (size_t index = 0; index < layers->count; index++) {
        if (!qt_layer_is(&layers->items[index], QT_EMBEDDING)) {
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
