/* Weight clipping. Of a few multiples of each scale, it takes the one that minimizes
 *
 *     |(fake_quantize(W, factor scale) - W) Xq|^2
 *
 * over the weights W under that scale, where Xq are the layer's inputs in the quantized model. This
 * is the clipping search that goes with AWQ (see rescale/awq.c), but it serves any granularity,
 * leaves the zero points alone, and also tries a wider range. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/gptq/scale_search.h"
#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/calib/choose.h"
#include "core/calib/observers/observer.h"
#include "core/kernels/rows.h"
#include "core/sim/layerwise/layer_inputs.h"

enum {
    COLUMNS = 512,
    FACTORS_OF_FINE_GRID = 4,
    SLAB_WIDTH = 128,
};

/* Few codes gain from more clipping, so the factors reach further for them. */
static const float FACTORS[] = {1, 0.98F, 0.95F, 0.91F, 0.86F, 0.8F, 0.73F, 0.65F, 1.05F};

typedef struct {
    qt_linear linear;
    qt_input_columns columns;
    const qt_tensor *weights;
    size_t factor_count;
    int64_t block; /* inputs under one scale */
    int64_t blocks;
    /* By group and block, Xq Xq': the smaller of the two for a short block. Or NULL. */
    float *grams;
    float *errors; /* by output, block and factor */
} clipping_work;

static qt_matrix block_inputs(const clipping_work *work, size_t chunk, int64_t group,
                              int64_t block) {
    int64_t first = block * work->block;
    return qt_chunk_rows(&work->columns.chunks.items[chunk]->quantized,
                         group * work->linear.inputs + first,
                         QT_MIN(work->block, work->linear.inputs - first));
}

static float *gram_of(const clipping_work *work, int64_t group, int64_t block) {
    return work->grams + (group * work->blocks + block) * work->block * work->block;
}

static void find_gram(void *context, size_t index, int worker) {
    (void)worker;
    const clipping_work *work = context;
    int64_t group = (int64_t)index / work->blocks;
    int64_t block = (int64_t)index % work->blocks;
    for (size_t chunk = 0; chunk < work->columns.chunks.count; chunk++) {
        qt_matrix inputs = block_inputs(work, chunk, group, block);
        qt_gemm(inputs, qt_transposed(inputs), gram_of(work, group, block), inputs.rows, true);
    }
}

/* Adds up the rows of `a` times those of left b, element by element. Without `a`, the squares. */
static void add_products(qt_matrix left, qt_matrix b, const float *a, float *restrict sums) {
    QT_SCRATCH(scratch);
    float *product = qt_arena_buffer(&scratch, (size_t)(left.rows * b.columns), sizeof *product);
    qt_gemm(left, b, product, b.columns, false);
    a = a ? a : product;
    for (int64_t row = 0; row < left.rows; row++) {
        for (int64_t column = 0; column < b.columns; column++) {
            sums[column] += a[row * b.columns + column] * product[row * b.columns + column];
        }
    }
}

/* Adds to each output's sum what the errors of a block's weights leave at it. */
static void add_output_errors(const clipping_work *work, qt_slab slab, int64_t block,
                              qt_matrix errors, float *sums) {
    if (work->grams) {
        add_products(qt_dense_matrix(gram_of(work, slab.group, block), errors.rows, errors.rows),
                     errors, errors.data, sums);
    }
    for (size_t chunk = 0; !work->grams && chunk < work->columns.chunks.count; chunk++) {
        add_products(qt_transposed(block_inputs(work, chunk, slab.group, block)), errors, NULL,
                     sums);
    }
}

static float scaled(const clipping_work *work, float scale, size_t factor) {
    return qt_stored_scale(&work->linear.layer->weight->grid, scale * FACTORS[factor]);
}

static qt_status measure_slab(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    (void)error;
    const clipping_work *work = context;
    qt_slab slab = qt_slab_at(&work->linear, SLAB_WIDTH, index);
    int64_t width = slab.width;
    const float *weights = qt_slab_load(scratch, slab, work->weights);
    qt_slab_grid grid = qt_slab_grid_of(scratch, slab);
    const float *scales =
        qt_arena_copy(scratch, grid.scales, (size_t)(work->blocks * width), sizeof *scales);
    float *errors = qt_arena_buffer(scratch, (size_t)(work->block * width), sizeof *errors);
    for (size_t trial = 0; trial < (size_t)work->blocks * work->factor_count; trial++) {
        int64_t block = (int64_t)(trial / work->factor_count);
        int64_t first = block * work->block;
        int64_t count = QT_MIN(work->block, work->linear.inputs - first);
        for (int64_t place = block * width; place < (block + 1) * width; place++) {
            grid.scales[place] = scaled(work, scales[place], trial % work->factor_count);
        }
        for (int64_t input = first; input < first + count; input++) {
            float *row = errors + (input - first) * width;
            qt_slab_quantize(&grid, input, weights + input * width, row);
            qt_slab_dequantize(&grid, input, row, row);
            qt_row_add(weights + input * width, -1, row, width);
        }
        float sums[SLAB_WIDTH] = {0};
        add_output_errors(work, slab, block, qt_dense_matrix(errors, count, width), sums);
        for (int64_t output = 0; output < width; output++) {
            work->errors[(size_t)((slab.first + output) * work->blocks) * work->factor_count +
                         trial] = sums[output];
        }
    }
    return QT_OK;
}

