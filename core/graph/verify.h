/* Order and consistency of a model's graphs. */
#ifndef QT_GRAPH_VERIFY_H
#define QT_GRAPH_VERIFY_H

#include "core/graph/graph.h"

enum {
    QT_MAX_OPSETS = 1024, /* they are searched from end to end */
    QT_MAX_NESTING = 30   /* of subgraphs; protobuf's own readers stop just above it */
};

/* Puts producers before readers, keeping the order where it is right already. Fails on a cycle. */
qt_status qt_model_sort(qt_model *model, qt_error *error);

/* Checks that every value is defined once, before and within sight of its readers, under a name
 * that hides no other, and that uses and producers agree with the nodes. */
qt_status qt_model_verify(const qt_model *model, qt_error *error);

#endif
