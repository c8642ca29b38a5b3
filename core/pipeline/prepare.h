/* The first stage: from the user's model to one that is simple and embeds its qconfig. */
#ifndef QT_PIPELINE_PREPARE_H
#define QT_PIPELINE_PREPARE_H

#include "core/passes/passes.h"
#include "core/plan/plan.h"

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

/* Lowers the opset and the IR version of a prepared model to ones that the target loads. */
qt_status qt_fit_to_target(qt_model *model, const qt_qconfig *qconfig, qt_changes *changes,
                           qt_error *error);

/* Applies the target's `rewrites`, which would outdate any statistics of the model. */
qt_status qt_rewrite_for_target(qt_model *model, const qt_target *target, qt_changes *changes,
                                qt_error *error);

/* Brings a model that `qtool prepare` saved back to the state that qt_prepare_graph left it in. */
qt_status qt_reopen_prepared(qt_model *model, qt_error *error);

/* qt_plan_create, and the refusals of a model that is quantized already or that the target cannot
 * take. */
qt_status qt_plan_for_target(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                             qt_plan **plan, qt_error *error);

#endif
