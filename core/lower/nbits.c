#include "core/lower/nbits.h"

#include "core/kernels/repack.h"
#include "core/ops/view.h"

bool qt_is_kernel_block(int64_t block) {
    return block >= 16 && block <= 256 && (block & (block - 1)) == 0;
}

bool qt_suits_nbits(const qt_layer *layer) {
    const qt_weight *weight = layer->weight;
    return (qt_node_is(layer->node, "MatMul") || qt_node_is(layer->node, "Gemm")) &&
           layer->weight_index == 1 && weight->value->constant.shape.rank == 2 &&
           qt_is_kernel_block(weight->encoding.block) && qt_traits(weight->grid.dtype)->bits <= 8;
}

static qt_status store_packed(qt_lowering *work, const qt_layer *layer, qt_coded *coded) {
    const qt_weight *weight = layer->weight;
    const qt_encoding *encoding = &weight->encoding;
    const qt_value *value = qt_twin(work, weight->value);
    int axis = layer->channel_axis;
    int64_t blocks = encoding->scales.shape.dims[1 - axis];
    int64_t block_bytes = (int64_t)qt_bytes_for(encoding->dtype, encoding->block);
    qt_tensor tensor = {0};
    qt_tensor *codes = qt_arena_tensors(work->arena, 1);
    QT_TRY(qt_weight_codes(weight, codes, work->error));
    QT_TRY(qt_repack_rows(codes, axis, blocks * block_bytes, &tensor, work->error));
    qt_tensor_release(codes);
    tensor.shape = QT_SHAPE(tensor.shape.dims[0], blocks, block_bytes);
    coded->codes = qt_constant_derive(value->graph, value->name, "quantized", tensor);
    QT_TRY(qt_move_axis(&encoding->scales, axis, 0, &tensor, work->error));
    coded->scale = qt_constant_derive(value->graph, value->name, "scale", tensor);
    QT_TRY(qt_repack_rows(&encoding->zero_points, axis,
                          (int64_t)qt_bytes_for(encoding->dtype, blocks), &tensor, work->error));
    coded->zero_point = qt_constant_derive(value->graph, value->name, "zero_point", tensor);
    return QT_OK;
}

qt_status qt_lower_nbits(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_encoding *encoding = &layer->weight->encoding;
    const qt_shape *shape = &layer->stored->constant.shape;
    /* Filed under its encoding, apart from the plain form of the same weight. */
    qt_coded *coded = qt_find_coded(work, layer->stored, encoding);
    if (!coded) {
        coded = qt_add_coded(work, layer->stored, encoding);
        QT_TRY(store_packed(work, layer, coded));
    }
    qt_node_set_input(node, 1, coded->codes);
    qt_widen(node, layer->stored->constant.dtype);
    if (qt_node_is(node, "Gemm")) {
        qt_reduce_gemm_to_product(node);
    }
    qt_retype(node, "MatMulNBits", true);
    qt_node_set_input(node, 2, coded->scale);
    qt_node_set_input(node, 3, coded->zero_point);
    qt_attribute_set_int(node, "K", shape->dims[layer->reduction_axis]);
    qt_attribute_set_int(node, "N", shape->dims[layer->channel_axis]);
    qt_attribute_set_int(node, "bits", qt_traits(encoding->dtype)->bits);
    qt_attribute_set_int(node, "block_size", encoding->block);
    return QT_OK;
}
