#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/calib/choose.h"
#include "core/calib/observers/observer.h"
#include "core/calib/stats/ranges.h"
#include "core/graph/attribute.h"
#include "core/kernels/rows.h"
#include "core/ops/support/view.h"
#include "core/tensor/cast.h"
#include "core/tensor/narrow.h"

#include <math.h>

/* Half of int32's range is left for the sum that the bias is added to. */
static const double LARGEST_BIAS_CODE = 0x1p30;

/* False if the largest was cut off, or if even that has few bits left. */
static bool suit_float16(const qt_tensor *scales) {
    qt_range range = {0, 0};
    qt_finite_range(scales->data, qt_tensor_count(scales), -INFINITY, &range.min, &range.max,
                    &(int64_t){0});
    float largest = qt_range_reach(range);
    return largest >= QT_FLOAT16_LEAST_NORMAL && largest < QT_FLOAT16_LARGEST;
}

static qt_status choose_scales(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    qt_weight *weight = ((qt_plan *)context)->weights.items[index];
    if (weight->is_from_qat) {
        return QT_OK;
    }
    qt_tensor *values = qt_arena_tensors(scratch, 1);
    QT_TRY(qt_weight_values(weight, values, error));
    QT_TRY(qt_observe_weight(&weight->spec, &weight->grid, values, &weight->encoding, error));
    if (!weight->grid.has_half_scales || suit_float16(&weight->encoding.scales)) {
        return QT_OK;
    }
    weight->grid.has_half_scales = false;
    qt_weight_release(weight);
    return qt_observe_weight(&weight->spec, &weight->grid, values, &weight->encoding, error);
}

qt_status qt_round_weight(qt_weight *weight, qt_error *error) {
    qt_tensor_release(&weight->codes);
    qt_tensor codes = {0};
    QT_TRY(qt_weight_codes(weight, &codes, error));
    weight->codes = codes;
    return QT_OK;
}

static qt_status choose_codes(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    (void)scratch;
    return qt_round_weight(((qt_plan *)context)->weights.items[index], error);
}

/* Whether the bias can join the integer sum, at the scale of input times weight. */
static bool takes_integer_bias(const qt_plan *plan, const qt_layer *layer) {
    if (layer->mode != QT_MODE_STATIC || !qt_layer_bias(layer) ||
        !plan->qconfig->target.integer_bias) {
        return false;
    }
    const qt_encoding *encoding = &layer->weight->encoding;
    const qt_shape *shape = &qt_layer_bias(layer)->shape;
    int64_t width = shape->rank ? shape->dims[shape->rank - 1] : 1;
    int64_t channels = qt_tensor_count(&encoding->scales);
    bool runs_along_outputs =
        layer->weight_index == 1 && (width == channels || width == 1) &&
        (!layer->weight->is_from_qat || encoding->axis == layer->channel_axis);
    return qt_is_integer(encoding->dtype) && qt_is_integer(layer->input->spec.dtype) &&
           !encoding->block && (encoding->axis == QT_NO_AXIS || runs_along_outputs) &&
           qt_attribute_float(layer->node, "alpha", 1) == 1 &&
           qt_attribute_float(layer->node, "beta", 1) == 1;
}

/* As float32, with an element for each scale along its last axis. */
static qt_status spread_bias(const qt_layer *layer, qt_tensor *bias, qt_error *error) {
    qt_tensor floats = {0};
    QT_TRY(qt_tensor_cast(qt_layer_bias(layer), QT_FLOAT32, &floats, error));
    qt_shape shape = floats.shape;
    if (layer->weight->encoding.axis != QT_NO_AXIS) {
        shape.rank = QT_MAX(shape.rank, 1);
        shape.dims[shape.rank - 1] = qt_tensor_count(&layer->weight->encoding.scales);
    }
    qt_status status = qt_view_collect(qt_view_broadcast(qt_view_of(&floats), &shape), bias, error);
    qt_tensor_release(&floats);
    return status;
}

/* Rounds the channels whose scales are no longer `before`. The others keep their codes, which an
 * algorithm may have chosen. */
