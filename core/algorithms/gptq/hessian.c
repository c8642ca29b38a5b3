#include "core/algorithms/gptq/hessian.h"

#include "core/algorithms/gptq/scale_search.h"
#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/kernels/rows.h"

#include <math.h>
#include <stdlib.h>

enum {
    ROWS_IN_TASK = 64,
    LEAST_BLOCK = 1024,
    LARGE_BLOCK = 1536,
};

typedef struct {
    qt_hessian *hessian;
    const qt_linear *linear;
    double damping;
    int64_t block; /* inputs in each but a group's last */
} hessian_job;

static void evict_chunks(const qt_input_columns *columns) {
    for (size_t index = 0; index < columns->chunks.count; index++) {
        qt_tensor_evict(&columns->chunks.items[index]->quantized);
        qt_tensor_evict(&columns->chunks.items[index]->difference);
    }
}

static double row_sum(const qt_tensor *chunk, int64_t row) {
    return qt_row_sum(qt_chunk_rows(chunk, row, 1).data, chunk->shape.dims[1]);
}

static void find_means(void *context, size_t task, int worker) {
    (void)worker;
    const hessian_job *job = context;
    const qt_input_columns *train = &job->hessian->train;
    int64_t first = (int64_t)task * ROWS_IN_TASK;
    int64_t end = QT_MIN(first + ROWS_IN_TASK, job->linear->groups * job->linear->inputs);
    for (int64_t row = first; row < end; row++) {
        double quantized = 0;
        double difference = 0;
        for (size_t index = 0; index < train->chunks.count; index++) {
            quantized += row_sum(&train->chunks.items[index]->quantized, row);
            difference += row_sum(&train->chunks.items[index]->difference, row);
        }
        job->hessian->quantized_means[row] = (float)(quantized / (double)train->count);
        job->hessian->difference_means[row] = (float)(difference / (double)train->count);
    }
    evict_chunks(train);
}

static void subtract_means(qt_tensor *chunk, const float *means) {
    if (!qt_tensor_is_sole(chunk)) {
        qt_tensor_replace(chunk, qt_tensor_from(QT_FLOAT32, chunk->shape, chunk->data));
    }
    int64_t columns = chunk->shape.dims[1];
    for (int64_t row = 0; row < chunk->shape.dims[0]; row++) {
        float *values = (float *)chunk->data + row * columns;
        qt_row_affine(values, means[row], 1, 0, values, columns);
    }
    qt_tensor_hold(chunk);
}

static void centre_chunk(void *context, size_t index, int worker) {
    (void)worker;
    const qt_hessian *hessian = context;
    size_t train_count = hessian->train.chunks.count;
    qt_column_chunk *chunk = index < train_count
                                 ? hessian->train.chunks.items[index]
                                 : hessian->validation.chunks.items[index - train_count];
    subtract_means(&chunk->quantized, hessian->quantized_means);
    subtract_means(&chunk->difference, hessian->difference_means);
}

void qt_hessian_centre(qt_arena *arena, qt_hessian *hessian, const qt_linear *linear) {
    int64_t rows = linear->groups * linear->inputs;
    hessian->quantized_means = QT_NEW_ARRAY(arena, float, (size_t)rows);
    hessian->difference_means = QT_NEW_ARRAY(arena, float, (size_t)rows);
    qt_parallel_for((size_t)qt_divide_up(rows, ROWS_IN_TASK), find_means,
                    &(hessian_job){hessian, linear});
    qt_parallel_for(hessian->train.chunks.count + hessian->validation.chunks.count, centre_chunk,
                    hessian);
}

typedef struct {
    double group_energy;
    int64_t group;
    float energy;
    int64_t index;
} ranked_input;

static int by_energy(const void *left, const void *right) {
    const ranked_input *a = left;
    const ranked_input *b = right;
    if (a->group != b->group) {
        return a->group_energy != b->group_energy ? QT_COMPARE(a->group_energy, b->group_energy)
                                                  : QT_COMPARE(a->group, b->group);
    }
    return a->energy != b->energy ? QT_COMPARE(a->energy, b->energy)
                                  : QT_COMPARE(a->index, b->index);
}

/* An input's energy is its entry on the diagonal. A short group goes last, so that the others
 * start at multiples of `group`. Returns the mean energy. */
