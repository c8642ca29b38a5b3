/* GPTQ: error-compensating rounding. With weights W, a layer's inputs X in the float model and Xq
 * in the quantized one, it seeks the rounded weights Q = W + D' that minimize
 *
 *     |W X - Q Xq|^2 + damping |D|^2  =  |R D - C|^2 + a constant, where
 *
 *     H = Xq Xq' + damping I = R' R     the Hessian and its Cholesky factor
 *     E = W X - W Xq                    the residual that earlier layers leave
 *     C = inverse(R') Xq E'             the correction for it
 *
 * Back substitution solves R D = shrinkage C. Each row of D, one input's weights, is rounded as it
 * is found, and the rows still open make up for its error.
 *
 * After Frantar, Ashkboos, Hoefler and Alistarh, "GPTQ: Accurate Post-Training Quantization for
 * Generative Pre-trained Transformers", 2022, which has C = 0. The aim of W X is that of Li, Yin,
 * Lee, Xiao and Panda, "GPTAQ: Efficient Finetuning-Free Quantization for Asymmetric Calibration",
 * 2025. Here H is never inverted, the shrinkage is fitted on the validation batches, and the inputs
 * are centred where a bias can take their mean. Inputs are rounded in order of falling energy
 * (act-order), and nothing is permuted at run time: narrow groups are kept together, and get their
 * scales when their turn comes (scale_search.c); other scales stay as they are. A wide layer's
 * inputs are taken a block at a time, each against the residual that the blocks before it leave,
 * which makes the work linear in their number. A layer keeps its old codes unless the new ones do
 * better on the validation batches. */
#include "core/algorithms/gptq/gptq.h"

#include "core/algorithms/gptq/scale_search.h"
#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/kernels/rows.h"
#include "core/sim/fake_quant.h"
#include "core/tensor/cast.h"

#include "core/base/progress.h"
#include <pthread.h>

enum {
    LEAST_SLAB = 64, /* outputs */
    MOST_SLAB = 512,
};

typedef struct {
    const qt_linear *linear;
    const qt_hessian *hessian;
    const qt_tensor *weights; /* W, arranged */
    int64_t slab_width;
    pthread_mutex_t lock; /* for the next three */
    qt_tensor *codes;
    qt_tensor *scales;
    qt_tensor *zero_points;
    float *bias_shifts;
    double *gains; /* by slab: how much less squared error is left on the validation columns */
} gptq_layer;

/* E', as [columns, outputs of the slab]. */
typedef struct {
    const qt_input_columns *columns;
    float *values;
} residual;

/* One slab, and the block of its inputs that is in hand. Matrices are [inputs, outputs]. */
typedef struct {
    const gptq_layer *layer;
    qt_slab slab;
    qt_slab_grid grid;
    const float *weights;
    float *codes;
    float *excess; /* W - Q, which is -D */
    residual train;
    residual validation; /* on the training columns if there are no others */
    const qt_hessian_block *block;
    int64_t block_size;
    int64_t group_first; /* in the block's order, of the scale group that is being rounded */
} gptq_slab;

static float *matrix_for(qt_arena *arena, const gptq_slab *work, int64_t rows) {
    return QT_NEW_ARRAY(arena, float, (size_t)(rows * work->slab.width));
}

static qt_matrix inputs_of(const gptq_slab *work, const qt_tensor *chunk, int64_t first,
                           int64_t count) {
    return qt_chunk_rows(chunk, work->slab.group * work->slab.linear->inputs + first, count);
}

/* sum += X' weights, over `count` inputs from `first` on, where X is Xq or else X - Xq. */
static void add_outputs(const gptq_slab *work, residual sum, bool of_difference, int64_t first,
                        int64_t count, const float *weights) {
    int64_t width = work->slab.width;
    QT_SCRATCH(scratch);
    qt_product product = {.right = qt_pack(&scratch, qt_dense_matrix(weights, count, width)),
                          .start_stride = width,
                          .result_stride = width};
    for (size_t index = 0; index < sum.columns->chunks.count; index++) {
        const qt_column_chunk *chunk = sum.columns->chunks.items[index];
        const qt_tensor *inputs = of_difference ? &chunk->difference : &chunk->quantized;
        product.left = qt_transposed(inputs_of(work, inputs, first, count));
        product.start = product.result = sum.values;
        qt_multiply(&product);
        qt_tensor_evict(inputs);
        sum.values += product.left.rows * width;
    }
}

