#include "core/compare/match/quantized_value.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/tensor/cast.h"

#include <math.h>

/* Operators that write codes, and which input is their scale. The zero point follows it. */
static const struct {
    const char *op_type;
    size_t scale;
} CODE_WRITERS[] = {
    {"QuantizeLinear", 1}, {"QLinearConv", 6}, {"QLinearMatMul", 6},
    {"QLinearAdd", 6},     {"QLinearMul", 6},  {"QGemm", 7},
};

static bool has_one_scale(const qt_quantized_value *quantized) {
    return qt_quantized_value_has_codes(quantized) && quantized->encoding.axis == QT_NO_AXIS;
}

double qt_quantized_value_scale(const qt_quantized_value *quantized) {
    return has_one_scale(quantized) ? qt_tensor_double(&quantized->encoding.scales, 0) : NAN;
}

double qt_quantized_value_zero_point(const qt_quantized_value *quantized) {
    if (!has_one_scale(quantized)) {
        return NAN;
    }
    return quantized->encoding.zero_points.dtype
               ? qt_tensor_double(&quantized->encoding.zero_points, 0)
               : 0;
}

qt_status qt_quantized_value_read(const qt_quantized_value *quantized, const qt_tensor *tensor,
                                  qt_tensor *numbers, qt_error *error) {
    if (qt_quantized_value_has_codes(quantized)) {
        return qt_dequantize(tensor, &quantized->encoding, numbers, error);
    }
    *numbers = qt_tensor_share(tensor);
    return QT_OK;
}

static qt_dtype dtype_of_codes(const qt_value *codes, const qt_tensor *zero_points) {
    if (zero_points) {
        return zero_points->dtype;
    }
    qt_dtype known = codes->constant.dtype ? codes->constant.dtype : codes->type.dtype;
    return known ? known : QT_UINT8;
}

static bool can_hold_codes(qt_dtype dtype) {
    return qt_traits(dtype)->bits <= (qt_is_integer(dtype) ? 32 : qt_is_float(dtype) ? 8 : -1);
}

qt_quantized_value qt_quantized_value_of(qt_arena *arena, qt_value *codes, const qt_value *scale,
                                         const qt_value *zero_point, int64_t axis, int64_t block) {
    const qt_tensor *scales = qt_value_constant(scale);
    const qt_tensor *zeros = qt_value_constant(zero_point);
    if (!codes || !scales || !qt_is_float(scales->dtype) || (zero_point && !zeros) ||
        (zeros && qt_tensor_count(zeros) != qt_tensor_count(scales))) {
        return (qt_quantized_value){0};
    }
    bool is_single = qt_tensor_count(scales) == 1;
    int rank = codes->constant.dtype ? codes->constant.shape.rank : codes->type.rank;
    axis += axis < 0 ? QT_MAX(rank, 0) : 0;
    qt_dtype dtype = dtype_of_codes(codes, zeros);
    qt_tensor *owned_scales = qt_arena_tensors(arena, 1);
    qt_tensor *owned_zeros = qt_arena_tensors(arena, 1);
    qt_error ignored;
    if ((!is_single && (axis < 0 || axis >= QT_MAX_RANK || block < 0)) || !can_hold_codes(dtype) ||
        qt_tensor_cast(scales, QT_FLOAT32, owned_scales, &ignored) != QT_OK) {
        return (qt_quantized_value){0};
    }
    if (zeros) {
        *owned_zeros = qt_tensor_aligned(zeros);
    }
    owned_scales->shape = owned_zeros->shape = is_single ? QT_SCALAR : scales->shape;
    qt_quantized_value quantized = {codes, qt_unit_encoding(dtype)};
    quantized.encoding.scales = *owned_scales;
    quantized.encoding.zero_points = *owned_zeros;
    if (!is_single) {
        quantized.encoding.axis = (int)axis;
        quantized.encoding.block = block;
    }
    return quantized;
}

static qt_quantized_value encoded_by(qt_arena *arena, qt_value *codes, const qt_node *node,
                                     size_t scale) {
    return qt_quantized_value_of(arena, codes, qt_node_input(node, scale),
                                 qt_node_input(node, scale + 1), qt_attribute_int(node, "axis", 1),
                                 qt_attribute_int(node, "block_size", 0));
}