static double order_inputs(qt_arena *scratch, qt_cholesky gram, int64_t group, int64_t *order) {
    ranked_input *ranked = QT_NEW_ARRAY(scratch, ranked_input, (size_t)gram.size);
    double total = 0;
    for (int64_t first = 0; first < gram.size; first += group) {
        int64_t end = QT_MIN(first + group, gram.size);
        double sum = 0;
        for (int64_t input = first; input < end; input++) {
            sum += gram.data[input * (gram.size + 1)];
        }
        for (int64_t input = first; input < end; input++) {
            ranked[input] = (ranked_input){end - first < group ? INFINITY : sum, first,
                                           gram.data[input * (gram.size + 1)], input};
        }
        total += sum;
    }
    qsort(ranked, (size_t)gram.size, sizeof *ranked, by_energy);
    for (int64_t input = 0; input < gram.size; input++) {
        order[input] = ranked[input].index;
    }
    return total / (double)gram.size;
}

/* `gram` has both its triangles. */
static void permute(qt_cholesky gram, const int64_t *order, float *permuted) {
    for (int64_t row = 0; row < gram.size; row++) {
        const float *from = gram.data + order[row] * gram.size;
        for (int64_t column = 0; column < gram.size; column++) {
            permuted[row * gram.size + column] = from[order[column]];
        }
    }
}

static qt_status factor_block(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    const hessian_job *job = context;
    const qt_input_columns *train = &job->hessian->train;
    const qt_hessian_block *block = &job->hessian->blocks[index];
    int64_t size = QT_MIN(job->block, job->linear->inputs - block->first);
    int64_t first = (int64_t)index / job->hessian->block_count * job->linear->inputs + block->first;
    qt_cholesky gram = {QT_NEW_ARRAY(scratch, float, (size_t)(size * size)), size};
    for (size_t chunk = 0; chunk < train->chunks.count; chunk++) {
        const qt_tensor *quantized = &train->chunks.items[chunk]->quantized;
        qt_cholesky_add_gram(gram, qt_chunk_rows(quantized, first, size));
        qt_tensor_evict(quantized);
    }
    qt_cholesky_mirror(gram);
    double energy = order_inputs(scratch, gram, QT_MAX(job->hessian->scale_group, 1), block->order);
    float damping = (float)QT_MAX(job->damping * energy, 1e-30);
    QT_TRY(qt_tensor_create(block->factor, QT_FLOAT32, QT_SHAPE(size, size), error));
    qt_cholesky hessian = {block->factor->data, size};
    permute(gram, block->order, hessian.data);
    qt_arena_free(scratch);
    for (int64_t input = 0; input < size; input++) {
        hessian.data[input * (size + 1)] += damping;
    }
    qt_cholesky_factor(hessian, damping);
    qt_tensor_hold(block->factor);
    return QT_OK;
}

qt_status qt_hessian_factor(qt_arena *arena, qt_hessian *hessian, const qt_linear *linear,
                            int64_t max_block, double damping, qt_error *error) {
    /* The columns cannot tell how many more inputs than their own number go together. */
    max_block = QT_MIN(max_block, QT_MAX(2 * hessian->train.count, LEAST_BLOCK));
    int64_t block = qt_divide_up(linear->inputs, qt_divide_up(linear->inputs, max_block));
    hessian->scale_group = qt_searched_group(linear->layer->weight);
    if (hessian->scale_group) {
        block = qt_divide_up(block, hessian->scale_group) * hessian->scale_group;
    }
    hessian->block_count = qt_divide_up(linear->inputs, block);
    size_t count = (size_t)(linear->groups * hessian->block_count);
    hessian->blocks = QT_NEW_ARRAY(arena, qt_hessian_block, count);
    qt_tensor *factors = qt_arena_tensors(arena, count);
    for (size_t index = 0; index < count; index++) {
        hessian->blocks[index] =
            (qt_hessian_block){(int64_t)index % hessian->block_count * block,
                               QT_NEW_ARRAY(arena, int64_t, (size_t)block), &factors[index]};
    }
    hessian_job job = {.hessian = hessian, .linear = linear, .damping = damping, .block = block};
    /* A large block keeps all the threads busy by itself, and takes much memory. */
    return (block > LARGE_BLOCK ? qt_serial_try : qt_parallel_try)(count, factor_block, &job,
                                                                   error);
}
