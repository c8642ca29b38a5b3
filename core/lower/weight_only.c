/* Layers that store codes and compute in float. */
#include "core/lower/lowering.h"
#include "core/ops/support/view.h"
#include "core/passes/rewrite.h"

static qt_status read_in_float(qt_lowering *work, const qt_layer *layer, size_t index,
                               const qt_weight *weight) {
    qt_node *node = work->nodes[layer->node->id];
    bool unpacks = layer->unpacking == QT_UNPACK_AT_LOAD && !work->debug;
    QT_TRY((unpacks ? qt_unpack_weight : qt_read_weight)(work, node, index, weight));
    qt_node_set_input(
        node, index,
        qt_emit_cast(qt_before(node), node->inputs.items[index], weight->value->constant.dtype));
    return QT_OK;
}

/* A row's scale or zero point for each index, ready to broadcast over the row. */
static qt_value *gather_parameter(qt_lowering *work, qt_node *lookup, qt_value *parameter) {
    if (!parameter->constant.shape.rank) {
        return qt_emit_cast(qt_before(lookup), parameter, QT_FLOAT32);
    }
    qt_value **column =
        &qt_coded_in(work, parameter->graph, parameter)->codes; /* for all lookups */
    if (!*column) {
        qt_shape shape = QT_SHAPE(qt_tensor_count(&parameter->constant), 1);
        *column = parameter->constant.shape.rank == 2
                      ? parameter
                      : qt_constant_derive(parameter->graph, parameter->name, "column",
                                           qt_reshaped(&parameter->constant, shape));
    }
    qt_value *rows = qt_emit(qt_before(lookup), "Gather", parameter->name, "rows",
                             QT_VALUES(*column, lookup->inputs.items[1]));
    rows->type.dtype = parameter->type.dtype;
    return qt_emit_cast(qt_before(lookup), rows, QT_FLOAT32);
}

static qt_status find_table(qt_lowering *work, const qt_layer *layer, qt_node *node,
                            qt_coded *table) {
    if (qt_layer_is_packed(layer)) {
        QT_TRY(qt_packed_table(work, layer, table));
        if (!table->zero_point) {
            table->zero_point = qt_float_scalar(node->graph, node->name, "middle", -INT8_MIN);
        }
        return QT_OK;
    }
    const qt_coded *plain = NULL;
    QT_TRY(qt_store_weight(work, node, layer->weight, &plain));
    *table = *plain;
    table->zero_point = qt_has_zero_points(layer->weight) ? table->zero_point : NULL;
    return QT_OK;
}

/* Decodes the rows that are looked up, not the whole table. */
static qt_status lower_row_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    qt_coded table;
    QT_TRY(find_table(work, layer, node, &table));
    qt_node_set_input(node, 0, table.codes);
    qt_widen(node, layer->stored->constant.dtype);
    qt_node *first = qt_emit_after(node, "Mul", gather_parameter(work, node, table.scale), "codes");
    qt_value *rows = qt_emit_cast(qt_before(first), node->outputs.items[0], QT_FLOAT32);
    if (table.zero_point) {
        rows = qt_emit(qt_before(first), "Sub", rows->name, "centred",
                       QT_VALUES(rows, gather_parameter(work, node, table.zero_point)));
    }
    qt_node_set_input(first, 0, rows);
    return QT_OK;
}

static qt_status lower_transposed(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    QT_TRY(qt_read_weight(work, node, 1, layer->weight));
    qt_value *weight = node->inputs.items[1];
    qt_attribute_set_int(weight->producer, "axis", 0);
    qt_transpose_product(node, qt_emit_cast(qt_before(node), weight, layer->stored->constant.dtype),
                         qt_layer_channels(layer));
    return QT_OK;
}

qt_status qt_lower_weight_only(qt_lowering *work, const qt_layer *layer) {
    qt_node *node = work->nodes[layer->node->id];
    const qt_encoding *encoding = &layer->weight->encoding;
    bool is_plain = work->debug || layer->weight->is_from_qat || qt_is_float(encoding->dtype);
    int bits = qt_traits(encoding->dtype)->bits;
    bool has_kernel = qt_layer_reads_blocks(layer);
    if (!is_plain && qt_layer_is(layer, QT_EMBEDDING)) {
        if (!encoding->block && bits >= 8) {
            return lower_row_lookup(work, layer, node);
        }
        if (qt_layer_is_packed(layer)) {
            return qt_lower_packed_lookup(work, layer, node);
        }
        if (has_kernel && bits == 4) {
            return qt_lower_block_lookup(work, layer, node);
        }
    }
    if (!is_plain && has_kernel && qt_layer_is_dense(layer)) {
        return qt_lower_nbits(work, layer, node);
    }
    if (!is_plain && layer->weight->is_transposed) {
        return lower_transposed(work, layer, node);
    }
    QT_TRY(read_in_float(work, layer, layer->weight_index, layer->weight));
    return layer->recurrent_weight ? read_in_float(work, layer, 2, layer->recurrent_weight) : QT_OK;
}
