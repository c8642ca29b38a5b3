/* For each weight: the axis of its scales, its codes, and who shares it. */
#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/graph/limits.h"
#include "core/plan/qat.h"
#include "core/plan/stages.h"
#include "core/qconfig/request.h"
#include "core/tensor/cast.h"

static void use_one_scale(qt_plan *plan, qt_layer *layer, qt_weight *weight, const char *reason) {
    weight->spec.granularity = QT_PER_TENSOR;
    qt_layer_explain(plan, layer, qt_format(plan->arena, "one weight scale, as %s", reason));
}

static void lay_out_convolution(const qt_layer *layer, qt_weight *weight) {
    bool is_transposed = qt_layer_is(layer, QT_CONV_TRANSPOSE);
    int64_t groups = qt_attribute_int(layer->node, "group", 1);
    bool by_group = weight->spec.granularity == QT_PER_GROUP;
    weight->encoding.axis = layer->channel_axis;
    if (!by_group && is_transposed && groups == weight->value->constant.shape.dims[0] &&
        weight->value->constant.shape.dims[1] == 1) {
        weight->encoding.axis = 0; /* depthwise: each input channel is an output channel */
    } else if (by_group || (is_transposed && groups > 1)) {
        weight->arrangement = QT_ROW_PER_OUTPUT;
        weight->transposed_groups = is_transposed ? groups : 0;
        weight->encoding.axis = by_group ? 1 : 0;
    }
}

/* The dynamic kernels take weights as [..., summed over, output channel]. */
static void lay_out_dynamic(const qt_layer *layer, qt_weight *weight) {
    const qt_shape *shape = &weight->value->constant.shape;
    if (layer->channel_axis != QT_NO_AXIS && layer->channel_axis < layer->reduction_axis) {
        weight->arrangement = QT_SWAPPED;
    }
    if (weight->spec.granularity == QT_PER_TENSOR) {
        return;
    }
    weight->encoding.axis = shape->rank - 1;
    if (qt_layer_is(layer, QT_RECURRENT)) {
        /* Each direction has its own scales: one block spans a column. */
        weight->encoding.axis = 1;
        weight->encoding.block = shape->dims[2];
    }
}

int64_t qt_whole_block(const qt_target *target, const qt_layer *layer, const qt_value *weight,
                       int64_t wanted) {
    enum {
        SMALLEST = 16 /* kernels are wrong on groups that are no multiple of it */
    };
    const qt_tensor *tensor = &weight->constant;
    int64_t length = qt_layer_is(layer, QT_CONVOLUTION)
                         ? qt_tensor_count(tensor) / QT_MAX(qt_layer_channels(layer), 1)
                         : tensor->shape.dims[layer->reduction_axis];
    const qt_numbers *sizes = &target->block_sizes;
    for (int64_t block = QT_MIN(wanted, length); block >= QT_CLAMP(wanted, 1, SMALLEST); block--) {
        bool is_taken = !sizes->count && block % SMALLEST == 0;
        for (int index = 0; index < sizes->count; index++) {
            is_taken |= sizes->items[index] == (double)block;
        }
        if (is_taken && length % block == 0) {
            return block;
        }
    }
    return 0;
}

static void make_blocks_whole(qt_plan *plan, qt_layer *layer, qt_weight *weight) {
    qt_spec *spec = &weight->spec;
    int64_t block = qt_whole_block(&plan->qconfig->target, layer, weight->value, spec->group_size);
    if (!block) {
        spec->granularity = QT_PER_CHANNEL;
        spec->observer =
            spec->observer == QT_OBSERVER_GROUPWISE ? QT_OBSERVER_MINMAX : spec->observer;
        /* OpenVINO also miscomputes rows of an odd number of 4-bit codes. */
        if (qt_traits(spec->dtype)->bits < 8) {
            spec->dtype = qt_with_bits(spec->dtype, 8);
        }
        qt_layer_explain(plan, layer,
                         "8 bits and a scale for each channel, as no group divides its weight");
    } else if (block != spec->group_size) {
        spec->group_size = block;
        qt_layer_explain(plan, layer,
                         qt_format(plan->arena,
                                   "groups of %d, which divide its weight as the target needs",
                                   (int)block));
    }
}

