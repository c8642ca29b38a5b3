/* Which nodes run on quantized values, and which of their inputs and outputs are quantized, for
 * each of a target's placements. Every node first gets the largest role that it could have. Roles
 * then only shrink, until each operator between layers has its inputs arrive quantized and its
 * outputs wanted so. activations.c gives the values their specs afterwards. */
#ifndef QT_PLAN_REGIONS_H
#define QT_PLAN_REGIONS_H

#include "core/plan/plan.h"

typedef struct {
    uint64_t reads; /* a bit for each input that it takes quantized; the last for all beyond */
    bool writes;    /* its results are quantized */
    bool keeps_scale;
    qt_value *result; /* its first output, or that of the bias and the clamp that follow */
    qt_node *clamp;   /* a Relu or Clip that an unsigned range can stand in for, or NULL */
} qt_role;

/* By node id. */
qt_role *qt_find_roles(const qt_plan *plan);

/* The roles that are left of `widest`, which qt_find_roles gave, once the nodes that are marked by
 * id compute in float. Much cheaper than a new plan. */
qt_role *qt_narrow_roles(qt_arena *arena, const qt_plan *plan, const qt_role *widest,
                         const bool *is_float);

bool qt_role_reads(const qt_role *role, size_t input);

/* Of a Relu or Clip; NaN for a bound that is computed. */
qt_range qt_clamp_bounds(const qt_node *clamp);

/* What a value's only reader does not tell apart: beyond this range for a Relu, a Clip and the hard
 * sigmoids, and nothing otherwise. */
qt_range qt_clamp_range(const qt_value *value);

#endif
