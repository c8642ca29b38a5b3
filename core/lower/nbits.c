/* ONNX Runtime's MatMulNBits, which multiplies by group-wise weights without unpacking them all. */
#include "core/kernels/repack.h"
#include "core/lower/lowering.h"
#include "core/ops/support/view.h"

enum {
    INT8_ACCURACY_LEVEL = 4
};

static qt_status store_packed(qt_lowering *work, const qt_layer *layer, qt_coded *coded) {
    const qt_weight *weight = layer->weight;
    const qt_encoding *encoding = &weight->encoding;
    const qt_value *value = qt_cloned_value(work, weight->value);
    int axis = layer->channel_axis;
    QT_ASSERT(encoding->block && encoding->scales.shape.rank == 2);
    int64_t blocks = encoding->scales.shape.dims[1 - axis];
    int64_t block_bytes = (int64_t)qt_bytes_for(encoding->dtype, encoding->block);
    qt_tensor tensor = {0};
    qt_tensor *codes = qt_arena_tensors(work->arena, 1);
    QT_TRY(qt_weight_codes(weight, codes, work->error));
    QT_TRY(qt_repack_rows(codes, axis, blocks * block_bytes, &tensor, work->error));
    qt_tensor_evict(codes);
    qt_tensor_release(codes);
    qt_tensor_hold(&tensor);
    tensor.shape = QT_SHAPE(tensor.shape.dims[0], blocks, block_bytes);
    coded->codes = qt_constant_derive(value->graph, value->name, "quantized", tensor);
    QT_TRY(qt_move_axis(&encoding->scales, axis, 0, &tensor, work->error));
    coded->scale = qt_constant_derive(value->graph, value->name, "scale", tensor);
    QT_TRY(qt_repack_rows(&encoding->zero_points, axis,
                          (int64_t)qt_bytes_for(encoding->dtype, blocks), &tensor, work->error));
    coded->zero_point = qt_constant_derive(value->graph, value->name, "zero_point", tensor);
    return QT_OK;
}

/* Filed under its encoding, apart from the plain form of the same weight. */
static qt_status find_packed(qt_lowering *work, const qt_layer *layer, qt_coded **coded) {
    *coded =
        qt_coded_in(work, qt_cloned_value(work, layer->stored)->graph, &layer->weight->encoding);
    return (*coded)->codes ? QT_OK : store_packed(work, layer, *coded);
}

qt_status qt_lower_nbits(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_encoding *encoding = &layer->weight->encoding;
    const qt_shape *shape = &layer->stored->constant.shape;
    qt_coded *coded = NULL;
    QT_TRY(find_packed(work, layer, &coded));
    qt_node_set_input(node, 1, coded->codes);
    qt_widen(node, layer->stored->constant.dtype);
    if (qt_layer_is(layer, QT_GEMM)) {
        qt_reduce_gemm_to_product(node);
    }
    qt_retype(node, "MatMulNBits");
    qt_move_to_microsoft(node);
    qt_node_set_input(node, 2, coded->scale);
    qt_node_set_input(node, 3, coded->zero_point);
    qt_attribute_set_int(node, "K", shape->dims[layer->reduction_axis]);
    qt_attribute_set_int(node, "N", shape->dims[layer->channel_axis]);
    qt_attribute_set_int(node, "bits", qt_traits(encoding->dtype)->bits);
    qt_attribute_set_int(node, "block_size", encoding->block);
    if (layer->unpacking == QT_UNPACK_NEVER) {
        qt_attribute_set_int(node, "accuracy_level", INT8_ACCURACY_LEVEL);
    }
    return QT_OK;
}

static qt_value *pad_rows(qt_node *node, qt_value *matrix, int64_t columns) {
    return qt_emit(qt_before(node), "Pad", matrix->name, "padded",
                   QT_VALUES(matrix, qt_integer_list(node->graph, node->name, "pads",
                                                     QT_SHAPE(0, 0, 0, columns))));
}

static void keep_columns(qt_node *node, int64_t width) {
    qt_node *slice = qt_emit_after(
        node, "Slice", qt_integer_list(node->graph, node->name, "starts", QT_SHAPE(0)), "blocks");
    qt_node_set_input(slice, 2, qt_integer_list(node->graph, node->name, "ends", QT_SHAPE(width)));
    qt_node_set_input(slice, 3, qt_integer_list(node->graph, node->name, "axes", QT_SHAPE(-1)));
}

qt_status qt_lower_packed_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_encoding *encoding = &layer->weight->encoding;
    int bits = qt_traits(encoding->dtype)->bits;
    qt_coded *table = NULL;
    QT_TRY(find_packed(work, layer, &table));
    qt_shape packed = table->codes->constant.shape;
    int64_t blocks = packed.dims[1];
    qt_value *codes = qt_emit_reshape(qt_before(node), table->codes,
                                      QT_SHAPE(packed.dims[0], blocks * packed.dims[2]));
    qt_value *scale = table->scale;
    if (bits == 4 && blocks % 2) {
        /* ONNX Runtime 1.24 misreads the zero points of rows that end inside a byte. */
        codes = pad_rows(node, codes, packed.dims[2]);
        scale = pad_rows(node, scale, 1);
        blocks++;
    }
    qt_node_set_input(node, 0, codes);
    qt_widen(node, layer->stored->constant.dtype);
    qt_retype(node, "GatherBlockQuantized");
    qt_move_to_microsoft(node);
    qt_node_set_input(node, 2, scale);
    qt_node_set_input(node, 3, table->zero_point);
    qt_attribute_set_int(node, "bits", bits);
    qt_attribute_set_int(node, "block_size", encoding->block);
    int64_t width = layer->stored->constant.shape.dims[1];
    if (blocks * encoding->block != width) {
        keep_columns(node, width);
    }
    return QT_OK;
}
