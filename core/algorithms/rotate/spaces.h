/* Which values can be rotated along their last axis, and what has to take that up.
 *
 * A space is a set of values, and of weights' axes, that must all get the same rotation: a residual
 * stream, or attention's values from their projection to the output's. Its members are numbered by
 * the id of a value, which for a weight stands for its second axis; the first axes follow. The
 * arena of the union-find owns everything. */
#ifndef QT_ALGORITHMS_ROTATE_SPACES_H
#define QT_ALGORITHMS_ROTATE_SPACES_H

#include "core/algorithms/rescale/channel_stats.h"
#include "core/algorithms/rescale/scale_variables.h"

typedef struct {
    int64_t size;         /* of its rotation: the greatest that divides all its last axes */
    const char *obstacle; /* why it must stay as it is; or NULL */
    bool is_normalized;
    bool is_attended;
    bool feeds_layer;
    size_t products; /* of its norms, those that need one */
} qt_space;

/* Some channels of a weight or another constant, which are rotated with a space. */
typedef struct {
    int32_t member;
    int64_t first;
    int64_t count;
    bool is_first_axis; /* of a weight; else the last */
} qt_channel_run;
typedef QT_VEC(qt_channel_run) qt_channel_runs;

typedef struct {
    const qt_node *node; /* NULL for none */
    size_t index;
} qt_node_operand;

typedef struct {
    qt_node_operand at;
    qt_channel_run run;
} qt_rotated_constant;

/* A value of which only some channels lie in the space, as with packed queries, keys and values. */
typedef struct {
    const qt_value *value;
    int32_t member;
} qt_packed_value;

typedef enum {
    QT_NORM_FOLDS,    /* into the layers that read it */
    QT_NORM_STAYS_IN, /* by a product, for layers that share their weight with a table */
    QT_NORM_LEAVES,   /* by a product that also undoes the rotation */
} qt_norm_fate;

/* A normalization's scale and bias, which do not commute with a rotation. */
typedef struct {
    qt_node_operand scale;
    qt_node_operand bias;
    int32_t member;
    qt_norm_fate fate;
} qt_norm;

typedef struct {
    const qt_plan *plan;
    qt_channel_stats observed;
    qt_union_find members;
    qt_space *spaces;            /* by member; the root's speaks for all */
    qt_channel_runs *weights;    /* by the id of a weight's value */
    const qt_norm **folded_norm; /* by the id of a layer's node: the one before it, or NULL */
    QT_VEC(qt_norm *) norms;
    QT_VEC(qt_rotated_constant) constants;
    QT_VEC(qt_packed_value) packed;
} qt_spaces;

/* Fills in the rest, given the plan and what was observed. */
void qt_trace_spaces(qt_arena *arena, qt_spaces *all);

static inline qt_space *qt_space_of(const qt_spaces *spaces, int32_t member) {
    return &spaces->spaces[qt_union_find_root(&spaces->members, member)];
}

#endif
