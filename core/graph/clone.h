/* Copying graphs. */
#ifndef QT_GRAPH_CLONE_H
#define QT_GRAPH_CLONE_H

#include "core/graph/graph.h"

/* A model that can be edited without touching the original, which must outlive it: weights and
 * text are shared. Values and nodes keep their ids, and `values` has the same length. */
qt_model *qt_model_clone(const qt_model *model);

/* Copies the nodes of a sorted graph, names and all, to before `next` in `to`, or to its end for
 * NULL. `copies` is by the originals' ids: it gives what stands for each value that the nodes read
 * from elsewhere, and gets the copies of those that they define. */
void qt_graph_copy_nodes(const qt_graph *from, qt_graph *to, qt_node *next, qt_value **copies);

#endif
