/* The cost model: how long a plan takes on one thread of its target, without timing anything.
 *
 *     time = sum over terms of count(term) * nanoseconds(term, cpu)
 *
 * Each node's own counts are found once, for every form that it can take. An estimate is then one
 * pass over the nodes, which adds what depends on their neighbours: conversions at the edges of
 * regions, changes of layout, and the float kernels' fusions. The arena owns a model. */
#ifndef QT_COST_ESTIMATE_H
#define QT_COST_ESTIMATE_H

#include "core/cost/form.h"
#include "core/cost/workload.h"
#include "core/plan/regions.h"
#include "core/qconfig/target/costs.h"

typedef struct qt_cost_model qt_cost_model;

/* How each node of the plan's model is computed. */
typedef struct {
    const qt_form *forms; /* by layer */
    const qt_role *roles; /* by node id */
} qt_execution;

/* The plan's own. */
qt_execution qt_execution_of(qt_arena *arena, const qt_plan *plan);

/* For the plan's model, and for the classes of CPU that its qconfig allows and its target has costs
 * for; NULL if there are none. The plan must outlive it. There may be no batches. */
qt_cost_model *qt_cost_model_create(qt_arena *arena, const qt_plan *plan, const qt_batch *batches,
                                    size_t count);

bool qt_cost_model_covers(const qt_cost_model *model, qt_cpu cpu);
/* Whether it had to guess sizes. */
bool qt_cost_model_assumes(const qt_cost_model *model);

/* For one batch on a CPU that it covers. An `execution` of NULL is the float model's. */
void qt_count_terms(const qt_cost_model *model, qt_cpu cpu, const qt_execution *execution,
                    double counts[QT_TERM_COUNT]);
double qt_estimate_nanoseconds(const qt_cost_model *model, qt_cpu cpu,
                               const qt_execution *execution);

/* The time as a share of the float model's, on the CPU where that is the largest. */
double qt_relative_time(const qt_cost_model *model, const qt_execution *execution);
/* The same for one layer's kernel and weights alone, whatever its neighbours do. */
double qt_relative_layer_time(const qt_cost_model *model, size_t layer, qt_form form);

#endif
