#include "core/lower/lowering.h"
#include "core/ops/support/view.h"

/* Adding 128 to an int8 flips its top bit. */
static qt_tensor stored_form(const qt_weight *weight, const qt_tensor *codes) {
    if (!weight->stored_unsigned) {
        return qt_tensor_share(codes);
    }
    qt_tensor moved = qt_tensor_from(QT_UINT8, codes->shape, codes->data);
    uint8_t *bytes = moved.data;
    for (int64_t index = 0, count = qt_tensor_count(codes); index < count; index++) {
        bytes[index] ^= 0x80;
    }
    qt_tensor_evict(codes);
    return moved;
}

static void set_axis(qt_node *node, const qt_encoding *encoding) {
    /* ONNX Runtime takes a vector of one scale for the whole tensor's, and then refuses blocks. */
    if (encoding->block && encoding->scales.shape.rank == 1 &&
        qt_tensor_count(&encoding->scales) == 1) {
        return;
    }
    if (encoding->axis != QT_NO_AXIS) {
        qt_attribute_set_int(node, "axis", encoding->axis);
    }
    if (encoding->block) {
        qt_attribute_set_int(node, "block_size", encoding->block);
    }
}

static qt_status emit_quantize(qt_lowering *work, qt_node *reader, const qt_weight *weight,
                               qt_coded *coded) {
    qt_value *floats = qt_cloned_value(work, weight->value);
    qt_insertion_point at = qt_before(reader);
    if (weight->arrangement != QT_AS_STORED) {
        qt_tensor values = {0};
        QT_TRY(qt_weight_values(weight, &values, work->error));
        floats = qt_constant_derive(at.graph, floats->name, "arranged", values);
    }
    floats = qt_emit_cast(at, floats, QT_FLOAT32);
    /* ONNX Runtime fails on a Q to 2 bits, so those codes are bytes that a Clip keeps in range. */
    bool is_clipped = qt_traits(weight->grid.dtype)->bits == 2;
    qt_dtype dtype = is_clipped ? QT_INT8 : coded->zero_point->type.dtype;
    coded->zero_point = qt_emit_cast(at, coded->zero_point, dtype);
    coded->codes = qt_emit(at, "QuantizeLinear", weight->value->name, "quantized",
                           QT_VALUES(floats, coded->scale, coded->zero_point));
    set_axis(coded->codes->producer, &weight->encoding);
    if (is_clipped) {
        const char *name = weight->value->name;
        qt_value *lowest = qt_float_scalar(at.graph, name, "lowest", (float)weight->grid.lowest);
        qt_value *highest = qt_float_scalar(at.graph, name, "highest", (float)weight->grid.highest);
        coded->codes = qt_emit(at, "Clip", name, "clipped",
                               QT_VALUES(coded->codes, qt_emit_cast(at, lowest, dtype),
                                         qt_emit_cast(at, highest, dtype)));
    }
    return QT_OK;
}

qt_status qt_store_weight(qt_lowering *work, qt_node *reader, const qt_weight *weight,
                          const qt_coded **coded) {
    const qt_value *value = qt_cloned_value(work, weight->value);
    const qt_encoding *encoding = &weight->encoding;
    bool keeps_floats = work->debug && encoding->dtype != QT_INT32; /* no Q gives int32 */
    /* Each reader of floats gets a Q of its own. */
    qt_coded *added =
        keeps_floats ? QT_NEW(work->arena, qt_coded) : qt_coded_in(work, value->graph, weight);
    *coded = added;
    if (added->codes) {
        return QT_OK;
    }
    added->scale =
        qt_constant_derive(value->graph, value->name, "scale", qt_tensor_share(&encoding->scales));
    added->zero_point = qt_constant_derive(value->graph, value->name, "zero_point",
                                           stored_form(weight, &encoding->zero_points));
    if (keeps_floats) {
        return emit_quantize(work, reader, weight, added);
    }
    qt_tensor codes = {0};
    QT_TRY(qt_weight_codes(weight, &codes, work->error));
    qt_tensor_replace(&codes, stored_form(weight, &codes));
    qt_tensor_hold(&codes);
    added->codes = qt_constant_derive(value->graph, value->name, "quantized", codes);
    if (weight->is_transposed) {
        qt_tensor rows = {0};
        QT_TRY(qt_move_axis(&codes, 1, 0, &rows, work->error));
        qt_tensor_evict(&codes);
        qt_tensor_hold(&rows);
        qt_value_set_constant(added->codes, rows);
    }
    return QT_OK;
}

