/* Operators that put windows back onto an image. */
#include "core/ops/infer.h"
#include "core/ops/nn/conv.h"
#include "core/ops/operands.h"
#include "core/ops/support/strided_loop.h"

#include <inttypes.h>
#include <stdlib.h>

/* A task makes up to QT_PANEL planes of one group, so that its filters start at a panel. */
typedef struct {
    qt_convolution convolution;
    qt_conv_sizes sizes;
    qt_padding padding;
    float **padded;
    int64_t bundles; /* tasks for each group */
    float *result;
} transpose_job;

/* ConvTranspose keeps its weights the other way round. */
static qt_matrix group_weights(const qt_tensor *weights, int64_t groups, int64_t group) {
    return qt_transposed(qt_group_filters(weights, groups, group));
}

static qt_status prepare_conv_transpose(qt_call *call, qt_preparation *preparation) {
    const qt_tensor *weights = call->inputs[1];
    int64_t groups = qt_conv_groups(call->node, weights);
    if (!groups) {
        return QT_OK;
    }
    qt_factor *filters = QT_NEW_ARRAY(preparation->arena, qt_factor, (size_t)groups);
    for (int64_t group = 0; group < groups; group++) {
        filters[group] = qt_pack(preparation->arena, group_weights(weights, groups, group));
    }
    preparation->state = filters;
    preparation->consumed = 1U << 1;
    return QT_OK;
}

static void transpose_bundle(void *context, size_t index, int worker) {
    const transpose_job *job = context;
    const qt_convolution *convolution = &job->convolution;
    const qt_conv_sizes *sizes = &job->sizes;
    const qt_window *window = &sizes->window;
    int64_t image_group = (int64_t)index / job->bundles;
    int64_t group = image_group % sizes->groups;
    int64_t first = (int64_t)index % job->bundles * QT_PANEL;
    int64_t count = QT_MIN(QT_PANEL, sizes->outputs - first);
    qt_factor filters =
        convolution->filters
            ? convolution->filters[group]
            : (qt_factor){group_weights(convolution->weights, sizes->groups, group)};
    const float *input = convolution->input->data;
    input += image_group * sizes->inputs * window->positions;
    float *columns = qt_allocate_aligned((size_t)(count * window->taps),
                                         (size_t)window->positions * sizeof(float));
    qt_multiply(&(qt_product){
        .left = qt_transposed(qt_dense_matrix(input, sizes->inputs, window->positions)),
        .right = qt_factor_columns(filters, first * window->taps, count * window->taps),
        .result = columns,
        .result_stride = window->positions,
        .transposes_result = true});
    const float *bias = convolution->bias ? convolution->bias->data : NULL;
    for (int64_t plane = first; plane < first + count; plane++) {
        qt_scatter_windows(&job->padding,
                           columns + (plane - first) * window->taps * window->positions,
                           bias ? bias[group * sizes->outputs + plane] : 0, job->padded[worker],
                           job->result + (image_group * sizes->outputs + plane) * window->size);
    }
    free(columns);
}

qt_status qt_unconvolve_measured(qt_call *call, const qt_convolution *convolution,
                                 const qt_conv_sizes *sizes, qt_tensor *result) {
    transpose_job job = {*convolution, *sizes};
    qt_shape shape = qt_image_shape(&sizes->window, sizes->batch, sizes->groups * sizes->outputs);
    QT_TRY(qt_tensor_create(result, QT_FLOAT32, shape, call->error));
    if (!qt_tensor_count(result)) {
        return QT_OK;
    }
    QT_TRY(qt_padding_create(call, &sizes->window, 1, &job.padding));
    size_t columns = (size_t)(QT_MIN(sizes->outputs, QT_PANEL) * sizes->window.taps);
    QT_TRY(qt_memory_check(columns, (size_t)sizes->window.positions * sizeof(float), call->error));
    job.bundles = qt_divide_up(sizes->outputs, QT_PANEL);
    int64_t tasks = sizes->batch * sizes->groups * job.bundles;
    job.padded = qt_padding_buffers(&job.padding, 0, tasks, call->scratch);
    job.result = result->data;
    double work = (double)qt_tensor_count(convolution->input) * (double)sizes->outputs;
    qt_share_work(tasks, work * (double)sizes->window.taps, transpose_bundle, &job);
    return QT_OK;
}

