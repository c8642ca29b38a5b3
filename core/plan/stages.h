/* The steps by which a plan is made, in their order. */
#ifndef QT_PLAN_STAGES_H
#define QT_PLAN_STAGES_H

#include "core/plan/plan.h"

/* Sets `is_shape_arithmetic`. */
void qt_mark_shape_arithmetic(qt_plan *plan);

/* Sets each layer's mode: what its rule asks for, or the nearest that the layer allows. */
void qt_plan_modes(qt_plan *plan);

/* Sets the layers' `tied`, and the mode of such tables. */
void qt_find_ties(qt_plan *plan);
/* That of the layer's rule, or its table's if that is wider. */
qt_spec qt_weight_spec(qt_plan *plan, qt_layer *layer);

/* The largest block up to `wanted` that divides what the layer sums over, and that the target
 * takes; 0 if there is none. */
int64_t qt_whole_block(const qt_target *target, const qt_layer *layer, const qt_value *weight,
                       int64_t wanted);

/* Changes a spec with groups to the width and group size that serve the layer's kernel. */
void qt_fit_groups_to_kernel(qt_plan *plan, qt_layer *layer, qt_spec *spec);
/* These three are for a layer that has its weight. The first foretells qt_layer_reads_blocks. */
bool qt_reads_blocks(const qt_plan *plan, const qt_layer *layer);
void qt_fit_grid_to_kernel(const qt_plan *plan, const qt_layer *layer);
qt_unpacking qt_choose_unpacking(const qt_plan *plan, const qt_layer *layer);

/* Gives each quantized layer its weights, without scales. */
qt_status qt_plan_weights(qt_plan *plan, qt_error *error);

/* Decides which computed values are quantized, and which operators run on them. */
qt_status qt_plan_activations(qt_plan *plan, qt_error *error);

/* Gives a quantizer to each float input and output of the model, as far as `io` asks. */
qt_status qt_plan_io(qt_plan *plan, qt_error *error);

/* Lists the caches, if `kv_cache` asks. */
qt_status qt_plan_caches(qt_plan *plan, qt_error *error);

/* Why the target has no integer kernel for a layer with this mode and weight; NULL if it has. */
const char *qt_kernel_obstacle(const qt_plan *plan, const qt_layer *layer);

/* Sets the layers' `has_integer_kernel` and `unpacking`, now that their values are known. */
void qt_plan_kernels(qt_plan *plan);

/* Adds to the reasons why a layer is not quite what its rule asks. */
void qt_layer_explain(qt_plan *plan, qt_layer *layer, const char *reason);

#endif