static qt_status round_changed_channels(qt_weight *weight, const float *before, qt_error *error) {
    qt_tensor chosen = qt_tensor_share(&weight->codes);
    qt_status status = qt_round_weight(weight, error);
    qt_channel_layout layout = qt_channel_layout_of(&chosen.shape, weight->encoding.axis);
    const float *scales = weight->encoding.scales.data;
    int64_t count = status == QT_OK ? qt_tensor_count(&chosen) : 0;
    for (int64_t index = 0; index < count; index++) {
        int64_t channel = index / layout.inner % layout.channels;
        if (scales[channel] == before[channel]) {
            qt_store_integers(&weight->codes, index, 1,
                              &(int64_t){qt_tensor_integer(&chosen, index)});
        }
    }
    qt_tensor_release(&chosen);
    return status;
}

/* Where a bias dwarfs its channel's weights, they give up precision that could not matter. */
static qt_status make_room_for_bias(const qt_layer *layer, const qt_tensor *bias, qt_error *error) {
    qt_weight *weight = layer->weight;
    qt_tensor before = weight->encoding.scales;
    weight->encoding.scales = qt_tensor_from(QT_FLOAT32, before.shape, before.data);
    float *scales = weight->encoding.scales.data;
    const float *values = bias->data;
    int64_t channels = qt_tensor_count(&before);
    bool is_raised = false;
    for (int64_t index = 0; index < qt_tensor_count(bias); index++) {
        float needed = (float)(fabsf(values[index]) / (LARGEST_BIAS_CODE * layer->input->scale));
        /* The margin spares an algorithm's work when it moves a bias or a scale a little. */
        if (needed > scales[index % channels] * (weight->codes.data ? 1.9F : 1)) {
            scales[index % channels] = needed;
            is_raised = true;
        }
    }
    qt_status status = is_raised && weight->codes.data
                           ? round_changed_channels(weight, before.data, error)
                           : QT_OK;
    qt_tensor_release(&before);
    return status;
}

static qt_status round_bias(qt_plan *plan, qt_layer *layer, const qt_tensor *values,
                            qt_error *error) {
    const qt_encoding *weight = &layer->weight->encoding;
    qt_weight *bias = layer->integer_bias ? layer->integer_bias : QT_NEW(plan->arena, qt_weight);
    qt_weight_release(bias);
    layer->integer_bias = bias;
    bias->value = layer->bias ? layer->bias : layer->stored; /* for its name and its graph */
    bias->encoding = (qt_encoding){
        .dtype = QT_INT32,
        .lowest = INT32_MIN,
        .highest = INT32_MAX,
        .axis = weight->axis == QT_NO_AXIS ? QT_NO_AXIS : values->shape.rank - 1,
        .scales = qt_tensor_from(QT_FLOAT32, weight->scales.shape, weight->scales.data),
    };
    float *scales = bias->encoding.scales.data;
    for (int64_t index = 0; index < qt_tensor_count(&weight->scales); index++) {
        scales[index] *= layer->input->scale;
    }
    QT_TRY(qt_tensor_zeros(&bias->encoding.zero_points, QT_INT32, weight->scales.shape, error));
    return qt_quantize(values, &bias->encoding, &bias->codes, error);
}

/* All the layers that share a weight have their say on its scales before any bias is rounded. */
qt_status qt_choose_biases(qt_plan *plan, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_tensor *biases = qt_arena_tensors(&scratch, plan->layers.count);
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        if (takes_integer_bias(plan, layer)) {
            QT_TRY(spread_bias(layer, &biases[index], error));
            QT_TRY(make_room_for_bias(layer, &biases[index], error));
        } else if (layer->integer_bias) {
            qt_weight_release(layer->integer_bias); /* of a new bias that was undone */
            layer->integer_bias = NULL;
        }
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (biases[index].data) {
            QT_TRY(round_bias(plan, &plan->layers.items[index], &biases[index], error));
        }
    }
    return QT_OK;
}

qt_status qt_choose_weight_scales(qt_plan *plan, qt_error *error) {
    QT_TRY(qt_parallel_try(plan->weights.count, choose_scales, plan, error));
    return qt_choose_biases(plan, error);
}

qt_status qt_choose_weights(qt_plan *plan, qt_error *error) {
    QT_TRY(qt_choose_weight_scales(plan, error));
    return qt_parallel_try(plan->weights.count, choose_codes, plan, error);
}
