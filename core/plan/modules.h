/* Recovering the source framework's module names from what each exporter leaves behind. */
#ifndef QT_PLAN_MODULES_H
#define QT_PLAN_MODULES_H

#include "core/graph/graph.h"

/* Sets each node's `module`. Call it on a normalized model, before folding loses weights' names. */
void qt_recover_modules(qt_model *model);

#endif
