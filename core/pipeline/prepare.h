/* The first stage: from the user's model to one that is simple and carries its qconfig. */
#ifndef QT_PIPELINE_PREPARE_H
#define QT_PIPELINE_PREPARE_H

#include "core/passes/passes.h"
#include "core/qconfig/qconfig.h"

typedef struct {
    const char *name;
    qt_shape shape;
} qt_input_shape;
typedef QT_VEC(qt_input_shape) qt_input_shapes;

/* Normalizes, recovers module names, upgrades and simplifies, in place. It asks nothing of a
 * qconfig, and passes over operators that cannot be run. A model that was prepared before gets
 * back the module names that it had. */
qt_status qt_prepare_graph(qt_model *model, const qt_input_shapes *shapes, qt_changes *changes,
                           qt_error *error);

#endif
