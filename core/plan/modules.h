/* Recovering the source framework's module names from what each exporter leaves behind. */
#ifndef QT_PLAN_MODULES_H
#define QT_PLAN_MODULES_H

#include "core/graph/graph.h"

/* Sets each node's `module`. Call it on a normalized model, before folding loses weights' names. */
void qt_recover_modules(qt_model *model);

/* From scopes divided by slashes to a dotted path: "/layer1/layer1.0/conv1" is "layer1.0.conv1". */
const char *qt_module_of_scope(qt_arena *arena, const char *scope);

#endif
