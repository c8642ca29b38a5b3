/* What the rules that trace spaces through operators have in common. */
#ifndef QT_ALGORITHMS_ROTATE_VISIT_H
#define QT_ALGORITHMS_ROTATE_VISIT_H

#include "core/algorithms/rotate/spaces.h"

enum {
    QT_MAX_VISITED_OPERANDS = 64
};

/* A node's turn. Whatever its rule does not accept has to stay as it is. */
typedef struct {
    qt_spaces *all;
    const qt_node *node;
    uint64_t inputs; /* that are accepted, as bits */
    uint64_t outputs;
    const char *obstacle; /* for the others, if there is more to say than the node's name */
} qt_visit;

typedef void qt_space_rule(qt_visit *at);

/* norms.c */
qt_space_rule qt_trace_normalization;
qt_space_rule qt_trace_skip_normalization;
qt_space_rule qt_trace_reduction;
qt_space_rule qt_trace_power;
qt_space_rule qt_trace_product;

/* attention.c */
qt_space_rule qt_trace_split;
qt_space_rule qt_trace_mixing;
qt_space_rule qt_trace_attention;
qt_space_rule qt_trace_group_query_attention;
qt_space_rule qt_trace_multi_head_attention;

qt_arena *qt_spaces_arena(const qt_spaces *all);
int32_t qt_member_of(const qt_value *value);
int32_t qt_axis_member(const qt_spaces *all, const qt_value *weight, int axis);

/* As the float model's runs showed them. The width is that of the last axis. */
const qt_shape *qt_seen_shape(const qt_spaces *all, const qt_value *value);
int64_t qt_seen_width(const qt_spaces *all, const qt_value *value);
bool qt_is_last_axis(const qt_spaces *all, const qt_value *value, int64_t axis);

/* The first obstacle is the one that is told. */
void qt_obstruct(qt_spaces *all, int32_t member, const char *obstacle);
/* Makes the size of the member's rotation divide this width. */
qt_space *qt_fit_size(qt_spaces *all, int32_t member, int64_t width);

const qt_value *qt_visited_input(const qt_visit *at, size_t index);
const qt_value *qt_visited_result(const qt_visit *at);
void qt_rotate_constant(qt_spaces *all, const qt_node *node, size_t index, qt_channel_run run);
/* Puts an input, if it is there, into the member's space. Of a constant that is a copy, so it still
 * has to stay as it is where it is a weight too. */
void qt_take_input(qt_visit *at, size_t index, int32_t member);
void qt_give_output(qt_visit *at, size_t index, int32_t member);
/* Puts the input and the first output into one space. */
void qt_pass_on(qt_visit *at, size_t index);

/* Whether the input is the same all along the last axis. */
bool qt_is_uniform(const qt_visit *at, size_t index);

bool qt_weight_may_change(const qt_layer *layer);
bool qt_is_plain_product(const qt_layer *layer);
bool qt_only_reshapes(const qt_node *node);
/* Whether it is a float constant with one number for each of so many channels. */
bool qt_is_by_channel(const qt_spaces *all, const qt_value *value, int64_t width);

#endif