static residual residual_on(qt_arena *arena, const gptq_slab *work,
                            const qt_input_columns *columns) {
    residual found = {columns, matrix_for(arena, work, columns->count)};
    add_outputs(work, found, true, 0, work->slab.linear->inputs, work->weights);
    return found;
}

static double dot(const gptq_slab *work, residual a, residual b) {
    return qt_dot(a.values, b.values, a.columns->count * work->slab.width);
}

/* Takes the block's rows into the order of its factor, or back. */
static float *reordered(qt_arena *arena, const gptq_slab *work, const float *rows, bool is_back) {
    int64_t width = work->slab.width;
    float *moved = qt_arena_buffer(arena, (size_t)(work->block_size * width), sizeof *moved);
    for (int64_t row = 0; row < work->block_size; row++) {
        int64_t other = work->block->order[row];
        memcpy(moved + (is_back ? other : row) * width, rows + (is_back ? row : other) * width,
               (size_t)width * sizeof *moved);
    }
    return moved;
}

static qt_cholesky factor_of(const gptq_slab *work) {
    return (qt_cholesky){work->block->factor->data, work->block_size};
}

/* The share of the least-squares change, inverse(R) C, that fits the validation residual best. */
static float fit_shrinkage(qt_arena *arena, const gptq_slab *work, const float *correction) {
    int64_t width = work->slab.width;
    float *change =
        qt_arena_copy(arena, correction, (size_t)(work->block_size * width), sizeof *correction);
    qt_cholesky_solve(factor_of(work), change, width, NULL, NULL);
    residual effect = {work->validation.columns,
                       matrix_for(arena, work, work->validation.columns->count)};
    add_outputs(work, effect, false, work->block->first, work->block_size,
                reordered(arena, work, change, true));
    double size = dot(work, effect, effect);
    double shrinkage = size > 0 ? dot(work, effect, work->validation) / size : 0;
    return (float)QT_CLAMP(shrinkage, 0, 1);
}

/* shrinkage C, or zeros if there is nothing to validate it on. */
static float *correction_for_residual(qt_arena *arena, const gptq_slab *work) {
    int64_t width = work->slab.width;
    float *sums = matrix_for(arena, work, work->block_size);
    if (!work->train.values) {
        return sums;
    }
    const float *residuals = work->train.values;
    for (size_t index = 0; index < work->train.columns->chunks.count; index++) {
        const qt_tensor *chunk = &work->train.columns->chunks.items[index]->quantized;
        qt_matrix quantized = inputs_of(work, chunk, work->block->first, work->block_size);
        qt_gemm(quantized, qt_dense_matrix(residuals, quantized.columns, width), sums, width, true);
        qt_tensor_evict(chunk);
        residuals += quantized.columns * width;
    }
    float *correction = reordered(arena, work, sums, false);
    qt_cholesky_solve_transposed(factor_of(work), correction, width);
    qt_row_affine(correction, 0, fit_shrinkage(arena, work, correction), 0, correction,
                  work->block_size * width);
    return correction;
}

/* `changes`, a row of D, come as what would be best, and leave as what the codes allow. */
static void round_input(void *context, int64_t index, float *changes) {
    const gptq_slab *work = context;
    int64_t width = work->slab.width;
    int64_t input = work->block->first + work->block->order[work->group_first + index];
    const float *weights = work->weights + input * width;
    float *codes = work->codes + input * width;
    float *excess = work->excess + input * width;
    qt_row_add(weights, 1, changes, width);
    qt_slab_quantize(&work->grid, input, changes, codes);
    qt_slab_dequantize(&work->grid, input, codes, changes);
    for (int64_t output = 0; output < width; output++) {
        excess[output] = weights[output] - changes[output];
        changes[output] = -excess[output];
    }
}