qt_quantized_value qt_codes_behind(qt_arena *arena, qt_value *value) {
    if (value && qt_node_is(value->producer, "Cast")) {
        value = qt_node_input(value->producer, 0);
    }
    const qt_node *node = value ? value->producer : NULL;
    if (!node) {
        return (qt_quantized_value){0};
    }
    if (qt_equal(node->op_type, "DequantizeLinear")) {
        return encoded_by(arena, qt_node_input(node, 0), node, 1);
    }
    for (size_t index = 0; index < QT_LENGTH(CODE_WRITERS); index++) {
        if (qt_equal(node->op_type, CODE_WRITERS[index].op_type)) {
            return encoded_by(arena, value, node, CODE_WRITERS[index].scale);
        }
    }
    return (qt_quantized_value){0};
}

/* A Gather gives each code the scale of its block. */
static const qt_value *before_spreading(const qt_value *parameter, int64_t *axis, int64_t *block) {
    const qt_node *gather = parameter ? parameter->producer : NULL;
    if (!qt_node_is(gather, "Gather")) {
        return parameter;
    }
    const qt_tensor *blocks = qt_value_constant(qt_node_input(gather, 1));
    int64_t count = blocks && qt_is_integer(blocks->dtype) ? qt_tensor_count(blocks) : 0;
    for (*block = 0; *block < count && !qt_tensor_integer(blocks, *block);) {
        ++*block;
    }
    *axis = qt_attribute_int(gather, "axis", 0);
    return *block ? qt_node_input(gather, 0) : NULL;
}

qt_quantized_value qt_codes_unpacked(qt_arena *arena, const qt_node *scaling) {
    const qt_node *centring = qt_node_source(scaling, 0);
    bool is_centred = qt_node_is(centring, "Sub");
    const qt_node *cast = is_centred ? qt_node_source(centring, 0) : centring;
    qt_value *codes = qt_node_is(cast, "Cast") ? qt_node_input(cast, 0) : NULL;
    int64_t axis = 0;
    int64_t block = 0;
    const qt_value *scale = before_spreading(qt_node_input(scaling, 1), &axis, &block);
    if (!qt_value_constant(codes) || !qt_value_constant(scale)) {
        return (qt_quantized_value){0};
    }
    axis = block ? axis : -scale->constant.shape.rank;
    qt_quantized_value unpacked = qt_quantized_value_of(arena, codes, scale, NULL, axis, block);
    qt_encoding *encoding = &unpacked.encoding;
    if (!block && encoding->scales.shape.rank) {
        encoding->scales.shape = QT_SHAPE(qt_tensor_count(&encoding->scales));
    }
    if (!unpacked.value || !is_centred) {
        return unpacked;
    }
    const qt_tensor *zeros =
        qt_value_constant(before_spreading(qt_node_input(centring, 1), &axis, &block));
    qt_tensor *owned = qt_arena_tensors(arena, 1);
    if (!zeros || qt_tensor_count(zeros) != qt_tensor_count(&encoding->scales) ||
        qt_tensor_cast(zeros, encoding->dtype, owned, &(qt_error){0}) != QT_OK) {
        return (qt_quantized_value){0};
    }
    owned->shape = encoding->scales.shape;
    encoding->zero_points = *owned;
    return unpacked;
}

static qt_value *output_of_reader(const qt_value *value, const char *op_type) {
    for (size_t index = 0; value && index < value->uses.count; index++) {
        const qt_use *use = &value->uses.items[index];
        if (use->node && use->index == 0 && use->node->graph == value->graph &&
            qt_equal(use->node->op_type, op_type)) {
            return qt_node_output(use->node, 0);
        }
    }
    return NULL;
}

qt_quantized_value qt_codes_ahead(qt_arena *arena, const qt_value *value) {
    qt_value *codes = output_of_reader(value, "QuantizeLinear");
    if (!codes) {
        codes = output_of_reader(output_of_reader(value, "Cast"), "QuantizeLinear");
    }
    return qt_codes_behind(arena, codes);
}
