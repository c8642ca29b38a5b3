/* Groups of nodes that can run as one integer product, as they do in ONNX Runtime:
 *
 *     DQ, DQ [, DQ of int32] -> Conv, Gemm or MatMul [-> Add of a DQ of int32] [-> Q]
 *
 * The graph is left as it is, so a slice may still start or end inside a group. */
#ifndef QT_INTERP_FUSION_H
#define QT_INTERP_FUSION_H

#include "core/ops/op.h"

typedef struct {
    /* In no graph. It is the product's node, with QLinearConv's inputs and the group's result. */
    qt_node node;
    const qt_op *op;
    qt_preparation *preparation; /* shared by the forms with and without the Q */
    qt_values hidden;            /* the values inside the group, which it does not compute */
} qt_fusion;

/* Both are by node id. */
typedef struct {
    const qt_fusion **ending_at; /* the group whose last node this is, or NULL */
    bool *is_absorbed;           /* a DQ that only a group reads: not worth folding */
} qt_fusions;

/* Looks among `nodes`, which are in order. */
qt_fusions qt_find_fusions(qt_arena *arena, const qt_model *model, qt_nodes nodes);

#endif