static void lay_out(qt_plan *plan, qt_layer *layer, qt_weight *weight) {
    const qt_target *target = &plan->qconfig->target;
    if (weight->spec.granularity == QT_PER_GROUP && target->whole_blocks) {
        make_blocks_whole(plan, layer, weight);
    }
    if (weight->spec.granularity == QT_PER_GROUP) {
        qt_fit_groups_to_kernel(plan, layer, &weight->spec);
    }
    if (weight->spec.granularity == QT_PER_CHANNEL && layer->channel_axis == QT_NO_AXIS) {
        use_one_scale(plan, layer, weight, "a vector has no channels");
    } else if (weight->spec.granularity == QT_PER_CHANNEL && qt_layer_is(layer, QT_MATMUL) &&
               target->per_tensor_matmul) {
        use_one_scale(plan, layer, weight, "the target takes no more for MatMul");
    } else if (weight->spec.granularity == QT_PER_CHANNEL &&
               qt_layer_is(layer, QT_CONV_TRANSPOSE) && target->per_tensor_grouped_transpose &&
               qt_attribute_int(layer->node, "group", 1) > 1) {
        use_one_scale(plan, layer, weight,
                      "the target takes no more for a ConvTranspose with groups");
    } else if (weight->spec.granularity == QT_PER_CHANNEL && qt_layer_is(layer, QT_LINEAR) &&
               layer->weight_index == 0 && target->per_tensor_left_weights) {
        use_one_scale(plan, layer, weight, "the target takes no more on the left");
    }
    if (layer->mode == QT_MODE_DYNAMIC && !layer->tied) {
        bool is_matrix = weight->value->constant.shape.rank == 2;
        if (weight->spec.granularity != QT_PER_TENSOR && !is_matrix && !weight->spec.symmetric) {
            use_one_scale(plan, layer, weight, "the kernel takes one zero point here");
        }
        lay_out_dynamic(layer, weight);
        return;
    }
    if (weight->spec.granularity == QT_PER_TENSOR) {
        return;
    }
    bool by_group = weight->spec.granularity == QT_PER_GROUP;
    weight->encoding.axis = by_group ? layer->reduction_axis : layer->channel_axis;
    weight->encoding.block = by_group ? weight->spec.group_size : 0;
    if (qt_layer_is(layer, QT_CONVOLUTION)) {
        lay_out_convolution(layer, weight);
    }
}

static qt_status take_qat(qt_plan *plan, qt_layer *layer, const qt_node *quantizer,
                          qt_weight *weight, qt_error *error) {
    qt_encoding *encoding = &weight->encoding;
    QT_TRY(qt_qat_encoding(plan->arena, quantizer, encoding, error));
    int natural_axis = encoding->block ? layer->reduction_axis : layer->channel_axis;
    if (encoding->axis != QT_NO_AXIS && encoding->axis != natural_axis &&
        layer->mode == QT_MODE_STATIC && !qt_layer_is(layer, QT_CONV_TRANSPOSE)) {
        layer->mode = QT_MODE_WEIGHT_ONLY; /* a kernel would apply them along the wrong axis */
        qt_layer_explain(plan, layer, "its learned scales do not run along the output channels");
    }
    weight->is_from_qat = true;
    weight->spec = (qt_spec){.enabled = true,
                             .observer = QT_OBSERVER_FIXED,
                             .dtype = encoding->dtype,
                             .reduce_range = QT_REDUCE_NEVER,
                             .symmetric = true,
                             .granularity = encoding->block ? QT_PER_GROUP : QT_PER_CHANNEL,
                             .group_size = encoding->block};
    if (encoding->axis == QT_NO_AXIS) {
        weight->spec.granularity = QT_PER_TENSOR;
    }
    for (int64_t index = 0; index < qt_tensor_count(&encoding->zero_points); index++) {
        weight->spec.symmetric &= qt_tensor_double(&encoding->zero_points, index) ==
                                  qt_tensor_double(&encoding->zero_points, 0);
    }
    qt_layer_explain(plan, layer, "its weight keeps the learned scales");
    return QT_OK;
}

/* The QLinear kernels take a scale for each channel from a Conv, or a matrix on the right. */
static qt_status fit_scales_to_kernel(qt_plan *plan, qt_layer *layer, qt_weight *weight,
                                      qt_error *error) {
    const qt_node *node = layer->node;
    int data_rank = qt_node_input(node, layer->data_index)->type.rank;
    if (weight->encoding.axis == QT_NO_AXIS || qt_layer_is_dense(layer)) {
        return QT_OK;
    }
    if (qt_layer_is(layer, QT_CONV) && !weight->spec.symmetric) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "layer '%s' (rule %s): the target's Conv takes one weight zero point; use "
                       "'symmetric: true' or 'granularity: per_tensor'",
                       node->name, layer->scheme->rule);
    }
    if (qt_layer_is(layer, QT_CONV)) {
        return QT_OK;
    }
    layer->scales_result = qt_layer_is(layer, QT_MATMUL) && weight->spec.symmetric &&
                           (layer->weight_index == 1 || data_rank >= 2);
    if (!layer->scales_result && weight->is_from_qat) {
        layer->mode = QT_MODE_WEIGHT_ONLY;
        qt_layer_explain(plan, layer, "the target's kernel cannot take them");
    } else if (!layer->scales_result) {
        weight->encoding.axis = QT_NO_AXIS;
        use_one_scale(plan, layer, weight, "the target's kernel takes no more here");
    }
    return QT_OK;
}