/* With one scale for the tensor, all the outputs' errors count for it. */
static qt_tensor best_scales(const clipping_work *work) {
    const qt_linear *linear = &work->linear;
    const qt_tensor *before = &linear->layer->weight->encoding.scales;
    qt_tensor scales = qt_tensor_from(QT_FLOAT32, before->shape, before->data);
    int64_t count = linear->groups * linear->outputs * work->blocks;
    int64_t together = count / qt_tensor_count(before);
    for (int64_t first = 0; first < count; first += together) {
        double sums[QT_LENGTH(FACTORS)] = {0};
        const float *errors = work->errors + (size_t)first * work->factor_count;
        for (size_t index = 0; index < (size_t)together * work->factor_count; index++) {
            sums[index % work->factor_count] += errors[index];
        }
        size_t best = 0;
        for (size_t factor = 1; factor < work->factor_count; factor++) {
            best = sums[factor] < sums[best] ? factor : best;
        }
        float *scale =
            (float *)scales.data +
            qt_linear_scale_index(linear, first / work->blocks, first % work->blocks * work->block);
        *scale = scaled(work, *scale, best);
    }
    return scales;
}

static qt_status try_factors(qt_arena *scratch, clipping_work *work, qt_error *error) {
    const qt_linear *linear = &work->linear;
    qt_weight *weight = linear->layer->weight;
    work->factor_count =
        qt_traits(weight->grid.dtype)->bits < 8 ? QT_LENGTH(FACTORS) : FACTORS_OF_FINE_GRID;
    work->block =
        weight->encoding.block ? QT_MIN(weight->encoding.block, linear->inputs) : linear->inputs;
    work->blocks = qt_divide_up(linear->inputs, work->block);
    size_t block_count = (size_t)(linear->groups * work->blocks);
    if (work->block < work->columns.count) {
        work->grams =
            QT_NEW_ARRAY(scratch, float, block_count *(size_t)(work->block * work->block));
        qt_parallel_for(block_count, find_gram, work);
    }
    work->errors = qt_arena_buffer(
        scratch, block_count * (size_t)linear->outputs * work->factor_count, sizeof(float));
    qt_tensor *weights = qt_arena_tensors(scratch, 1);
    work->weights = weights;
    QT_TRY(qt_weight_values(weight, weights, error));
    QT_TRY(qt_parallel_try(qt_slab_count(linear, SLAB_WIDTH), measure_slab, work, error));
    qt_tensor_release(weights);
    qt_tensor_replace(&weight->encoding.scales, best_scales(work));
    return qt_round_weight(weight, error);
}

qt_clipping qt_clipping_create(qt_arena *arena, const qt_plan *plan) {
    return (qt_clipping){plan, QT_NEW_ARRAY(arena, bool, plan->model->values.count)};
}

/* Scales that gptq is going to search would only be replaced. */
static bool is_worth_clipping(const qt_plan *plan, const qt_node *node, qt_linear *linear) {
    return qt_linear_of(plan, node, linear) && qt_linear_readers(plan, linear) &&
           linear->layer->weight->spec.observer != QT_OBSERVER_FIXED &&
           !(qt_searched_group(linear->layer->weight) &&
             qt_lists_algorithm(&plan->qconfig->algorithms, QT_GPTQ));
}

qt_status qt_clip_layer(void *context, qt_sequential_pass *pass, const qt_node *node,
                        qt_arena *scratch, qt_error *error) {
    const qt_clipping *clipping = context;
    clipping_work work = {0};
    const qt_linear *linear = &work.linear;
    if (!is_worth_clipping(clipping->plan, node, &work.linear) ||
        clipping->is_clipped[linear->layer->stored->id]) {
        return QT_OK;
    }
    QT_TRY(qt_add_columns(scratch, linear, pass, 0, qt_pass_split(pass).train_count, COLUMNS,
                          &work.columns, error));
    clipping->is_clipped[linear->layer->stored->id] = work.columns.count > 0;
    return work.columns.count ? try_factors(scratch, &work, error) : QT_OK;
}

qt_status qt_clip_weights(const qt_sim_state *sim, const qt_algorithm *options, qt_error *error) {
    (void)options;
    QT_SCRATCH(scratch);
    qt_clipping clipping = qt_clipping_create(&scratch, sim->plan);
    qt_pass_visitor visitor = {qt_clip_layer, &clipping, .skips_float = true};
    for (size_t index = 0; index < sim->plan->layers.count; index++) {
        if (is_worth_clipping(sim->plan, sim->plan->layers.items[index].node, &(qt_linear){0})) {
            return qt_run_sequential_pass(sim, &visitor, error);
        }
    }
    return QT_OK;
}
