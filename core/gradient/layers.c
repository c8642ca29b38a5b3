/* Gradients of convolutions and matrix products, which are convolutions and products themselves. */
#include "core/gradient/gradient.h"
#include "core/kernels/rows.h"
#include "core/ops/nn/conv.h"
#include "core/ops/support/view.h"

#include <stdlib.h>

enum {
    FEWEST_MIRRORED_POSITIONS = 400,
    MOST_SPREAD = 4, /* that of a stride of 2 on two axes */
};

/* In the terms of Conv: windows move over the image, and a result has a plane for each filter. */
typedef struct {
    qt_conv_sizes sizes;
    qt_padding padding;
    const int64_t *positions;
    const int64_t *tap_lines; /* where each line of taps starts */
    float **padded;
    const float *image;
    const float *result;
    float *into;
} filter_job;

/* Too few filters to fill a product's vectors. Each plane of the result slides over the image as a
 * filter would, and stops at each tap. */
static void slide_results(const filter_job *job, const float *padded, const float *result,
                          float *sums) {
    const qt_window *window = &job->padding.window;
    const qt_window_axis *across = &window->axes[QT_WINDOW_AXES - 1];
    int64_t depth = job->sizes.inputs * window->taps;
    for (int64_t filter = 0; filter < job->sizes.outputs; filter++) {
        qt_kernels()->slide(&(qt_slide){.input = padded,
                                        .line_offsets = job->tap_lines,
                                        .tap_offsets = job->positions,
                                        .lines = depth / across->kernel,
                                        .taps = window->positions,
                                        .width = across->kernel,
                                        .stride = across->kernel > 1 ? across->dilation : 1,
                                        .weights = result + filter * window->positions,
                                        .output = sums + filter * depth});
    }
}

/* The forward product with its positions and taps swapped. */
static void correlate_group(void *context, size_t group, int worker) {
    const filter_job *job = context;
    const qt_conv_sizes *sizes = &job->sizes;
    const qt_window *window = &sizes->window;
    int64_t depth = sizes->inputs * window->taps;
    int64_t count = sizes->outputs * depth;
    float *sums = qt_allocate_aligned((size_t)count, sizeof *sums);
    for (int64_t item = 0; item < sizes->batch; item++) {
        int64_t place = item * sizes->groups + (int64_t)group;
        qt_pad_planes(&job->padding, job->image + place * sizes->inputs * window->size,
                      job->padded[worker]);
        const float *result = job->result + place * sizes->outputs * window->positions;
        if (sizes->outputs < QT_FEWEST_PACKED_FILTERS) {
            slide_results(job, job->padded[worker], result, sums);
        } else {
            qt_multiply(&(qt_product){.left = {job->padded[worker], depth, window->positions},
                                      .row_offsets = job->padding.tap_offsets,
                                      .column_offsets = job->positions,
                                      .right = {qt_transposed(qt_dense_matrix(
                                          result, sizes->outputs, window->positions))},
                                      .result = sums,
                                      .result_stride = depth,
                                      .transposes_result = true});
        }
        qt_row_add(sums, 1, job->into + (int64_t)group * count, count);
    }
    free(sums);
}

static qt_status correlate(qt_call *call, filter_job *job) {
    const qt_conv_sizes *sizes = &job->sizes;
    QT_TRY(qt_padding_create(call, &sizes->window, sizes->inputs, &job->padding));
    job->positions = qt_padding_positions(&job->padding, call->scratch);
    int64_t width = job->padding.window.axes[QT_WINDOW_AXES - 1].kernel;
    int64_t lines = sizes->inputs * sizes->window.taps / width;
    int64_t *tap_lines = QT_NEW_ARRAY(call->scratch, int64_t, (size_t)lines);
    for (int64_t line = 0; line < lines; line++) {
        tap_lines[line] = job->padding.tap_offsets[line * width];
    }
    job->tap_lines = tap_lines;
    job->padded = qt_padding_buffers(&job->padding, 0, sizes->groups, call->scratch);
    double work = (double)qt_tensor_count(call->inputs[1]) * (double)sizes->window.positions;
    qt_share_work(sizes->groups, work * (double)sizes->batch, correlate_group, job);
    return QT_OK;
}

/* The window that takes a Conv's result, spread out by its strides, back to its image. False if
 * that would need negative padding. */