/* Depthwise kernels widen before they multiply, and activations up to 127 leave room. */
static bool may_saturate(const qt_plan *plan, const qt_layer *layer) {
    const qt_spec *input = &layer->scheme->activation;
    bool has_room = layer->mode == QT_MODE_STATIC && input->dtype == QT_UINT8 &&
                    input->reduce_range == QT_REDUCE_ALWAYS &&
                    !qt_qat_quantizer(qt_node_input(layer->node, layer->data_index));
    return qt_qconfig_saturates(plan->qconfig) && !qt_layer_is_depthwise(layer) && !has_room;
}

static void fit_codes_to_kernel(const qt_plan *plan, const qt_layer *layer, qt_weight *weight) {
    if (weight->grid.dtype != QT_INT8) {
        return;
    }
    if (layer->weight_index == 0 && plan->qconfig->target.qoperator) {
        /* The kernels' left operand is unsigned; a signed right one would then saturate. */
        weight->stored_unsigned = layer->scheme->activation.dtype != QT_INT8 ||
                                  plan->qconfig->format == QT_FORMAT_QOPERATOR;
    } else if (may_saturate(plan, layer) && weight->spec.reduce_range == QT_REDUCE_IF_NEEDED) {
        weight->grid.lowest = -QT_MAX_SAFE_CODE;
        weight->grid.highest = QT_MAX_SAFE_CODE;
    } else if (may_saturate(plan, layer)) {
        weight->stored_unsigned = weight->grid.lowest < -QT_MAX_SAFE_CODE;
    }
}

static bool is_alike(const qt_weight *a, const qt_weight *b) {
    return qt_spec_equal(&a->spec, &b->spec) && a->grid.lowest == b->grid.lowest &&
           a->stored_unsigned == b->stored_unsigned && a->arrangement == b->arrangement &&
           a->transposed_groups == b->transposed_groups && a->encoding.axis == b->encoding.axis &&
           a->encoding.block == b->encoding.block;
}

static qt_weight *share(qt_plan *plan, qt_weight **by_value, qt_weight *weight) {
    if (weight->is_from_qat) { /* its tensors are only borrowed so far */
        weight->encoding.scales = qt_tensor_share(&weight->encoding.scales);
        weight->encoding.zero_points = qt_tensor_share(&weight->encoding.zero_points);
    } else {
        qt_weight **first = &by_value[weight->value->id];
        for (qt_weight *earlier = *first; earlier; earlier = earlier->other) {
            if (is_alike(earlier, weight)) {
                return earlier;
            }
        }
        weight->other = *first;
        *first = weight;
    }
    QT_PUSH(plan->arena, plan->weights, weight);
    return weight;
}

static qt_status plan_weight(qt_plan *plan, qt_layer *layer, qt_error *error) {
    qt_weight *weight = layer->weight = QT_NEW(plan->arena, qt_weight);
    *weight = (qt_weight){
        .value = layer->stored, .spec = qt_weight_spec(plan, layer), .encoding.axis = QT_NO_AXIS};
    const qt_node *qat_quantizer =
        qt_qat_quantizer(qt_node_input(layer->node, layer->weight_index));
    if (qat_quantizer) {
        QT_TRY(take_qat(plan, layer, qat_quantizer, weight, error));
    } else {
        lay_out(plan, layer, weight);
    }
    weight->grid = qt_grid_of(&weight->spec);
    qt_fit_grid_to_kernel(plan, layer);
    if (qt_kernel_obstacle(plan, layer)) {
        return QT_OK;
    }
    if (layer->mode == QT_MODE_STATIC && plan->qconfig->target.qoperator) {
        QT_TRY(fit_scales_to_kernel(plan, layer, weight, error));
    }
    fit_codes_to_kernel(plan, layer, weight);
    return QT_OK;
}

/* Quantized like the weight on the layer's input. */
static qt_weight *plan_recurrent_weight(qt_plan *plan, qt_layer *layer) {
    qt_weight *weight = QT_NEW(plan->arena, qt_weight);
    *weight = (qt_weight){.value = qt_node_input(layer->node, 2),
                          .spec = layer->scheme->weight,
                          .encoding.axis = QT_NO_AXIS};
    lay_out(plan, layer, weight);
    weight->grid = qt_grid_of(&weight->spec);
    if (layer->mode == QT_MODE_DYNAMIC) {
        fit_codes_to_kernel(plan, layer, weight);
    }
    return weight;
}

