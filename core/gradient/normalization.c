/* Gradients of Softmax and the normalizations, whose scales and biases count as settings. */
#include "core/gradient/gradient.h"
#include "core/kernels/functions.h"
#include "core/kernels/rows.h"
#include "core/ops/checks.h"
#include "core/ops/elementwise/binary.h"
#include "core/ops/support/view.h"

#include <math.h>

void qt_softmax_backward(const float *weights, const float *from, float *into, int64_t count) {
    float mean = (float)qt_row_dot(weights, from, count);
    for (int64_t index = 0; index < count; index++) {
        into[index] += weights[index] * (from[index] - mean);
    }
}

static void log_softmax_backward(const float *y, const float *from, float *into, int64_t count) {
    qt_exp(y, into, count);
    qt_row_affine(into, 0, -(float)qt_row_sum(from, count), 0, into, count);
    qt_row_add(from, 1, into, count);
}

/* Its axis is moved to the end and back. A prepared model has opset 13, where that is one axis. */
static qt_status back_softmax(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_tensor from = {QT_FLOAT32, call->outputs[0].shape, (void *)pass->from[0]};
    int last = from.shape.rank - 1;
    int axis = 0;
    QT_TRY(qt_call_axis_attribute(call, -1, from.shape.rank, &axis));
    qt_tensor *results = qt_call_temporary(call);
    qt_tensor *gradients = qt_call_temporary(call);
    qt_tensor *rows = qt_call_temporary(call);
    qt_tensor *part = qt_call_temporary(call);
    QT_TRY(qt_move_axis(&call->outputs[0], axis, last, results, call->error));
    QT_TRY(qt_move_axis(&from, axis, last, gradients, call->error));
    QT_TRY(qt_tensor_zeros(rows, QT_FLOAT32, results->shape, call->error));
    bool takes_log = qt_node_is(call->node, "LogSoftmax");
    int64_t length = from.shape.dims[axis];
    int64_t count = qt_tensor_count(&from);
    for (int64_t start = 0; start < count; start += length) {
        (takes_log ? log_softmax_backward : qt_softmax_backward)(
            (float *)results->data + start, (float *)gradients->data + start,
            (float *)rows->data + start, length);
    }
    QT_TRY(qt_move_axis(rows, last, axis, part, call->error));
    qt_row_add(part->data, 1, pass->into[0], count);
    return QT_OK;
}

typedef struct {
    bool is_centered;
    float epsilon; /* unless the node states it */
} normalization;

/* With z = (x - mean) / deviation, and g the output's gradient times the scale, that of x is
 *
 *     (g - mean(g) - z mean(g z)) / deviation
 *
 * It is left in `part`, for rows of `length`. */
static qt_status back_rows(const qt_backward *pass, const qt_tensor *x, const qt_tensor *scale,
                           int64_t length, qt_tensor *part) {
    qt_call *call = pass->call;
    const normalization *kind = pass->detail;
    float epsilon = qt_attribute_float(call->node, "epsilon", kind->epsilon);
    qt_tensor from = {QT_FLOAT32, x->shape, (void *)pass->from[0]};
    QT_TRY(qt_binary_apply(call, &qt_binary_multiply, &from, scale, part));
    float *z = qt_arena_buffer(call->scratch, (size_t)length, sizeof *z);
    for (int64_t start = 0, count = qt_tensor_count(x); start < count; start += length) {
        const float *row = (const float *)x->data + start;
        float *g = (float *)part->data + start;
        qt_moments moments = qt_row_moments(row, kind->is_centered, epsilon, length);
        qt_row_affine(row, moments.mean, moments.inverse_deviation, 0, z, length);
        double mean = kind->is_centered ? qt_row_sum(g, length) / (double)length : 0;
        qt_row_add(z, (float)(-qt_row_dot(g, z, length) / (double)length), g, length);
        qt_row_affine(g, (float)mean, moments.inverse_deviation, 0, g, length);
    }
    return QT_OK;
}

