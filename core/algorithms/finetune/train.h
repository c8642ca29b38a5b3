/* Gradient descent on the numbers of one block. */
#ifndef QT_ALGORITHMS_FINETUNE_TRAIN_H
#define QT_ALGORITHMS_FINETUNE_TRAIN_H

#include "core/algorithms/finetune/samples.h"

/* How far the longest step goes. The first three are shares of the noise in a layer's result, which
 * is about as far as anything needs to move. */
typedef struct {
    float codes;
    float weight_scales;
    float biases;
    float ranges; /* as a share of each end */
} qt_rates;

typedef struct {
    qt_rates rates;
    int64_t steps;
    /* By the id of a scale owner's value: how many reads it quantizes in the whole model. A range
     * is learned only in a block that holds them all. */
    const size_t *reads;
} qt_schedule;

/* Trains a block whose tape is fresh, and stores its numbers in the plan if the loss of the
 * validation batches falls. `*share` is what is left of that loss, whether it was stored or not. */
qt_status qt_train(qt_training_block *block, const qt_schedule *schedule, double *share,
                   qt_error *error);

#endif
