/* ONNX Runtime's MatMulNBits, which multiplies by weights in blocks without unpacking them all.
 *
 * The file holds each number once and in its narrowest form. Where the kernel wants another, a
 * Cast, Expand or Reshape makes that, which the runtime folds before it packs the weight. */
#include "core/base/checked.h"
#include "core/calib/observers/observer.h"
#include "core/kernels/repack.h"
#include "core/lower/lowering.h"
#include "core/ops/support/view.h"
#include "core/tensor/cast.h"

enum {
    INT8_ACCURACY_LEVEL = 4
};

/* Where all readers of a stored value, in subgraphs too, see what is made of it. */
static qt_insertion_point start_of(const qt_value *stored) {
    return (qt_insertion_point){stored->graph, stored->graph->first};
}

/* Scales or zero points as a matrix, with the channels along the axis that the weight has them. */
static qt_tensor as_matrix(const qt_layer *layer, const qt_tensor *parameters) {
    qt_shape shape = QT_SHAPE(1, 1);
    shape.dims[layer->channel_axis] = qt_layer_channels(layer);
    return qt_reshaped(parameters, layer->weight->encoding.block ? parameters->shape : shape);
}

static qt_status store_scales(qt_lowering *work, const qt_layer *layer, qt_value **stored) {
    const qt_weight *weight = layer->weight;
    const qt_value *value = qt_cloned_value(work, weight->value);
    QT_SCRATCH(scratch);
    qt_tensor *matrix = qt_arena_tensors(&scratch, 1);
    qt_tensor *rows = qt_arena_tensors(&scratch, 1);
    *matrix = as_matrix(layer, &weight->encoding.scales);
    QT_TRY(qt_move_axis(matrix, layer->channel_axis, 0, rows, work->error));
    qt_tensor_replace(rows, qt_tensor_from(QT_FLOAT32, rows->shape, rows->data));
    float *numbers = rows->data;
    for (int64_t index = 0, count = qt_tensor_count(rows); index < count; index++) {
        numbers[index] = qt_stored_scale(&weight->grid, numbers[index]);
    }
    qt_tensor scales = {0};
    QT_TRY(qt_tensor_cast(rows, weight->grid.has_half_scales ? QT_FLOAT16 : QT_FLOAT32, &scales,
                          work->error));
    *stored = qt_constant_derive(value->graph, value->name, "scale", scales);
    return QT_OK;
}

/* Without zero points the operators take the middle code, and the 4-bit kernel is a tenth faster.
 */
static bool is_centred(const qt_grid *grid) {
    return grid->symmetric &&
           (grid->lowest < 0 || grid->highest == qt_traits(grid->dtype)->highest);
}

/* [channels, blocks, bytes] */
static qt_shape packed_shape(const qt_layer *layer) {
    const int64_t *dims = layer->stored->constant.shape.dims;
    int64_t block = qt_packed_block(layer);
    return QT_SHAPE(dims[layer->channel_axis], qt_divide_up(dims[layer->reduction_axis], block),
                    (int64_t)qt_bytes_for(layer->weight->encoding.dtype, block));
}

static qt_status store_packed(qt_lowering *work, const qt_layer *layer, qt_coded *coded) {
    const qt_weight *weight = layer->weight;
    const qt_encoding *encoding = &weight->encoding;
    const qt_value *value = qt_cloned_value(work, weight->value);
    int axis = layer->channel_axis;
    qt_shape blocks = packed_shape(layer);
    qt_tensor tensor = {0};
    qt_tensor *source = qt_arena_tensors(work->arena, 1);
    QT_TRY(qt_weight_codes(weight, source, work->error));
    QT_TRY(qt_repack_rows(source, axis, blocks.dims[1] * blocks.dims[2], &tensor, work->error));
    qt_tensor_evict(source);
    qt_tensor_replace(source, as_matrix(layer, &encoding->zero_points));
    qt_tensor_hold(&tensor);
    tensor.shape = qt_layer_is(layer, QT_EMBEDDING) ? tensor.shape : blocks;
    coded->codes = qt_constant_derive(value->graph, value->name, "quantized", tensor);
    if (!is_centred(&weight->grid)) {
        int64_t row_bytes = (int64_t)qt_bytes_for(encoding->dtype, source->shape.dims[1 - axis]);
        QT_TRY(qt_repack_rows(source, axis, row_bytes, &tensor, work->error));
        coded->zero_point = qt_constant_derive(value->graph, value->name, "zero_point", tensor);
    }
    return store_scales(work, layer, &coded->scale);
}

