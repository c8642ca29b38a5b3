/* Copying graphs. */
#ifndef QT_GRAPH_CLONE_H
#define QT_GRAPH_CLONE_H

#include "core/graph/graph.h"

/* A model that can be edited without touching the original, which must outlive it: weights and
 * text are shared. Values and nodes keep their ids, and `values` has the same length. */
qt_model *qt_model_clone(const qt_model *model);

#endif
