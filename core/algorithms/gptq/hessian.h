/* A layer's inputs made ready for GPTQ, once for all the layers that read them: centred, and with
 * the Cholesky factor of each diagonal block of their Hessian H = Xq Xq' + damping I. */
#ifndef QT_ALGORITHMS_GPTQ_HESSIAN_H
#define QT_ALGORITHMS_GPTQ_HESSIAN_H

#include "core/algorithms/gptq/cholesky.h"
#include "core/sim/layerwise/layer_inputs.h"

/* Some neighbouring inputs of one group. */
typedef struct {
    int64_t first; /* within the group */
    int64_t
        *order; /* of its inputs, from `first`, by rising energy, with each scale group together */
    qt_tensor *factor; /* R, for the inputs in that order; held or spilled */
} qt_hessian_block;

typedef struct {
    qt_input_columns train;
    qt_input_columns validation; /* may be empty */
    /* By group and input: what was taken out of the chunks' two tensors. NULL if not centred. */
    float *quantized_means;
    float *difference_means;
    qt_hessian_block *blocks; /* by group and block */
    int64_t block_count;      /* in a group */
    int64_t scale_group;      /* by qt_searched_group; a block holds whole ones */
} qt_hessian;

/* Subtracts the training columns' means from all the columns. */
void qt_hessian_centre(qt_arena *arena, qt_hessian *hessian, const qt_linear *linear);

/* Accumulates the blocks over the training columns, and factors them. `damping` is a share of a
 * block's mean energy. The arena owns the blocks. */
qt_status qt_hessian_factor(qt_arena *arena, qt_hessian *hessian, const qt_linear *linear,
                            int64_t max_block, double damping, qt_error *error);

#endif
