#include "core/algorithms/finetune/samples.h"

#include "core/base/hash.h"
#include "core/base/threads.h"
#include "core/sim/augment.h"

enum {
    PLAIN_EVERY = 4 /* after the first epoch, the others are augmented */
};

static const qt_value *input_at(const qt_tape *tape, size_t index) {
    return tape->slots.items[tape->inputs.items[index]].value;
}

void qt_block_prepare(qt_arena *arena, qt_training_block *block, bool may_augment) {
    const qt_tape *tape = &block->tape;
    const qt_graph *graph = tape->plan->model->graph;
    block->augments = may_augment;
    for (size_t index = 0; index < tape->inputs.count; index++) {
        block->augments &= input_at(tape, index)->is_input && input_at(tape, index)->graph == graph;
    }
    if (!block->augments) {
        block->targets =
            qt_arena_tensors(arena, qt_pass_split(block->pass).count * block->loss.terms.count);
    }
}

/* One of the pass's batches, unless there is an `augmented` one. */
typedef struct {
    size_t index;
    const qt_batch *augmented;
} sample;

static qt_status run_sample(qt_arena *arena, const qt_training_block *block, sample given,
                            qt_tape_run *run, qt_error *error) {
    const qt_tape *tape = &block->tape;
    qt_tensor *inputs = QT_NEW_ARRAY(arena, qt_tensor, tape->inputs.count);
    for (size_t index = 0; index < tape->inputs.count; index++) {
        const qt_value *value = input_at(tape, index);
        inputs[index] = given.augmented
                            ? *qt_batch_input(value->graph, given.augmented, value->name)
                            : (run->is_quantized ? qt_pass_quantized
                                                 : qt_pass_float)(block->pass, value)[given.index];
    }
    QT_TRY(qt_tape_forward(arena, tape, inputs, run, error));
    for (size_t index = 0; index < tape->inputs.count; index++) {
        qt_tensor_evict(&inputs[index]);
    }
    return QT_OK;
}

qt_status qt_block_run(qt_arena *arena, const qt_training_block *block, size_t batch,
                       bool is_quantized, qt_tape_run *run, qt_error *error) {
    *run = (qt_tape_run){is_quantized};
    return run_sample(arena, block, (sample){batch}, run, error);
}

static qt_status find_targets(qt_arena *arena, const qt_training_block *block, sample given,
                              const qt_tensor **found, qt_error *error) {
    size_t count = block->loss.terms.count;
    qt_tensor *targets =
        block->targets ? &block->targets[given.index * count] : qt_arena_tensors(arena, count);
    *found = targets;
    if (!count || targets->dtype) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    qt_tape_run run = {.keeps = block->loss.keeps};
    QT_TRY(run_sample(&scratch, block, given, &run, error));
    for (size_t index = 0; index < count; index++) {
        targets[index] = qt_tensor_share(&run.values[block->loss.terms.items[index].slot]);
        if (block->targets) {
            qt_tensor_hold(&targets[index]);
        }
    }
    return QT_OK;
}

static qt_status compare(qt_arena *arena, const qt_training_block *block, sample given,
                         qt_tape_run *run, qt_comparison *pair, qt_error *error) {
    *pair = (qt_comparison){
        given.augmented ? qt_padding_of(arena, block->tape.plan->model->graph, given.augmented)
                        : qt_pass_padding(arena, block->pass, given.index),
        .run = run};
    QT_TRY(find_targets(arena, block, given, &pair->targets, error));
    return run_sample(arena, block, given, run, error);
}

static void evict_targets(const qt_training_block *block, const qt_comparison *pair) {
    for (size_t index = 0; index < block->loss.terms.count; index++) {
        qt_tensor_evict(&pair->targets[index]);
    }
}

typedef struct {
    const qt_training_block *block;
    size_t first;
    qt_term_sums *sums; /* by batch and term */
} measure_job;

static qt_status measure_batch(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    const measure_job *job = context;
    const qt_block_loss *loss = &job->block->loss;
    qt_tape_run run = {true, loss->keeps};
    qt_comparison pair;
    QT_TRY(compare(scratch, job->block, (sample){job->first + index}, &run, &pair, error));
    qt_loss_measure(loss, &pair, job->sums + index * loss->terms.count);
    evict_targets(job->block, &pair);
    return QT_OK;
}

qt_status qt_block_measure(qt_arena *arena, const qt_training_block *block, size_t first,
                           size_t end, qt_term_sums **sums, qt_error *error) {
    size_t terms = block->loss.terms.count;
    *sums = QT_NEW_ARRAY(arena, qt_term_sums, (end - first) * terms);
    QT_TRY(qt_parallel_try(end - first, measure_batch, &(measure_job){block, first, *sums}, error));
    for (size_t index = terms; index < (end - first) * terms; index++) {
        (*sums)[index % terms].error += (*sums)[index].error;
        (*sums)[index % terms].signal += (*sums)[index].signal;
    }
    return QT_OK;
}

/* Each epoch takes every batch once, by a stride of its own. */
static size_t batch_of(uint64_t step, size_t count) {
    static const uint64_t primes[] = {1000003,  1299709,  15485863, 32452843,
                                      49979687, 86028121, 179424673};
    uint64_t seed = qt_hash_number(0, step / count);
    return (size_t)((seed % count + step % count * primes[seed / count % QT_LENGTH(primes)]) %
                    count);
}

qt_status qt_block_differentiate(const qt_training_block *block, uint64_t step,
                                 qt_gradient_visit *visit, void *context, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_split split = qt_pass_split(block->pass);
    sample given = {batch_of(step, split.train_count)};
    qt_batch augmented;
    if (block->augments && (step >= split.train_count || block->is_probed) && step % PLAIN_EVERY) {
        uint64_t seed = (step + split.count) * split.train_count + given.index;
        QT_TRY(
            qt_augment(&scratch, block->tape.plan->model->graph, split, seed, &augmented, error));
        given.augmented = &augmented;
    }
    qt_tape_run run = {true};
    qt_comparison pair;
    QT_TRY(compare(&scratch, block, given, &run, &pair, error));
    pair.noise_seed = block->is_probed ? step + 1 : 0;
    bool teaches = qt_loss_backward(&block->loss, &block->tape, &pair);
    evict_targets(block, &pair);
    return teaches ? qt_tape_backward(&block->tape, &run, visit, context, error) : QT_OK;
}