/* Filed under its encoding, apart from the plain form of the same weight. */
static qt_status find_packed(qt_lowering *work, const qt_layer *layer, qt_coded **coded) {
    *coded =
        qt_coded_in(work, qt_cloned_value(work, layer->stored)->graph, &layer->weight->encoding);
    return (*coded)->codes ? QT_OK : store_packed(work, layer, *coded);
}

/* A float16 model stays in float16, but for a Gemm's factors. */
static qt_dtype kernel_type(const qt_layer *layer) {
    bool is_half = layer->stored->constant.dtype == QT_FLOAT16 &&
                   layer->weight->grid.has_half_scales &&
                   qt_attribute_float(layer->node, "alpha", 1) == 1 &&
                   qt_attribute_float(layer->node, "beta", 1) == 1;
    return is_half ? QT_FLOAT16 : QT_FLOAT32;
}

/* Has the node compute in its kernel's type, and returns the scales in that. */
static qt_value *settle_type(qt_lowering *work, const qt_layer *layer, qt_node *node,
                             qt_value *scale) {
    if (kernel_type(layer) == QT_FLOAT32) {
        qt_widen(node, layer->stored->constant.dtype);
    }
    if (kernel_type(layer) == scale->type.dtype) {
        return scale;
    }
    qt_value **wide = &qt_coded_in(work, scale->graph, scale)->dequantized;
    if (!*wide) {
        *wide = qt_value_derive(scale->graph, scale->name, "float32");
        (*wide)->type.dtype = QT_FLOAT32;
        qt_emit_cast_into(start_of(scale), scale, *wide);
    }
    return *wide;
}

/* Repeats a channel's scale or zero point for each of its blocks. */
static qt_value *for_each_block(qt_lowering *work, const qt_layer *layer, qt_value *parameter) {
    if (!parameter || layer->weight->encoding.block) {
        return parameter;
    }
    qt_value **repeated = &qt_coded_in(work, parameter->graph, parameter)->scale;
    if (!*repeated) {
        qt_shape blocks = packed_shape(layer);
        blocks.rank = 2;
        qt_value *shape = qt_integer_list(parameter->graph, parameter->name, "shape", blocks);
        *repeated =
            qt_emit(parameter->producer ? qt_after(parameter->producer) : start_of(parameter),
                    "Expand", parameter->name, "blocks", QT_VALUES(parameter, shape));
    }
    return *repeated;
}

/* ONNX Runtime computes nonsense from constant codes beside scales that are not constant, as these
 * are not when its optimizer is off. Behind a Reshape the codes are folded when the scales are. */
static qt_value *codes_beside(qt_lowering *work, const qt_layer *layer, qt_value *codes,
                              const qt_value *scale) {
    if (qt_value_constant(scale) && codes->constant.shape.rank == 3) {
        return codes;
    }
    qt_value **reshaped = &qt_coded_in(work, codes->graph, codes)->dequantized;
    if (!*reshaped) {
        *reshaped = qt_emit_reshape(start_of(codes), codes, packed_shape(layer));
    }
    return *reshaped;
}

