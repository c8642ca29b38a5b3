/* Matrix products with NumPy's rules for ranks and batches, for the float operators and the
 * quantized ones. */
#ifndef QT_OPS_MATMUL_H
#define QT_OPS_MATMUL_H

#include "core/kernels/gemm.h"
#include "core/ops/op.h"
#include "core/ops/walk.h"

/* The node's transA, transB, transBatchA and transBatchB apply, where it has them. */
typedef struct {
    const qt_tensor *left;
    const qt_tensor *right;  /* only its type and shape are read if it is packed */
    const qt_factor *packed; /* from qt_pack_right, or NULL */
    bool integers;           /* as in qt_product */
} qt_matmul_operands;

/* NULL unless `right` is one float32 matrix. */
const qt_factor *qt_pack_right(const qt_node *node, const qt_tensor *right, qt_arena *arena);

qt_status qt_matmul(qt_call *call, const qt_matmul_operands *operands, qt_tensor *result);

/* result += weight x addend, which must have the result's type, float32 or int32, and broadcast to
 * its shape. Integers take no weight. `name` is the addend's, for messages. */
qt_status qt_add_into(qt_call *call, qt_tensor *result, float weight, const qt_tensor *addend,
                      const char *name);
/* Starts a walk over the first tensor, to whose shape the others must broadcast. */
qt_status qt_walk_beside(qt_call *call, const qt_tensor *const *tensors, int count,
                         const char *name, qt_walk *walk);

/* QT_UNKNOWN if either is. */
int qt_matmul_rank(int left, int right);

#endif
