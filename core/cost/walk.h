/* One pass over a graph that follows the type and layout of each value, as the runtime's optimizer
 * would leave them. Private to this folder. */
#ifndef QT_COST_WALK_H
#define QT_COST_WALK_H

#include "core/cost/work.h"
#include "core/plan/regions.h"

/* In a batch. */
typedef struct {
    double runs;
    double elements; /* over all runs */
    double channels; /* 0 if it has no positions beside them */
} qt_value_size;

typedef struct {
    const qt_plan *plan;
    const qt_costs *costs;
    const qt_node_work *nodes;  /* by id */
    const qt_value_size *sizes; /* by value id */
    double parameters;          /* that a run multiplies by */
} qt_graph_work;

/* Adds to the counts of the terms. Both `forms` and `roles` are NULL for the float model. */
void qt_walk_graph(const qt_graph_work *graph, const qt_form *forms, const qt_role *roles,
                   double *counts);
/* Only a layer's kernel, and the reading of its weights if all layers took that form. */
void qt_count_layer(const qt_graph_work *graph, const qt_layer *layer, qt_form form,
                    double *counts);

#endif
