#include "core/lower/lowering.h"
#include "core/ops/traits.h"
#include "core/plan/qat.h"
#include "core/tensor/cast.h"

enum {
    UNSIGNED_OFFSET = 128
};

/* The QLinear operators want unsigned activations. Moving the zero point keeps every value. */
static bool is_stored_unsigned(const qt_lowering *work, const qt_activation_quantizer *activation) {
    return work->plan->qconfig->format == QT_FORMAT_QOPERATOR &&
           activation->spec.dtype == QT_INT8 && !activation->scale_owner->is_from_qat &&
           !activation->is_of_io;
}

static void store_scale(const qt_lowering *work, const qt_activation_quantizer *activation,
                        qt_coded *coded) {
    qt_value *value = qt_cloned_value(work, activation->value);
    bool is_moved = is_stored_unsigned(work, activation);
    qt_tensor zero_point =
        qt_tensor_from(is_moved ? QT_UINT8 : activation->spec.dtype, QT_SCALAR, &(int32_t){0});
    qt_store_integers(&zero_point, 0, 1,
                      &(int64_t){activation->zero_point + (is_moved ? UNSIGNED_OFFSET : 0)});
    coded->scale = qt_float_scalar(value->graph, value->name, "scale", activation->scale);
    coded->zero_point = qt_constant_derive(value->graph, value->name, "zero_point", zero_point);
}

static void emit_quantize(qt_insertion_point at, qt_coded *coded, const char *name,
                          qt_value *source) {
    coded->codes = qt_emit(at, "QuantizeLinear", name, "quantized",
                           QT_VALUES(source, coded->scale, coded->zero_point));
}

static void emit_dequantize(qt_insertion_point at, qt_coded *coded, qt_value *result) {
    qt_node_emit(at.next, "DequantizeLinear", result,
                 QT_VALUES(coded->codes, coded->scale, coded->zero_point));
    result->type.dtype = QT_FLOAT32;
    coded->dequantized = result;
}

/* Has the codes make `value`, which lacks a producer, in the type that it has. */
static void finish_pair(qt_insertion_point at, qt_coded *coded, qt_value *value) {
    if (value->type.dtype == QT_FLOAT32) {
        emit_dequantize(at, coded, value);
        return;
    }
    emit_dequantize(at, coded, qt_value_derive(at.graph, value->name, "dequantized"));
    qt_emit_cast_into(at, coded->dequantized, value);
}

static qt_status store_constant_codes(qt_insertion_point at, qt_coded *coded, const qt_value *value,
                                      qt_error *error) {
    qt_encoding encoding = qt_unit_encoding(coded->zero_point->constant.dtype);
    encoding.scales = coded->scale->constant;
    encoding.zero_points = coded->zero_point->constant;
    qt_tensor codes = {0};
    QT_TRY(qt_quantize(&value->constant, &encoding, &codes, error));
    coded->codes = qt_constant_derive(at.graph, value->name, "quantized", codes);
    return QT_OK;
}

static qt_status emit_pair(const qt_lowering *work, qt_insertion_point at,
                           const qt_activation_quantizer *activation, qt_coded *coded) {
    qt_value *value = qt_cloned_value(work, activation->value);
    store_scale(work, activation, coded);
    if (qt_value_constant(value)) {
        QT_TRY(store_constant_codes(at, coded, value, work->error));
    } else {
        emit_quantize(at, coded, value->name, qt_emit_cast(at, value, QT_FLOAT32));
    }
    emit_dequantize(at, coded, qt_value_derive(at.graph, value->name, "dequantized"));
    return QT_OK;
}

qt_status qt_read_activation(qt_lowering *work, qt_node *reader, size_t index,
                             const qt_activation_quantizer *activation) {
    const qt_value *value = qt_cloned_value(work, activation->value);
    bool has_own_pair = activation->is_from_qat && qt_qat_quantizer(activation->value) &&
                        value->type.dtype == QT_FLOAT32 && value->graph == reader->graph;
    /* Raising the opset may have put other nodes in between, as for GroupNormalization. */
    if (has_own_pair || qt_node_input(reader, index) != value) {
        return QT_OK;
    }
    /* Runtimes fuse within one graph, so each subgraph gets its own pair. */
    qt_coded *coded = qt_coded_in(work, reader->graph, activation);
    if (!coded->dequantized) {
        QT_TRY(emit_pair(work, qt_before(reader), activation, coded));
    }
    qt_node_set_input(reader, index, coded->dequantized);
    return QT_OK;
}

void qt_write_activation(qt_lowering *work, qt_node *writer, size_t index,
                         const qt_activation_quantizer *activation) {
    if (activation->is_from_qat) {
        return; /* the model's own pair follows */
    }
    qt_insertion_point at = qt_after(writer);
    qt_value *value = qt_detach_output(writer, index, "unrounded");
    qt_coded *coded = qt_coded_in(work, at.graph, activation);
    store_scale(work, activation, coded);
    emit_quantize(at, coded, value->name, writer->outputs.items[index]);
    finish_pair(at, coded, value);
}

/* Puts a node, and those that make its first input, at the start of the main graph. */
static void hoist(qt_node *node) {
    while (node) {
        if (node != node->graph->first) {
            qt_node_move(node, node->graph, node->graph->first);
        }
        node = qt_node_source(node, 0);
    }
}

qt_status qt_round_input(qt_lowering *work, const qt_activation_quantizer *activation) {
    qt_value *input = qt_cloned_value(work, activation->value);
    qt_graph *graph = input->graph;
    qt_coded *coded = qt_coded_in(work, graph, activation);
    if (!coded->dequantized) {
        QT_TRY(emit_pair(work, qt_before(graph->first), activation, coded));
    }
    hoist(coded->dequantized->producer);
    qt_node *reader = graph->first;
    qt_value_redirect_readers(input, qt_emit_cast(qt_after(coded->dequantized->producer),
                                                  coded->dequantized, input->type.dtype));
    qt_node_set_input(reader, 0, input);
    return QT_OK;
}

void qt_round_output(qt_lowering *work, const qt_activation_quantizer *activation) {
    qt_value *output = qt_cloned_value(work, activation->value);
    const qt_coded *coded = qt_coded_in(work, output->graph, activation);
    if (qt_value_behind(output, QT_CASTS) == coded->dequantized) {
        return; /* its producer writes these codes */
    }
    qt_insertion_point at = qt_after(output->producer);
    qt_node *writer = output->producer;
    size_t index = output->output_index;
    qt_detach_output(writer, index, "unrounded");
    qt_value *unrounded = writer->outputs.items[index];
    unrounded->type.dtype = output->type.dtype;
    qt_value_redirect_readers(output, unrounded);
    qt_coded own = {0};
    store_scale(work, activation, &own);
    emit_quantize(at, &own, output->name, qt_emit_cast(at, unrounded, QT_FLOAT32));
    finish_pair(at, &own, output);
}
