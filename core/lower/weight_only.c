/* Layers that store codes and compute in float. */
#include "core/lower/lowering.h"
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
    qt_coded *column = qt_coded_in(work, parameter->graph, parameter); /* one for all lookups */
    if (!column->scale) {
        column->scale = qt_emit_cast((qt_insertion_point){parameter->graph}, parameter, QT_FLOAT32);
        if (column->scale->constant.shape.rank) {
            qt_tensor floats = qt_tensor_share(&column->scale->constant);
            floats.shape = QT_SHAPE(qt_tensor_count(&floats), 1);
            column->scale = qt_constant_derive(parameter->graph, parameter->name, "column", floats);
        }
    }
    return !column->scale->constant.shape.rank
               ? column->scale
               : qt_emit(qt_before(lookup), "Gather", parameter->name, "rows",
                         QT_VALUES(column->scale, lookup->inputs.items[1]));
}

/* Decodes the rows that are looked up, not the whole table. */
static qt_status lower_row_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_coded *table = NULL;
    QT_TRY(qt_store_weight(work, node, layer->weight, &table));
    qt_node_set_input(node, 0, table->codes);
    qt_widen(node, layer->stored->constant.dtype);
    qt_node *first =
        qt_emit_after(node, "Mul", gather_parameter(work, node, table->scale), "codes");
    qt_value *rows = qt_emit_cast(qt_before(first), node->outputs.items[0], QT_FLOAT32);
    if (qt_has_zero_points(layer->weight)) {
        rows = qt_emit(qt_before(first), "Sub", rows->name, "centred",
                       QT_VALUES(rows, gather_parameter(work, node, table->zero_point)));
    }
    qt_node_set_input(first, 0, rows);
    return QT_OK;
}

static qt_status lower_block_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_coded *table = NULL;
    QT_TRY(qt_store_weight(work, node, layer->weight, &table));
    qt_retype(node, "GatherBlockQuantized");
    qt_move_to_microsoft(node);
    qt_node_set_inputs(
        node, QT_VALUES(table->codes, node->inputs.items[1], table->scale, table->zero_point));
    qt_attribute_set_int(node, "gather_axis", 0);
    qt_attribute_set_int(node, "quantize_axis", 1);
    qt_attribute_set_int(node, "block_size", layer->weight->encoding.block);
    qt_widen(node, layer->stored->constant.dtype);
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
            return lower_block_lookup(work, layer, node);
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