qt_status qt_lower_nbits(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_shape *shape = &layer->stored->constant.shape;
    qt_coded *coded = NULL;
    QT_TRY(find_packed(work, layer, &coded));
    qt_node_set_input(node, 1, coded->codes);
    qt_value *scale = for_each_block(work, layer, settle_type(work, layer, node, coded->scale));
    if (qt_layer_is(layer, QT_GEMM)) {
        qt_reduce_gemm_to_product(node);
    }
    qt_retype(node, "MatMulNBits");
    qt_move_to_microsoft(node);
    qt_node_set_input(node, 1, codes_beside(work, layer, coded->codes, scale));
    qt_node_set_input(node, 2, scale);
    if (coded->zero_point) {
        qt_node_set_input(node, 3, for_each_block(work, layer, coded->zero_point));
    }
    qt_attribute_set_int(node, "K", shape->dims[layer->reduction_axis]);
    qt_attribute_set_int(node, "N", shape->dims[layer->channel_axis]);
    qt_attribute_set_int(node, "bits", qt_traits(layer->weight->encoding.dtype)->bits);
    qt_attribute_set_int(node, "block_size", qt_packed_block(layer));
    if (layer->unpacking == QT_UNPACK_NEVER) {
        qt_attribute_set_int(node, "accuracy_level", INT8_ACCURACY_LEVEL);
    }
    return QT_OK;
}

qt_status qt_packed_table(qt_lowering *work, const qt_layer *layer, qt_coded *table) {
    qt_coded *packed = NULL;
    QT_TRY(find_packed(work, layer, &packed));
    qt_value **rows = &qt_coded_in(work, packed->codes->graph, packed->codes)->codes;
    if (!*rows && packed->codes->constant.shape.rank == 3) {
        const int64_t *dims = packed->codes->constant.shape.dims;
        *rows = qt_emit_reshape(start_of(packed->codes), packed->codes,
                                QT_SHAPE(dims[0], dims[1] * dims[2]));
    }
    *table = *packed;
    table->codes = *rows ? *rows : packed->codes;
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

static void become_block_gather(const qt_layer *layer, qt_node *node, const qt_coded *table) {
    qt_retype(node, "GatherBlockQuantized");
    qt_move_to_microsoft(node);
    qt_node_set_input(node, 0, table->codes);
    qt_node_set_input(node, 2, table->scale);
    if (table->zero_point) {
        qt_node_set_input(node, 3, table->zero_point);
    }
    qt_attribute_set_int(node, "block_size", layer->weight->encoding.block);
}

qt_status qt_lower_packed_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_encoding *encoding = &layer->weight->encoding;
    int bits = qt_traits(encoding->dtype)->bits;
    int64_t width = layer->stored->constant.shape.dims[1];
    int64_t blocks = qt_divide_up(width, encoding->block);
    qt_coded table;
    QT_TRY(qt_packed_table(work, layer, &table));
    qt_node_set_input(node, 0, table.codes);
    table.scale = settle_type(work, layer, node, table.scale);
    if (bits == 4 && blocks % 2 && table.zero_point) {
        /* ONNX Runtime 1.24 misreads the zero points of rows that end inside a byte. */
        table.codes = pad_rows(node, table.codes, encoding->block / 2);
        table.scale = pad_rows(node, table.scale, 1);
        blocks++;
    }
    become_block_gather(layer, node, &table);
    qt_attribute_set_int(node, "bits", bits);
    if (blocks * encoding->block != width) {
        keep_columns(node, width);
    }
    return QT_OK;
}

qt_status qt_lower_block_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node) {
    const qt_coded *plain = NULL;
    QT_TRY(qt_store_weight(work, node, layer->weight, &plain));
    qt_coded *table = qt_coded_in(work, plain->codes->graph, &layer->weight->encoding.scales);
    if (!table->codes) {
        *table = *plain;
        QT_TRY(store_scales(work, layer, &table->scale));
    }
    qt_node_set_input(node, 0, table->codes);
    qt_value *scale = settle_type(work, layer, node, table->scale);
    become_block_gather(layer, node, &(qt_coded){table->codes, scale, table->zero_point});
    qt_attribute_set_int(node, "gather_axis", 0);
    qt_attribute_set_int(node, "quantize_axis", 1);
    return QT_OK;
}