static qt_status back_layer_normalization(const qt_backward *pass) {
    qt_call *call = pass->call;
    const qt_tensor *x = call->inputs[0];
    int axis = 0;
    QT_TRY(qt_call_axis_attribute(call, -1, x->shape.rank, &axis));
    qt_tensor *part = qt_call_temporary(call);
    QT_TRY(back_rows(pass, x, call->inputs[1], qt_shape_product(&x->shape, axis, x->shape.rank),
                     part));
    qt_row_add(part->data, 1, pass->into[0], qt_tensor_count(part));
    return QT_OK;
}

/* The sum that it normalizes is an output too. */
static qt_status back_skip_normalization(const qt_backward *pass) {
    enum {
        SCALE = 2,
        SUM = 3
    };
    qt_call *call = pass->call;
    const qt_tensor *bias = qt_call_input(call, (size_t)call->op->max_inputs - 1);
    qt_tensor *sum = qt_call_temporary(call);
    qt_tensor *biased = qt_call_temporary(call);
    qt_tensor *part = qt_call_temporary(call);
    QT_TRY(qt_binary_apply(call, &qt_binary_add, call->inputs[0], call->inputs[1], sum));
    QT_TRY(bias ? qt_binary_apply(call, &qt_binary_add, sum, bias, biased) : QT_OK);
    QT_TRY(back_rows(pass, bias ? biased : sum, call->inputs[SCALE],
                     sum->shape.dims[sum->shape.rank - 1], part));
    if (call->output_count > SUM && pass->from[SUM]) {
        qt_row_add(pass->from[SUM], 1, part->data, qt_tensor_count(part));
    }
    for (size_t index = 0; index < SCALE; index++) {
        if (pass->into[index]) {
            qt_gradient_collect(&(qt_backward){call, (const float *[]){part->data}}, 1,
                                &call->inputs[index]->shape, pass->into[index]);
        }
    }
    return QT_OK;
}

static qt_status back_instance_normalization(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_tensor x = *call->inputs[0];
    qt_tensor scale = *call->inputs[1];
    int64_t size = qt_shape_product(&x.shape, 2, x.shape.rank);
    x.shape = QT_SHAPE(x.shape.dims[0], x.shape.dims[1], size);
    scale.shape = QT_SHAPE(x.shape.dims[1], 1);
    qt_tensor *part = qt_call_temporary(call);
    QT_TRY(back_rows(pass, &x, &scale, size, part));
    qt_row_add(part->data, 1, pass->into[0], qt_tensor_count(part));
    return QT_OK;
}

static qt_status back_batch_normalization(const qt_backward *pass) {
    enum {
        SCALE = 1,
        VARIANCE = 4
    };
    qt_call *call = pass->call;
    const qt_shape *shape = &call->inputs[0]->shape;
    const float *scales = call->inputs[SCALE]->data;
    const float *variances = call->inputs[VARIANCE]->data;
    float epsilon = qt_attribute_float(call->node, "epsilon", 1e-5F);
    int64_t channels = qt_tensor_count(call->inputs[SCALE]);
    int64_t size = qt_shape_product(shape, 1, shape->rank) / channels;
    for (int64_t plane = 0; plane < shape->dims[0] * channels; plane++) {
        float factor = scales[plane % channels] / sqrtf(variances[plane % channels] + epsilon);
        qt_row_add(pass->from[0] + plane * size, factor, pass->into[0] + plane * size, size);
    }
    return QT_OK;
}

static const normalization centered = {true, 1e-5F};
static const normalization uncentered = {false, 1e-5F};

const qt_gradient qt_normalization_gradients[] = {
    {"BatchNormalization", back_batch_normalization, 1},
    {"InstanceNormalization", back_instance_normalization, 1, .detail = &centered},
    {"LayerNormalization", back_layer_normalization, 1, .detail = &centered},
    {"LogSoftmax", back_softmax, 1},
    {"RMSNormalization", back_layer_normalization, 1, .detail = &uncentered},
    {"SimplifiedLayerNormalization", back_layer_normalization, 1, .detail = &uncentered},
    {"SkipLayerNormalization", back_skip_normalization, 2,
     .detail = &(const normalization){true, 1e-12F}, .domain = QT_MICROSOFT_DOMAIN},
    {"SkipSimplifiedLayerNormalization", back_skip_normalization, 2,
     .detail = &(const normalization){false, 1e-12F}, .domain = QT_MICROSOFT_DOMAIN},
    {"Softmax", back_softmax, 1},
    {0},
};
