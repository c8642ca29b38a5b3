/* A block with what it learns from: the batches of a sequential pass that is visiting its first
 * node, which it is good for. */
#ifndef QT_ALGORITHMS_FINETUNE_SAMPLES_H
#define QT_ALGORITHMS_FINETUNE_SAMPLES_H

#include "core/algorithms/finetune/loss.h"
#include "core/sim/layerwise/sequential.h"

typedef struct {
    const qt_sequential_pass *pass;
    qt_tape tape;
    qt_block_loss loss;
    bool is_probed; /* its gradients are to measure importance, and nothing learns from them */
    /* It reads only the model's inputs, so that each step can have a newly augmented batch. */
    bool augments;
    qt_tensor *targets; /* by batch and term, once they are known; NULL if they are not kept */
} qt_training_block;

/* Sets the last two fields of a block that has the others. The arena owns what it keeps. */
void qt_block_prepare(qt_arena *arena, qt_training_block *block, bool may_augment);

/* Runs one of the pass's batches, keeping every value. The arena owns the run. */
qt_status qt_block_run(qt_arena *arena, const qt_training_block *block, size_t batch,
                       bool is_quantized, qt_tape_run *run, qt_error *error);

/* The sums, by term, over some of the pass's batches. The arena owns them. */
qt_status qt_block_measure(qt_arena *arena, const qt_training_block *block, size_t first,
                           size_t end, qt_term_sums **sums, qt_error *error);

/* Takes the training batch of that step forwards and backwards. */
qt_status qt_block_differentiate(const qt_training_block *block, uint64_t step,
                                 qt_gradient_visit *visit, void *context, qt_error *error);

#endif