static void round_group(void *context, int64_t first, qt_cholesky factor, float *changes) {
    gptq_slab *work = context;
    QT_SCRATCH(scratch);
    int64_t width = work->slab.width;
    const int64_t *order = work->block->order + first;
    float *targets = qt_arena_copy(&scratch, changes, (size_t)(factor.size * width), sizeof(float));
    qt_cholesky_solve(factor, targets, width, NULL, NULL);
    for (int64_t row = 0; row < factor.size; row++) {
        qt_row_add(work->weights + (work->block->first + order[row]) * width, 1,
                   targets + row * width, width);
    }
    int64_t place = (work->block->first + order[0]) / work->grid.block * width;
    qt_search_scales(work->slab.linear->layer->weight, factor, targets, width,
                     work->grid.scales + place, work->grid.zero_points + place);
    work->group_first = first;
    qt_cholesky_solve(factor, changes, width, round_input, work);
}

static void round_block(gptq_slab *work) {
    QT_SCRATCH(scratch);
    int64_t first = work->block->first;
    int64_t group = work->layer->hessian->scale_group;
    float *changes = correction_for_residual(&scratch, work);
    if (group) {
        qt_cholesky_solve_groups(factor_of(work), changes, work->slab.width, group, round_group,
                                 work);
    } else {
        qt_cholesky_solve(factor_of(work), changes, work->slab.width, round_input, work);
    }
    qt_tensor_evict(work->block->factor);
    const float *excess = work->excess + first * work->slab.width;
    add_outputs(work, work->validation, false, first, work->block_size, excess);
    if (work->train.values && first + work->block_size < work->slab.linear->inputs) {
        add_outputs(work, work->train, false, first, work->block_size, excess);
    }
}

/* What the old codes leave on the validation columns. */
static double old_error(const gptq_slab *work) {
    QT_SCRATCH(scratch);
    const qt_linear *linear = work->slab.linear;
    int64_t width = work->slab.width;
    float *excess = qt_slab_load(&scratch, work->slab, &linear->layer->weight->codes);
    for (int64_t input = 0; input < linear->inputs; input++) {
        float *row = excess + input * width;
        qt_slab_dequantize(&work->grid, input, row, row);
        qt_row_affine(row, 0, -1, 0, row, width);
        qt_row_add(work->weights + input * width, 1, row, width);
    }
    residual left = work->validation;
    left.values =
        qt_arena_copy(&scratch, left.values, (size_t)(left.columns->count * width), sizeof(float));
    add_outputs(work, left, false, 0, linear->inputs, excess);
    return dot(work, left, left);
}

/* W mean(X) - Q mean(Xq). */
static void find_bias_shifts(const gptq_slab *work) {
    const qt_hessian *hessian = work->layer->hessian;
    int64_t inputs = work->slab.linear->inputs;
    int64_t width = work->slab.width;
    int64_t first = work->slab.group * inputs;
    float *shifts = work->layer->bias_shifts + work->slab.first;
    qt_gemm(qt_dense_matrix(hessian->difference_means + first, 1, inputs),
            qt_dense_matrix(work->weights, inputs, width), shifts, width, false);
    qt_gemm(qt_dense_matrix(hessian->quantized_means + first, 1, inputs),
            qt_dense_matrix(work->excess, inputs, width), shifts, width, true);
}

static void store_grid(const gptq_slab *work) {
    qt_slab slab = work->slab;
    int64_t block = work->grid.block;
    for (int64_t index = 0; index < qt_divide_up(slab.linear->inputs, block) * slab.width;
         index++) {
        int64_t place = qt_linear_scale_index(slab.linear, slab.first + index % slab.width,
                                              index / slab.width * block);
        qt_store_floats(work->layer->scales, place, 1, &work->grid.scales[index]);
        qt_store_floats(work->layer->zero_points, place, 1, &work->grid.zero_points[index]);
    }
}