static bool mirror(qt_window *window) {
    bool fits = true;
    window->positions = window->size;
    window->size = 1;
    for (qt_window_axis *axis = window->axes; axis < window->axes + QT_WINDOW_AXES; axis++) {
        int64_t size = (axis->positions - 1) * axis->stride + 1;
        *axis = (qt_window_axis){.size = size,
                                 .positions = axis->size,
                                 .kernel = axis->kernel,
                                 .stride = 1,
                                 .dilation = axis->dilation,
                                 .before = (axis->kernel - 1) * axis->dilation - axis->before,
                                 .after = axis->size + axis->before - size};
        fits &= axis->before >= 0 && axis->after >= 0;
        window->size *= size;
    }
    return fits;
}

/* A Conv with mirrored filters does what a ConvTranspose does, on faster kernels: if the planes are
 * large enough to repay mirroring, and strides do not fill them with zeros; or if it is depthwise,
 * which no product suits. */
static bool prefers_mirror(const qt_conv_sizes *sizes, const qt_window *mirrored) {
    if (sizes->inputs == 1 && sizes->outputs == 1) {
        return mirrored->size <= MOST_SPREAD * sizes->window.positions;
    }
    return mirrored->size == sizes->window.positions && mirrored->size >= FEWEST_MIRRORED_POSITIONS;
}

static qt_status convolve_mirrored(qt_call *call, const qt_tensor *from, const qt_conv_sizes *sizes,
                                   const qt_conv_sizes *back, qt_tensor *result) {
    int64_t taps = sizes->window.taps;
    qt_view filters =
        qt_view_as(call->inputs[1], QT_SHAPE(sizes->groups, sizes->outputs, sizes->inputs, taps));
    filters = qt_view_slice(qt_view_permute(filters, (int[]){0, 2, 1, 3}), 3, taps - 1, taps, -1);
    qt_tensor *weights = qt_call_temporary(call);
    QT_TRY(qt_view_collect(filters, weights, call->error));
    weights->shape = QT_SHAPE(sizes->groups * sizes->inputs, sizes->outputs, taps);
    if (back->window.size != sizes->window.positions) {
        qt_tensor *spread = qt_call_temporary(call);
        qt_shape shape = qt_image_shape(&back->window, sizes->batch, from->shape.dims[1]);
        QT_TRY(qt_tensor_zeros(spread, QT_FLOAT32, shape, call->error));
        qt_view places = qt_view_of(spread);
        for (int axis = 2; axis < shape.rank; axis++) {
            int64_t stride = sizes->window.axes[axis - shape.rank + QT_WINDOW_AXES].stride;
            places = qt_view_slice(places, axis, 0, from->shape.dims[axis], stride);
        }
        qt_view_copy(places, qt_view_of(from));
        from = spread;
    }
    return qt_convolve_measured(call, &(qt_convolution){from, weights}, back, result);
}

/* Conv and ConvTranspose are each other's gradients. */
static qt_status back_conv(const qt_backward *pass) {
    qt_call *call = pass->call;
    bool transposed = qt_node_is(call->node, "ConvTranspose");
    qt_tensor from = {QT_FLOAT32, call->outputs[0].shape, (void *)pass->from[0]};
    qt_conv_sizes sizes;
    QT_TRY(qt_conv_measure(call, &(qt_convolution){call->inputs[0], call->inputs[1]}, transposed,
                           &sizes));
    qt_conv_sizes back = sizes;
    back.inputs = sizes.outputs;
    back.outputs = sizes.inputs;
    if (pass->into[0]) {
        qt_tensor *part = qt_call_temporary(call);
        qt_conv_sizes mirrored = back;
        if (!transposed && mirror(&mirrored.window) && prefers_mirror(&sizes, &mirrored.window)) {
            QT_TRY(convolve_mirrored(call, &from, &sizes, &mirrored, part));
        } else {
            QT_TRY((transposed ? qt_convolve_measured : qt_unconvolve_measured)(
                call, &(qt_convolution){&from, call->inputs[1]}, &back, part));
        }
        qt_row_add(part->data, 1, pass->into[0], qt_tensor_count(part));
    }
    if (pass->into[1]) {
        const float *input = call->inputs[0]->data;
        QT_TRY(correlate(
            call, &(filter_job){transposed ? back : sizes, .image = transposed ? from.data : input,
                                .result = transposed ? input : from.data, .into = pass->into[1]}));
    }
    if (call->input_count > 2 && pass->into[2]) {
        qt_shape shape = from.shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.dims[axis] = axis == 1 ? shape.dims[axis] : 1;
        }
        qt_gradient_collect(pass, 1, &shape, pass->into[2]);
    }
    return QT_OK;
}

