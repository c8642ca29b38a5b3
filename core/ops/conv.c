/* Conv is a product whose rows are the window's positions and whose columns are the filters. It
 * reads the windows in place, so strides and small planes cost nothing extra. Groups with too few
 * filters to fill a vector slide each filter over its planes instead. Both sum in the same order.
 */
#include "core/ops/conv.h"

#include "core/kernels/work.h"
#include "core/ops/infer.h"

#include <inttypes.h>

typedef struct {
    const qt_convolution *convolution;
    qt_conv_sizes sizes;
    qt_padding padding;
    bool slides;
    const int64_t *positions;
    float **padded; /* for each worker; NULL where the input serves as it is */
    float *result;
} conv_job;

static qt_status check_channels(qt_call *call, const qt_shape *input, const qt_shape *weights,
                                bool transposed, qt_conv_sizes *sizes) {
    int64_t groups = qt_attribute_int(call->node, "group", 1);
    if (groups < 1 || groups > QT_MAX(weights->dims[0], 1) || weights->dims[0] % groups) {
        return QT_INVALID(call, "weights of shape %s cannot form %" PRId64 " groups",
                          qt_shape_text(weights).text, groups);
    }
    int64_t first = weights->dims[0] / groups;
    *sizes = (qt_conv_sizes){input->dims[0], groups, transposed ? first : weights->dims[1],
                             transposed ? weights->dims[1] : first};
    if (input->dims[1] != groups * sizes->inputs) {
        return QT_INVALID(call, "the input %s must have %" PRId64 " channels for weights %s",
                          qt_shape_text(input).text, groups * sizes->inputs,
                          qt_shape_text(weights).text);
    }
    return QT_OK;
}

qt_status qt_conv_measure(qt_call *call, const qt_convolution *convolution, bool transposed,
                          qt_conv_sizes *sizes) {
    const qt_shape *input = &convolution->input->shape;
    const qt_shape *weights = &convolution->weights->shape;
    if (input->rank < 3 || weights->rank != input->rank) {
        return QT_INVALID(call, "the input %s and the weights %s need the same rank, 3 or more",
                          qt_shape_text(input).text, qt_shape_text(weights).text);
    }
    if (convolution->weights->dtype != QT_FLOAT32) {
        return QT_INVALID(call, "the weights must be floats");
    }
    QT_TRY(check_channels(call, input, weights, transposed, sizes));
    const qt_tensor *bias = convolution->bias;
    int64_t channels = sizes->groups * sizes->outputs;
    if (bias && (bias->dtype != QT_FLOAT32 || qt_tensor_count(bias) != channels)) {
        return QT_INVALID(call, "the bias must be %" PRId64 " floats, not %s%s", channels,
                          qt_dtype_name(bias->dtype), qt_shape_text(&bias->shape).text);
    }
    qt_ints kernel = qt_spatial_dims(weights);
    qt_ints stated = qt_attribute_ints(call->node, "kernel_shape");
    if (stated.count && (stated.count != kernel.count ||
                         memcmp(stated.items, kernel.items, kernel.count * sizeof(int64_t)) != 0)) {
        return QT_INVALID(call, "kernel_shape disagrees with the weights %s",
                          qt_shape_text(weights).text);
    }
    return (transposed ? qt_window_under : qt_window_over)(call, qt_spatial_dims(input), kernel,
                                                           &sizes->window);
}

static bool slides(qt_matrix filters) {
    return filters.columns < QT_FEWEST_PACKED_FILTERS;
}

int64_t qt_conv_groups(const qt_node *node, const qt_tensor *weights) {
    int64_t groups = qt_attribute_int(node, "group", 1);
    bool fits = weights && weights->dtype == QT_FLOAT32 && weights->shape.rank >= 3 &&
                qt_tensor_count(weights) && groups >= 1 && weights->shape.dims[0] % groups == 0;
    return fits ? groups : 0;
}

/* One factor for each group, or NULL if there is nothing to pack. */
static const qt_factor *pack_filters(const qt_node *node, const qt_tensor *weights,
                                     qt_arena *arena) {
    int64_t groups = qt_conv_groups(node, weights);
    if (!groups) {
        return NULL;
    }
    qt_factor *filters = QT_NEW_ARRAY(arena, qt_factor, (size_t)groups);
    for (int64_t group = 0; group < groups; group++) {
        qt_matrix m = qt_group_filters(weights, groups, group);
        if (slides(m)) {
            m.data = qt_arena_copy(arena, m.data, (size_t)(m.rows * m.columns), sizeof(float));
            filters[group] = (qt_factor){m};
        } else {
            filters[group] = qt_pack(arena, m);
        }
    }
    return filters;
}

