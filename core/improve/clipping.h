/* The search for a weight's scales by the error at its layer's output. */
#ifndef QT_IMPROVE_CLIPPING_H
#define QT_IMPROVE_CLIPPING_H

#include "core/improve/sweep.h"

/* Leaves the nearest codes for the scales found. Does nothing to a node that is no such layer. */
qt_status qt_clip_layer(qt_arena *scratch, const qt_plan *plan, const qt_sweep *sweep,
                        const qt_node *node, qt_error *error);

#endif