static qt_status round_slab(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    (void)error;
    gptq_layer *layer = context;
    const qt_hessian *hessian = layer->hessian;
    gptq_slab work = {layer, qt_slab_at(layer->linear, layer->slab_width, index)};
    work.grid = qt_slab_grid_of(scratch, work.slab);
    work.weights = qt_slab_load(scratch, work.slab, layer->weights);
    work.validation = residual_on(scratch, &work, &hessian->train);
    if (hessian->validation.count) {
        work.train = work.validation;
        work.validation = residual_on(scratch, &work, &hessian->validation);
    }
    layer->gains[index] = old_error(&work);
    size_t size = (size_t)(layer->linear->inputs * work.slab.width);
    work.codes = qt_arena_buffer(scratch, size, sizeof(float));
    work.excess = qt_arena_buffer(scratch, size, sizeof(float));
    for (int64_t block = 0; block < hessian->block_count; block++) {
        work.block = &hessian->blocks[work.slab.group * hessian->block_count + block];
        work.block_size = work.block->factor->shape.dims[0];
        round_block(&work);
    }
    layer->gains[index] -= dot(&work, work.validation, work.validation);
    if (hessian->quantized_means) {
        find_bias_shifts(&work);
    }
    pthread_mutex_lock(&layer->lock);
    qt_slab_store(work.slab, work.codes, layer->codes);
    if (hessian->scale_group) {
        store_grid(&work);
    }
    pthread_mutex_unlock(&layer->lock);
    qt_progress(0, 1);
    return QT_OK;
}

qt_status qt_gptq_layer(const qt_linear *linear, const qt_hessian *hessian, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_layer *layer = linear->layer;
    qt_weight *weight = layer->weight;
    qt_tensor *weights = qt_arena_tensors(&scratch, 1);
    /* Two slabs at least, for two threads. */
    int64_t half = qt_divide_up(linear->outputs, 2 * QT_PANEL) * QT_PANEL;
    gptq_layer work = {
        .linear = linear,
        .hessian = hessian,
        .weights = weights,
        .slab_width = QT_CLAMP(half, LEAST_SLAB, MOST_SLAB),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .codes = qt_arena_tensors(&scratch, 1),
        .scales = qt_arena_tensors(&scratch, 1),
        .zero_points = qt_arena_tensors(&scratch, 1),
        .bias_shifts = QT_NEW_ARRAY(&scratch, float, (size_t)(linear->groups * linear->outputs))};
    size_t count = qt_slab_count(linear, work.slab_width);
    work.gains = QT_NEW_ARRAY(&scratch, double, count);
    QT_TRY(qt_weight_values(weight, weights, error));
    QT_TRY(qt_tensor_create(work.codes, weight->codes.dtype, weight->codes.shape, error));
    qt_encoding *encoding = &weight->encoding;
    QT_TRY(qt_tensor_zeros(work.scales, QT_FLOAT32, encoding->scales.shape, error));
    QT_TRY(qt_tensor_zeros(work.zero_points, encoding->dtype, encoding->scales.shape, error));
    QT_TRY(qt_parallel_try(count, round_slab, &work, error));
    double gain = 0;
    for (size_t index = 0; index < count; index++) {
        gain += work.gains[index];
    }
    if (!(gain > 0)) {
        return QT_OK;
    }
    qt_tensor_replace(&weight->codes, qt_tensor_share(work.codes));
    qt_tensor_hold(&weight->codes);
    if (hessian->scale_group) {
        qt_tensor_replace(&encoding->scales, qt_tensor_share(work.scales));
        qt_tensor_replace(&encoding->zero_points, qt_tensor_share(work.zero_points));
        qt_tensor_hold(&encoding->scales);
    }
    if (!hessian->quantized_means) {
        return QT_OK;
    }
    qt_tensor_release(&layer->new_bias); /* the shifts count from the model's own bias */
    return qt_shift_bias(layer, work.bias_shifts, error);
}
