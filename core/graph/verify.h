/* Order and consistency of a model's graphs. */
#ifndef QT_GRAPH_VERIFY_H
#define QT_GRAPH_VERIFY_H

#include "core/graph/graph.h"

/* Puts producers before readers, keeping the order where it is right already. Fails on a cycle. */
qt_status qt_model_sort(qt_model *model, qt_error *error);

/* Checks that every value is defined once, before and within sight of its readers, under a name
 * that hides no other; that uses and producers agree with the nodes; and that the model is within
 * the limits on nodes, names and nesting. */
qt_status qt_model_verify(const qt_model *model, qt_error *error);

#endif