static qt_status run_conv_transpose(qt_call *call) {
    qt_convolution convolution = {call->inputs[0], call->inputs[1], call->state,
                                  qt_call_input(call, 2)};
    qt_conv_sizes sizes;
    QT_TRY(qt_conv_measure(call, &convolution, true, &sizes));
    return qt_unconvolve_measured(call, &convolution, &sizes, &call->outputs[0]);
}

static qt_status run_col2im(qt_call *call) {
    const qt_tensor *columns = call->inputs[0];
    qt_ints image;
    qt_ints kernel;
    qt_shape checked;
    qt_window window;
    QT_TRY(qt_call_ints(call, 1, &image));
    QT_TRY(qt_call_ints(call, 2, &kernel));
    QT_TRY(qt_call_shape_from(call, image, &checked));
    QT_TRY(qt_window_over(call, image, kernel, &window));
    const int64_t *dims = columns->shape.dims;
    if (columns->shape.rank != 3 || dims[1] % window.taps || dims[2] != window.positions) {
        return QT_INVALID(call,
                          "the input must be [batch, channels x %" PRId64 ", %" PRId64 "], not %s",
                          window.taps, window.positions, qt_shape_text(&columns->shape).text);
    }
    int64_t channels = dims[1] / window.taps;
    QT_TRY(qt_call_output(call, 0, QT_FLOAT32, qt_image_shape(&window, dims[0], channels)));
    if (!qt_tensor_count(&call->outputs[0])) {
        return QT_OK;
    }
    qt_padding padding;
    QT_TRY(qt_window_check_work(call, &window, (double)(dims[0] * channels),
                                (double)qt_tensor_count(columns)));
    QT_TRY(qt_padding_create(call, &window, 1, &padding));
    float *padded = *qt_padding_buffers(&padding, 0, 1, call->scratch);
    for (int64_t plane = 0; plane < dims[0] * channels; plane++) {
        qt_scatter_windows(&padding, (const float *)columns->data + plane * window.taps * dims[2],
                           0, padded, (float *)call->outputs[0].data + plane * window.size);
    }
    return QT_OK;
}

/* The shape asked for, which may extend the natural one. */
static qt_status unpooled_shape(qt_call *call, qt_shape *shape) {
    const qt_shape *input = &call->inputs[0]->shape;
    if (qt_call_input(call, 2)) {
        qt_ints dims;
        QT_TRY(qt_expect_shape(call, 2, QT_SHAPE(input->rank)));
        QT_TRY(qt_call_ints(call, 2, &dims));
        return qt_call_shape_from(call, dims, shape);
    }
    return qt_shape_under(call, input, qt_attribute_ints(call->node, "kernel_shape"), shape);
}

static qt_status run_max_unpool(qt_call *call) {
    const qt_tensor *input = call->inputs[0];
    qt_ints indices;
    qt_shape shape;
    QT_TRY(unpooled_shape(call, &shape));
    QT_TRY(qt_call_ints(call, 1, &indices));
    if (!qt_shape_equal(&input->shape, &call->inputs[1]->shape)) {
        return QT_INVALID(call, "the indices must have the input's shape");
    }
    QT_TRY(qt_tensor_zeros(&call->outputs[0], QT_FLOAT32, shape, call->error));
    float *y = call->outputs[0].data;
    int64_t count = qt_tensor_count(&call->outputs[0]);
    for (size_t index = 0; index < indices.count; index++) {
        int64_t place = indices.items[index];
        if (place < 0 || place >= count) {
            return QT_INVALID(call, "index %" PRId64 " is outside the output", place);
        }
        y[place] = ((const float *)input->data)[index];
    }
    return QT_OK;
}

const qt_op qt_col2im_ops[] = {
    {"ConvTranspose", run_conv_transpose, 2, 3, QT_OP_FLOAT32, .infer = qt_infer_conv,
     .prepare = prepare_conv_transpose, .refuses = QT_WINDOW_REFUSES,
     .attributes =
         "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"Col2Im", run_col2im, 3, 3, QT_OP_FLOAT32, .refuses = QT_WINDOW_REFUSES "; integers",
     .attributes = "dilations pads strides"},
    {"MaxUnpool", run_max_unpool, 2, 3, QT_OP_FLOAT32, .infer = qt_infer_like_input,
     .attributes = "kernel_shape pads strides"},
    {0},
};
