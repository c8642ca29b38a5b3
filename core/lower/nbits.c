#include "core/lower/nbits.h"

#include "core/base/checked.h"
#include "core/ops/view.h"
#include "core/tensor/cast.h"

bool qt_is_kernel_block(int64_t block) {
    return block >= 16 && block <= 256 && (block & (block - 1)) == 0;
}

bool qt_suits_nbits(const qt_layer *layer) {
    const qt_weight *weight = layer->weight;
    return (qt_node_is(layer->node, "MatMul") || qt_node_is(layer->node, "Gemm")) &&
           layer->weight_index == 1 && weight->codes.shape.rank == 2 &&
           qt_is_kernel_block(weight->encoding.block) && qt_traits(weight->grid.dtype)->bits <= 8;
}

/* Repacks a matrix of codes as unsigned ones, with a row of `row_bytes` for each output channel. */
static qt_status pack_rows(const qt_tensor *codes, int channel_axis, int64_t row_bytes,
                           qt_tensor *packed, qt_error *error) {
    const qt_dtype_traits *traits = qt_traits(codes->dtype);
    int bits = traits->bits;
    unsigned mask = (1U << bits) - 1;
    unsigned sign = traits->kind == QT_KIND_SIGNED ? 1U << (bits - 1) : 0;
    int64_t rows = codes->shape.dims[0];
    int64_t columns = codes->shape.dims[1];
    QT_TRY(qt_tensor_zeros(packed, QT_UINT8, QT_SHAPE(codes->shape.dims[channel_axis], row_bytes),
                           error));
    const uint8_t *from = codes->data;
    uint8_t *to = packed->data;
    enum {
        TILE = 64 /* columns at a time, so that a transposition stays in the cache */
    };
    for (int64_t first = 0; first < columns; first += TILE) {
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = first; column < QT_MIN(first + TILE, columns); column++) {
                uint64_t source = (uint64_t)((row * columns + column) * bits);
                uint64_t target = (uint64_t)(channel_axis ? column * row_bytes * 8 + row * bits
                                                          : row * row_bytes * 8 + column * bits);
                unsigned code = (from[source / 8] >> source % 8 & mask) ^ sign;
                to[target / 8] |= (uint8_t)(code << target % 8);
            }
        }
    }
    return QT_OK;
}

static qt_status store_packed(qt_lowering *work, const qt_layer *layer, qt_coded *coded) {
    const qt_weight *weight = layer->weight;
    const qt_encoding *encoding = &weight->encoding;
    const qt_value *value = qt_twin(work, weight->value);
    int axis = layer->channel_axis;
    int64_t blocks = encoding->scales.shape.dims[1 - axis];
    int64_t block_bytes = (int64_t)qt_bytes_for(encoding->dtype, encoding->block);
    qt_tensor tensor = {0};
    QT_TRY(pack_rows(&weight->codes, axis, blocks * block_bytes, &tensor, work->error));
    tensor.shape = QT_SHAPE(tensor.shape.dims[0], blocks, block_bytes);
    coded->codes = qt_constant_derive(value->graph, value->name, "quantized", tensor);
    QT_TRY(qt_move_axis(&encoding->scales, axis, 0, &tensor, work->error));
    coded->scale = qt_constant_derive(value->graph, value->name, "scale", tensor);
    QT_TRY(pack_rows(&encoding->zero_points, axis, (int64_t)qt_bytes_for(encoding->dtype, blocks),
                     &tensor, work->error));
    coded->zero_point = qt_constant_derive(value->graph, value->name, "zero_point", tensor);
    return QT_OK;
}

qt_status qt_lower_nbits(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_encoding *encoding = &layer->weight->encoding;
    const qt_shape *shape = &layer->weight->codes.shape;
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