static bool follows_head(const qt_layer *layer) {
    return layer->tied && qt_layer_is(layer, QT_EMBEDDING);
}

static bool reads_outer_weight(const qt_layer *layer) {
    return layer->mode == QT_MODE_WEIGHT_ONLY && layer->stored->graph != layer->node->graph;
}

/* A branch that computes in float takes the codes of another's integer kernel, narrower though they
 * may be, so that a merged decoder stores each weight once. */
static qt_weight *borrow(qt_weight *const *by_value, qt_weight *wanted) {
    for (qt_weight *other = by_value[wanted->value->id]; other; other = other->other) {
        qt_weight like_wanted = *other;
        like_wanted.grid = wanted->grid;
        like_wanted.stored_unsigned = wanted->stored_unsigned;
        if (!wanted->is_from_qat && is_alike(&like_wanted, wanted)) {
            return other;
        }
    }
    return wanted;
}

static bool may_transpose(const qt_plan *plan, const qt_layer *layer) {
    const qt_weight *weight = layer->weight;
    return layer->mode == QT_MODE_WEIGHT_ONLY && plan->qconfig->target.qoperator &&
           !layer->scheme->unpack_at_load && qt_layer_is_dense(layer) &&
           !qt_reads_blocks(plan, layer) && weight->encoding.axis == 1 && !weight->encoding.block &&
           !weight->is_from_qat && qt_is_integer(weight->grid.dtype) &&
           qt_traits(weight->grid.dtype)->bits == 8;
}

static void transpose_weights(qt_plan *plan) {
    for (size_t index = 0; index < plan->weights.count; index++) {
        plan->weights.items[index]->is_transposed = true;
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (layer->weight) {
            layer->weight->is_transposed &= may_transpose(plan, layer);
        }
        if (layer->recurrent_weight) {
            layer->recurrent_weight->is_transposed = false;
        }
    }
}

/* Layers do not share the codes of a weight from QAT, so each one more that reads it adds a copy.
 */
static qt_status check_copies(const qt_plan *plan, qt_error *error) {
    bool *is_counted = QT_NEW_ARRAY(plan->arena, bool, plan->model->values.count);
    uint64_t stored_bytes = 0;
    uint64_t code_bytes = 0;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (layer->mode != QT_MODE_FLOAT &&
            qt_node_input(layer->node, layer->weight_index) != layer->stored) {
            const qt_tensor *weight = &layer->stored->constant;
            stored_bytes += is_counted[layer->stored->id] ? 0 : qt_tensor_bytes(weight);
            code_bytes += (uint64_t)qt_tensor_count(weight);
            is_counted[layer->stored->id] = true;
        }
    }
    if (code_bytes > qt_growth_limit(stored_bytes)) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "copies of shared learned weights come to more than " QT_GROWTH_LIMIT
                       "; export repeated layers as a Loop");
    }
    return QT_OK;
}

static qt_status plan_layer(qt_plan *plan, qt_weight **by_value, qt_layer *layer, qt_error *error) {
    bool may_borrow = reads_outer_weight(layer);
    QT_TRY(plan_weight(plan, layer, error));
    layer->weight =
        share(plan, by_value, may_borrow ? borrow(by_value, layer->weight) : layer->weight);
    if (qt_layer_is(layer, QT_RECURRENT)) {
        layer->recurrent_weight = share(plan, by_value, plan_recurrent_weight(plan, layer));
    }
    return QT_OK;
}

qt_status qt_plan_weights(qt_plan *plan, qt_error *error) {
    QT_TRY(check_copies(plan, error));
    qt_weight **by_value = QT_NEW_ARRAY(plan->arena, qt_weight *, plan->model->values.count);
    for (int borrowers_too = 0; borrowers_too < 2; borrowers_too++) {
        for (size_t index = 0; index < plan->layers.count; index++) {
            qt_layer *layer = &plan->layers.items[index];
            if (layer->mode != QT_MODE_FLOAT && !follows_head(layer) && !layer->weight &&
                (borrowers_too || !reads_outer_weight(layer))) {
                QT_TRY(plan_layer(plan, by_value, layer, error));
            }
        }
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        layer->weight = follows_head(layer) ? layer->tied->weight : layer->weight;
        QT_ASSERT(!layer->weight == (layer->mode == QT_MODE_FLOAT));
    }
    transpose_weights(plan);
    return QT_OK;
}
