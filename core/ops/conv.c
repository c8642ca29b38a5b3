/* Conv is a product whose rows are the window's positions and whose columns are the filters. It
 * reads the windows in place, so strides and small planes cost nothing extra. Groups with too few
 * filters to fill a vector slide each filter over its planes instead. The commonest shapes have
 * shorter ways. All but Winograd's sum in the same order. */
#include "core/ops/conv.h"

#include "core/kernels/winograd.h"
#include "core/kernels/work.h"
#include "core/ops/infer.h"

#include <inttypes.h>

enum {
    FEWEST_POINTWISE_POSITIONS = 512, /* fewer would leave too many lanes idle */
};

typedef struct {
    const qt_convolution *convolution;
    qt_conv_sizes sizes;
    qt_padding padding;
    bool slides;
    bool is_pointwise;
    bool is_small_depthwise;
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
    QT_TRY((transposed ? qt_window_under : qt_window_over)(call, qt_spatial_dims(input), kernel,
                                                           &sizes->window));
    double planes = (double)sizes->batch * (double)channels * (double)QT_MAX(sizes->inputs, 1);
    int64_t elements = qt_tensor_count(convolution->input) + qt_tensor_count(convolution->weights);
    return qt_window_check_work(call, &sizes->window, planes, (double)elements);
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

static bool is_plain_three(const qt_window_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1;
}

static bool try_winograd(const qt_window *window, const qt_product *product) {
    const qt_window_axis *down = &window->axes[1];
    const qt_window_axis *across = &window->axes[2];
    qt_winograd winograd = {{down->size, down->positions, down->before},
                            {across->size, across->positions, across->before},
                            product->left.data,
                            product->right,
                            product->start,
                            product->result};
    return window->rank == 2 && is_plain_three(down) && is_plain_three(across) &&
           qt_winograd_pays(&winograd) && qt_winograd_convolve(&winograd);
}

/* The planes of a 1x1 window are a matrix already. With the filters on the left, the result needs
 * no transposing, which takes as long as a shallow product. */
static void multiply_planes(const qt_product *direct) {
    qt_arena arena = {0};
    qt_factor filters = direct->right;
    int64_t positions = direct->left.rows;
    qt_product product = {
        .left = qt_transposed(filters.matrix),
        .right = {qt_dense_matrix(direct->left.data, filters.matrix.rows, positions)},
        .start = direct->start,
        .starts_rows = true,
        .result = direct->result,
        .result_stride = positions,
    };
    if (filters.panels) {
        int64_t *offsets = qt_arena_buffer(&arena, (size_t)product.left.rows, sizeof *offsets);
        for (int64_t filter = 0; filter < product.left.rows; filter++) {
            int64_t lane = filter % QT_PANEL;
            offsets[filter] = (filter - lane) * filters.matrix.rows + lane;
        }
        product.left.data = filters.panels;
        product.left.column_stride = QT_PANEL;
        product.row_offsets = offsets;
    }
    qt_multiply(&product);
    qt_arena_free(&arena);
}

static bool is_pointwise(const qt_conv_sizes *sizes) {
    const qt_window *window = &sizes->window;
    for (int axis = 0; axis < QT_WINDOW_AXES; axis++) {
        const qt_window_axis *along = &window->axes[axis];
        if (along->kernel != 1 || along->stride != 1 || along->before || along->after) {
            return false;
        }
    }
    /* The other way packs the input in place of transposing the result. */
    bool is_thin = sizes->outputs < 2 * QT_PANEL;
    return window->positions >= FEWEST_POINTWISE_POSITIONS &&
           (sizes->inputs <= sizes->outputs || is_thin);
}

static bool is_small(const qt_window_axis *axis) {
    return axis->kernel == 3 && axis->dilation == 1 && axis->stride <= 2 && axis->before <= 1 &&
           axis->after <= 1;
}

static bool is_small_depthwise(const qt_conv_sizes *sizes) {
    const qt_window_axis *axes = sizes->window.axes;
    return sizes->inputs == 1 && sizes->outputs == 1 && sizes->window.rank == 2 &&
           is_small(&axes[1]) && is_small(&axes[2]) && axes[1].stride == axes[2].stride;
}

/* Its kernel reads past both ends of the plane, so the outermost planes go the general way. */
static bool try_small_depthwise(const conv_job *job, int64_t plane, int64_t group) {
    const qt_conv_sizes *sizes = &job->sizes;
    const qt_window_axis *axes = sizes->window.axes;
    int64_t after = (sizes->batch * sizes->groups - plane - 1) * sizes->window.size;
    if (!job->is_small_depthwise || !plane || after < QT_SLIDE_OVERRUN + 2) {
        return false;
    }
    const qt_tensor *bias = job->convolution->bias;
    qt_kernels()->slide_small(&(qt_small_slide){
        .input = (const float *)job->convolution->input->data + plane * sizes->window.size,
        .down = {axes[1].size, axes[1].positions, axes[1].before},
        .across = {axes[2].size, axes[2].positions, axes[2].before},
        .stride = axes[2].stride,
        .weights = filters_of(job, group).matrix.data,
        .start = bias ? ((const float *)bias->data)[group] : 0,
        .output = job->result + plane * sizes->window.positions,
    });
    return true;
}

/* One group of one image. */
static void convolve_group(void *context, size_t index, int worker) {
    const conv_job *job = context;
    const qt_convolution *convolution = job->convolution;
    const qt_conv_sizes *sizes = &job->sizes;
    const qt_window *window = &sizes->window;
    int64_t group = (int64_t)index % sizes->groups;
    if (try_small_depthwise(job, (int64_t)index, group)) {
        return;
    }
    qt_factor filters = filters_of(job, group);
    const float *planes =
        (const float *)convolution->input->data + (int64_t)index * sizes->inputs * window->size;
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
    if (try_winograd(window, &product)) {
        return;
    }
    if (job->padded) {
        qt_pad_planes(&job->padding, planes, job->padded[worker]);
        product.left.data = job->padded[worker];
    }
    if (job->slides) {
        slide_filters(job, &product);
    } else if (job->is_pointwise) {
        multiply_planes(&product);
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
    job.is_small_depthwise = is_small_depthwise(sizes);
    job.is_pointwise = is_pointwise(sizes);
    if (!job.slides && !job.is_pointwise) {
        job.positions = qt_padding_positions(&job.padding, call->scratch);
    }
    if (job.slides || job.padding.size != sizes->window.size) {
        job.padded = qt_padding_buffers(&job.padding, 0, tasks, call->scratch);
    }
    job.result = result->data;
    int64_t depth = QT_MAX(sizes->inputs * sizes->window.taps, QT_ELEMENT_WORK);
    qt_share_work(tasks, (double)qt_tensor_count(result) * (double)depth, convolve_group, &job);
    return QT_OK;
}

static qt_status prepare_conv(qt_call *call, qt_preparation *preparation) {
    preparation->state = pack_filters(call->node, call->inputs[1], preparation->arena);
    preparation->consumed = preparation->state ? 1U << 1 : 0;
    return QT_OK;
}

static qt_status run_conv(qt_call *call) {
    qt_convolution convolution = {call->inputs[0], call->inputs[1], call->state,
                                  qt_call_input(call, 2)};
    qt_conv_sizes sizes;
    QT_TRY(qt_conv_measure(call, &convolution, false, &sizes));
    return qt_convolve_measured(call, &convolution, &sizes, &call->outputs[0]);
}

void qt_infer_conv(qt_node *node, int opset) {
    qt_infer_like_input(node, opset);
    qt_infer_output(node, 0, qt_input_dtype(node, 1), qt_input_rank(node, 1));
}

const qt_op qt_conv_ops[] = {
    {"Conv", run_conv, 2, 3, QT_OP_FLOAT32, .infer = qt_infer_conv, .prepare = prepare_conv,
     .refuses = QT_WINDOW_REFUSES},
    {0},
};
