#include "core/lower/lowering.h"
#include "core/plan/learned.h"
#include "core/tensor/cast.h"

enum {
    UNSIGNED_OFFSET = 128
};

/* The QLinear operators want unsigned activations. Moving the zero point keeps every value. */
static bool is_stored_unsigned(const qt_lowering *work, const qt_activation *activation) {
    return work->plan->qconfig->format == QT_FORMAT_QOPERATOR &&
           activation->spec.dtype == QT_INT8 && !activation->leader->is_learned;
}

static qt_coded *store_scale(qt_lowering *work, const qt_activation *activation) {
    qt_value *value = qt_twin(work, activation->value);
    bool is_moved = is_stored_unsigned(work, activation);
    qt_tensor zero_point =
        qt_tensor_from(is_moved ? QT_UINT8 : activation->spec.dtype, QT_SCALAR, &(int32_t){0});
    qt_store_integers(&zero_point, 0, 1,
                      &(int64_t){activation->zero_point + (is_moved ? UNSIGNED_OFFSET : 0)});
    qt_tensor scale = qt_tensor_from(QT_FLOAT32, QT_SCALAR, &activation->scale);
    qt_coded *coded = qt_add_coded(work, value, activation);
    coded->scale = qt_constant_derive(value->graph, value->name, "scale", scale);
    coded->zero_point = qt_constant_derive(value->graph, value->name, "zero_point", zero_point);
    return coded;
}

static void emit_quantize(qt_cursor at, qt_coded *coded, const char *name, qt_value *source) {
    coded->codes = qt_emit(at, "QuantizeLinear", name, "quantized",
                           QT_VALUES(source, coded->scale, coded->zero_point));
}

static void emit_dequantize(qt_cursor at, qt_coded *coded, qt_value *result) {
    qt_node_emit(at.next, "DequantizeLinear", result,
                 QT_VALUES(coded->codes, coded->scale, coded->zero_point));
    result->type.dtype = QT_FLOAT32;
    coded->dequantized = result;
}

static void store_constant_codes(qt_lowering *work, qt_cursor at, qt_coded *coded,
                                 const qt_value *value) {
    qt_encoding encoding = qt_unit_encoding(coded->zero_point->constant.dtype);
    encoding.scales = coded->scale->constant;
    encoding.zero_points = coded->zero_point->constant;
    qt_tensor codes = {0};
    /* One scale fits any shape, so this cannot fail. */
    qt_quantize(&value->constant, &encoding, &codes, work->error);
    coded->codes = qt_constant_derive(at.graph, value->name, "quantized", codes);
}

qt_value *qt_read_activation(qt_lowering *work, qt_node *reader, const qt_activation *activation) {
    qt_value *value = qt_twin(work, activation->value);
    qt_cursor at = qt_before(reader);
    if (activation->is_learned && qt_learned_quantizer(activation->value) &&
        value->type.dtype == QT_FLOAT32 && value->graph == reader->graph) {
        return value;
    }
    /* Runtimes fuse within one graph, so each subgraph gets its own pair. */
    for (const qt_coded *coded = work->coded[value->id]; coded; coded = coded->other) {
        if (coded->source == activation && coded->dequantized->graph == reader->graph) {
            return coded->dequantized;
        }
    }
    qt_coded *coded = store_scale(work, activation);
    if (qt_value_constant(value)) {
        store_constant_codes(work, at, coded, value);
    } else {
        emit_quantize(at, coded, value->name, qt_emit_cast(at, value, QT_FLOAT32));
    }
    emit_dequantize(at, coded, qt_value_derive(at.graph, value->name, "dequantized"));
    return coded->dequantized;
}

void qt_write_activation(qt_lowering *work, qt_node *writer, size_t index,
                         const qt_activation *activation) {
    if (activation->is_learned) {
        return; /* the model's own pair follows */
    }
    qt_cursor at = qt_after(writer);
    qt_value *value = qt_detach_output(writer, index, "unrounded");
    qt_coded *coded = store_scale(work, activation);
    emit_quantize(at, coded, value->name, writer->outputs.items[index]);
    if (value->type.dtype == QT_FLOAT32) {
        emit_dequantize(at, coded, value);
        return;
    }
    emit_dequantize(at, coded, qt_value_derive(at.graph, value->name, "dequantized"));
    qt_node *cast = qt_node_emit(at.next, "Cast", value, QT_VALUES(coded->dequantized));
    qt_attribute_set_int(cast, "to", value->type.dtype);
}
