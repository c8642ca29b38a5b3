/* The backward pass of operators, in float32. Sums keep one order on any threads and CPU. */
#ifndef QT_GRADIENT_GRADIENT_H
#define QT_GRADIENT_GRADIENT_H

#include "core/ops/op.h"

/* Each gradient has the shape of its tensor. */
typedef struct {
    qt_call *call;            /* one that has run, so its shapes are sound; output 0 is not empty */
    const float *const *from; /* by output; NULL for one that is absent, or not float32 */
    float *const *into;       /* by input: added to, or NULL if it is not wanted */
    const void *detail;       /* the row's */
} qt_backward;

typedef struct {
    const char *name; /* NULL ends a table */
    qt_status (*run)(const qt_backward *pass);
    int inputs;      /* how many of the first ones it serves; any others are settings */
    unsigned traits; /* it also serves the operators that have one of these */
    const void *detail;
    const char *domain;                   /* NULL for the default one */
    bool (*applies)(const qt_node *node); /* NULL if it serves every use of the operator */
} qt_gradient;

extern const qt_gradient qt_layer_gradients[];
extern const qt_gradient qt_elementwise_gradients[];
extern const qt_gradient qt_routing_gradients[];
extern const qt_gradient qt_reduction_gradients[];
extern const qt_gradient qt_normalization_gradients[];
extern const qt_gradient qt_attention_gradients[];

/* NULL if the node has none. */
const qt_gradient *qt_gradient_for(const qt_node *node);

/* into += factor x from, summed over the axes along which `shape` was broadcast to the output's. */
void qt_gradient_collect(const qt_backward *pass, float factor, const qt_shape *shape, float *into);

/* The sum of the products of two rows. */
double qt_row_dot(const float *a, const float *b, int64_t count);

/* into += the gradient of a softmax's input, for one row of its `weights`. */
void qt_softmax_backward(const float *weights, const float *from, float *into, int64_t count);

#endif
