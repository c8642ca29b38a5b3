/* The dimensions of values, found without running the model.
 *
 * They follow from the constants and from the dimensions that the model's inputs declare, which
 * runtimes enforce. No other declaration is read, as it may be stale. What is inferred holds
 * whenever the value is computed at all; where runtimes disagree, nothing is. */
#ifndef QT_SHAPES_SHAPES_H
#define QT_SHAPES_SHAPES_H

#include "core/graph/graph.h"

enum {
    QT_MAX_LIST = 2 * QT_MAX_RANK /* elements of a shape, or of the pads around one */
};

/* A number that is not known is a symbol: an integer below QT_UNKNOWN. Equal symbols stand for
 * equal numbers. */
typedef struct {
    qt_shape shape; /* the rank may be QT_UNKNOWN, and a dimension a symbol */
    /* Of a scalar or a list of up to QT_MAX_LIST numbers, such as Shape gives; or no tensor. */
    qt_tensor elements;
    const int64_t *symbols; /* for each element: 0 if it is known */
} qt_inferred;

/* Start with `{arena}`. The arena owns all that is inferred. */
typedef struct {
    qt_arena *arena;
    QT_VEC(qt_inferred *) by_id;
    int64_t symbol_count;
} qt_shapes;

/* Takes an input to have this shape, whatever it declares. */
void qt_assume_shape(qt_shapes *shapes, const qt_value *input, qt_shape shape);

/* Infers the node's outputs. Call it on nodes in order, and on those of subgraphs first. */
void qt_infer_shapes(qt_shapes *shapes, const qt_node *node);

/* Of any value, or of NULL. */
qt_inferred qt_inferred_of(qt_shapes *shapes, const qt_value *value);
/* How many elements the value has; infinite if that is not known. */
double qt_inferred_count(qt_shapes *shapes, const qt_value *value);

/* Whether the operator is arithmetic or movement on one run's tensors alone: not random, not
 * quantizing, and no layer with a window or a state. */
bool qt_is_plain_operator(const qt_node *node);

#endif
