/* Cuts a model into blocks: consecutive nodes that are trained as one. */
#ifndef QT_ALGORITHMS_FINETUNE_BLOCKS_H
#define QT_ALGORITHMS_FINETUNE_BLOCKS_H

#include "core/sim/layerwise/sequential.h"

typedef enum {
    QT_SHORT_BLOCKS, /* a transformer's layer, a residual block, or else two layers */
    QT_LONG_BLOCKS,  /* as far as gradients pass, which is often the whole model */
} qt_block_size;

/* The pass is at the block's first node. `scratch` is freed after the call. */
typedef qt_status qt_block_visit(void *context, const qt_sequential_pass *pass, qt_nodes nodes,
                                 qt_arena *scratch, qt_error *error);

/* In order. Each holds a quantized layer. */
qt_status qt_visit_blocks(const qt_sim_state *sim, qt_block_size size, qt_block_visit *visit,
                          void *context, qt_error *error);

#endif