/* Adds a x b, or its transpose, to a dense matrix. */
static void add_product(qt_matrix a, qt_matrix b, bool transposed, float *into) {
    if (into && transposed) {
        qt_gemm(qt_transposed(b), qt_transposed(a), into, a.rows, true);
    } else if (into) {
        qt_gemm(a, b, into, b.columns, true);
    }
}

static qt_matrix gemm_operand(const qt_tensor *tensor, bool transposed) {
    qt_matrix stored = qt_dense_matrix(tensor->data, tensor->shape.dims[0], tensor->shape.dims[1]);
    return transposed ? qt_transposed(stored) : stored;
}

static qt_status back_gemm(const qt_backward *pass) {
    qt_call *call = pass->call;
    bool transposes_left = qt_attribute_int(call->node, "transA", 0);
    bool transposes_right = qt_attribute_int(call->node, "transB", 0);
    qt_matrix left = gemm_operand(call->inputs[0], transposes_left);
    qt_matrix right = gemm_operand(call->inputs[1], transposes_right);
    int64_t count = left.rows * right.columns;
    float *scaled = qt_arena_buffer(call->scratch, (size_t)count, sizeof *scaled);
    qt_row_affine(pass->from[0], 0, qt_attribute_float(call->node, "alpha", 1), 0, scaled, count);
    qt_matrix from = qt_dense_matrix(scaled, left.rows, right.columns);
    add_product(from, qt_transposed(right), transposes_left, pass->into[0]);
    add_product(qt_transposed(left), from, transposes_right, pass->into[1]);
    if (call->input_count > 2 && pass->into[2]) {
        qt_gradient_collect(pass, qt_attribute_float(call->node, "beta", 1),
                            &call->inputs[2]->shape, pass->into[2]);
    }
    return QT_OK;
}

/* One product of a batch: offsets count whole matrices. */
static void back_product(const qt_backward *pass, int64_t rows, int64_t depth, int64_t columns,
                         const int64_t offsets[3]) {
    int64_t at[] = {offsets[0] * rows * depth, offsets[1] * depth * columns};
    const float *data[] = {pass->call->inputs[0]->data, pass->call->inputs[1]->data};
    qt_matrix from = qt_dense_matrix(pass->from[0] + offsets[2] * rows * columns, rows, columns);
    if (pass->into[0]) {
        add_product(from, qt_transposed(qt_dense_matrix(data[1] + at[1], depth, columns)), false,
                    pass->into[0] + at[0]);
    }
    if (pass->into[1]) {
        add_product(qt_transposed(qt_dense_matrix(data[0] + at[0], rows, depth)), from, false,
                    pass->into[1] + at[1]);
    }
}

static qt_status back_matmul(const qt_backward *pass) {
    qt_shape left = pass->call->inputs[0]->shape;
    qt_shape right = pass->call->inputs[1]->shape;
    int64_t depth = left.dims[left.rank - 1];
    int64_t columns = right.rank > 1 ? right.dims[right.rank - 1] : 1;
    if (right.rank <= 2) {
        back_product(pass, qt_shape_product(&left, 0, left.rank - 1), depth, columns,
                     (int64_t[3]){0});
        return QT_OK;
    }
    int64_t rows = left.rank > 1 ? left.dims[left.rank - 2] : 1;
    left.rank = QT_MAX(left.rank - 2, 0);
    right.rank -= 2;
    qt_shape batch = pass->call->outputs[0].shape;
    batch.rank = QT_MAX(left.rank, right.rank);
    qt_layout layouts[] = {qt_view_broadcast(qt_view_as(NULL, left), &batch).layout,
                           qt_view_broadcast(qt_view_as(NULL, right), &batch).layout};
    for (qt_strided_loop loop = qt_strided_loop_start(&batch, layouts, 2); loop.rows;
         qt_strided_loop_next(&loop)) {
        for (int64_t index = 0; index < loop.length; index++) {
            back_product(pass, rows, depth, columns,
                         (int64_t[]){loop.offsets[0] + index * loop.steps[0],
                                     loop.offsets[1] + index * loop.steps[1],
                                     loop.position + index});
        }
    }
    return QT_OK;
}

const qt_gradient qt_layer_gradients[] = {
    {"Conv", back_conv, 3},
    {"ConvTranspose", back_conv, 3},
    {"Gemm", back_gemm, 3},
    {"MatMul", back_matmul, 2},
    {0},
};