static qt_factor filters_of(const conv_job *job, int64_t group) {
    const qt_convolution *convolution = job->convolution;
    return convolution->filters
               ? convolution->filters[group]
               : (qt_factor){qt_group_filters(convolution->weights, job->sizes.groups, group)};
}

static void slide_filters(const conv_job *job, const qt_product *product) {
    qt_matrix filters = product->right.matrix;
    qt_slide slide = qt_padding_slide(&job->padding, product->left.data);
    for (int64_t filter = 0; filter < filters.columns; filter++) {
        const float *bias = product->start ? (const float *)product->start + filter : NULL;
        slide.weights = filters.data + filter * filters.column_stride;
        slide.start = bias ? *bias : 0;
        slide.output = (float *)product->result + filter * product->result_stride;
        qt_kernels()->slide(&slide);
    }
}

/* One group of one image. */
static void convolve_group(void *context, size_t index, int worker) {
    const conv_job *job = context;
    const qt_convolution *convolution = job->convolution;
    const qt_conv_sizes *sizes = &job->sizes;
    const qt_window *window = &sizes->window;
    int64_t group = (int64_t)index % sizes->groups;
    qt_factor filters = filters_of(job, group);
    const float *planes =
        (const float *)convolution->input->data + (int64_t)index * sizes->inputs * window->size;
    if (job->padded) {
        qt_pad_planes(&job->padding, planes, job->padded[worker]);
        planes = job->padded[worker];
    }
    const qt_tensor *bias = convolution->bias;
    qt_product product = {
        .left = {planes, window->positions, filters.matrix.rows},
        .row_offsets = job->positions,
        .column_offsets = job->padding.tap_offsets,
        .right = filters,
        .start = bias ? (const float *)bias->data + group * sizes->outputs : NULL,
        .result = job->result + (int64_t)index * sizes->outputs * window->positions,
        .result_stride = window->positions,
        .transposes_result = true,
    };
    if (job->slides) {
        slide_filters(job, &product);
    } else {
        qt_multiply(&product);
    }
}

qt_status qt_convolve_measured(qt_call *call, const qt_convolution *convolution,
                               const qt_conv_sizes *sizes, qt_tensor *result) {
    conv_job job = {convolution, *sizes};
    QT_TRY(qt_tensor_create(
        result, QT_FLOAT32,
        qt_positions_shape(&sizes->window, sizes->batch, sizes->groups * sizes->outputs),
        call->error));
    if (!qt_tensor_count(result)) {
        return QT_OK;
    }
    QT_TRY(qt_padding_create(call, &sizes->window, sizes->inputs, &job.padding));
    int64_t tasks = sizes->batch * sizes->groups;
    job.slides = slides(filters_of(&job, 0).matrix);
    job.positions = job.slides ? NULL : qt_padding_positions(&job.padding, call->scratch);
    if (job.slides || job.padding.size != sizes->window.size) {
        job.padded = qt_padding_buffers(&job.padding, 0, tasks, call->scratch);
    }
    job.result = result->data;
    int64_t depth = QT_MAX(sizes->inputs * sizes->window.taps, QT_ELEMENT_WORK);
    qt_share_work(tasks, (double)qt_tensor_count(result) * (double)depth, convolve_group, &job);
    return QT_OK;
}

qt_status qt_convolve(qt_call *call, const qt_convolution *convolution, qt_tensor *result) {
    qt_conv_sizes sizes;
    QT_TRY(qt_conv_measure(call, convolution, false, &sizes));
    return qt_convolve_measured(call, convolution, &sizes, result);
}

static qt_status prepare_conv(qt_call *call, qt_preparation *preparation) {
    preparation->state = pack_filters(call->node, call->inputs[1], preparation->arena);
    preparation->consumed = preparation->state ? 1U << 1 : 0;
    return QT_OK;
}

static qt_status run_conv(qt_call *call) {
    qt_convolution convolution = {call->inputs[0], call->inputs[1], call->state,
                                  qt_call_input(call, 2)};
    return qt_convolve(call, &convolution, &call->outputs[0]);
}

void qt_infer_conv(qt_node *node, int opset) {
    qt_infer_like_input(node, opset);
    qt_infer_output(node, 0, qt_input_dtype(node, 1), qt_input_rank(node, 1));
}

const qt_op qt_conv_ops[] = {
    {"Conv", run_conv, 2, 3, QT_OP_FLOAT32, .infer = qt_infer_conv, .prepare = prepare_conv},
    {0},
};