static qt_value *restore_shape(qt_insertion_point at, const qt_weight *weight, qt_value *rows) {
    const qt_shape *shape = &weight->value->constant.shape;
    int64_t groups = weight->transposed_groups;
    if (groups) {
        int64_t taps = qt_shape_product(shape, 2, shape->rank);
        rows = qt_emit_reshape(at, rows,
                               QT_SHAPE(groups, shape->dims[1], shape->dims[0] / groups, taps));
        rows = qt_emit_transpose(at, rows, (int64_t[]){0, 2, 1, 3}, 4);
    }
    return qt_emit_reshape(at, rows, *shape);
}

static void feed(qt_node *reader, size_t index, const qt_weight *weight, qt_value *floats) {
    if (weight->arrangement == QT_ROW_PER_OUTPUT) {
        floats = restore_shape(qt_before(reader), weight, floats);
    }
    floats->type.dtype = QT_FLOAT32;
    qt_node_set_input(reader, index, floats);
}

qt_status qt_read_weight(qt_lowering *work, qt_node *reader, size_t index,
                         const qt_weight *weight) {
    const qt_coded *coded = NULL;
    QT_TRY(qt_store_weight(work, reader, weight, &coded));
    qt_value *value =
        qt_emit(qt_before(reader), "DequantizeLinear", weight->value->name, "dequantized",
                QT_VALUES(coded->codes, coded->scale, coded->zero_point));
    set_axis(value->producer, &weight->encoding);
    feed(reader, index, weight, value);
    return QT_OK;
}

bool qt_has_zero_points(const qt_weight *weight) {
    return !weight->grid.symmetric || weight->grid.lowest >= 0 || weight->stored_unsigned ||
           weight->is_from_qat;
}

/* Scales or zero points in float32, ready to broadcast over the codes. */
static qt_status spread(qt_insertion_point at, const qt_encoding *encoding, const qt_coded *coded,
                        qt_value *parameter, qt_value **floats, qt_error *error) {
    const qt_shape *codes = &coded->codes->constant.shape;
    *floats = qt_emit_cast(at, parameter, QT_FLOAT32);
    qt_tensor tensor = {0};
    if (encoding->block) {
        QT_TRY(qt_tensor_zeros(&tensor, QT_INT32, QT_SHAPE(codes->dims[encoding->axis]), error));
        for (int64_t place = 0; place < qt_tensor_count(&tensor); place++) {
            ((int32_t *)tensor.data)[place] = (int32_t)(place / encoding->block);
        }
        qt_value *blocks = qt_constant_derive(at.graph, parameter->name, "blocks", tensor);
        *floats = qt_emit(at, "Gather", parameter->name, "spread", QT_VALUES(*floats, blocks));
        qt_attribute_set_int((*floats)->producer, "axis", encoding->axis);
    } else if (encoding->axis != QT_NO_AXIS && encoding->axis < codes->rank - 1) {
        tensor = qt_tensor_share(&(*floats)->constant);
        while (tensor.shape.rank < codes->rank - encoding->axis) {
            tensor.shape.dims[tensor.shape.rank++] = 1;
        }
        *floats = qt_constant_derive(at.graph, parameter->name, "column", tensor);
    }
    return QT_OK;
}

qt_status qt_unpack_weight(qt_lowering *work, qt_node *reader, size_t index,
                           const qt_weight *weight) {
    const qt_coded *coded = NULL;
    QT_TRY(qt_store_weight(work, reader, weight, &coded));
    /* Once for all readers in a graph, or the runtime would hold a copy for each. */
    qt_value **floats = &qt_coded_in(work, reader->graph, coded)->dequantized;
    if (!*floats) {
        qt_insertion_point at = qt_before(reader);
        const char *name = weight->value->name;
        qt_value *operand = NULL;
        *floats = qt_value_derive(at.graph, name, "codes");
        (*floats)->type.dtype = QT_FLOAT32;
        qt_emit_cast_into(at, coded->codes, *floats);
        if (qt_has_zero_points(weight)) {
            QT_TRY(spread(at, &weight->encoding, coded, coded->zero_point, &operand, work->error));
            *floats = qt_emit(at, "Sub", name, "centred", QT_VALUES(*floats, operand));
        }
        QT_TRY(spread(at, &weight->encoding, coded, coded->scale, &operand, work->error));
        *floats = qt_emit(at, "Mul", name, "unpacked", QT_VALUES(*floats, operand));
    }
    feed(reader, index, weight, *floats);
    return QT_OK;
}
