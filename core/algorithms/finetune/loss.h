/* How far what leaves a block is from the float model's. */
#ifndef QT_ALGORITHMS_FINETUNE_LOSS_H
#define QT_ALGORITHMS_FINETUNE_LOSS_H

#include "core/algorithms/finetune/importance.h"
#include "core/algorithms/finetune/tape.h"
#include "core/fidelity/task.h"

typedef struct {
    size_t slot;
    const qt_importance *importance; /* of its elements, or NULL if they count alike */
    float sharpness;                 /* of the logits, for a KL divergence; 0 for a squared error */
    int axis;                        /* of the logits */
    double share;                    /* of the loss, beside the other terms */
    double weight;                   /* what its sum is multiplied by */
} qt_loss_term;

typedef struct {
    QT_VEC(qt_loss_term) terms;
    bool *keeps; /* by slot: whether a term reads it */
} qt_block_loss;

/* The importances are by value id, or NULL. The arena owns the loss. */
qt_block_loss qt_loss_create(qt_arena *arena, const qt_tape *tape, const qt_task_spec *task,
                             const qt_importance *importances);

/* A batch's values for each term, in both models. */
typedef struct {
    qt_batch_padding padding;
    const qt_tensor *targets; /* by term */
    const qt_tape_run *run;
    uint64_t noise_seed; /* unless 0, random errors of the same size are taken backwards instead */
} qt_comparison;

/* One term's sum before its weight, and the energy of its target. */
typedef struct {
    double error;
    double signal;
} qt_term_sums;

/* Adds to the sums, which are by term. */
void qt_loss_measure(const qt_block_loss *loss, const qt_comparison *pair, qt_term_sums *sums);
/* Sets the weights from the sums over some batches, so that the loss of those is 1. False if there
 * is nothing to learn from. */
bool qt_loss_balance(qt_block_loss *loss, const qt_term_sums *sums);
double qt_loss_total(const qt_block_loss *loss, const qt_term_sums *sums);

/* Fills in the run's gradients. False if the batch has nothing to teach. */
bool qt_loss_backward(const qt_block_loss *loss, const qt_tape *tape, const qt_comparison *pair);

#endif
