/* Reading and changing a layer's constants. The arithmetic is wider than they are, and rounded
 * once. */
#ifndef QT_PASSES_WEIGHTS_H
#define QT_PASSES_WEIGHTS_H

#include "core/passes/rewrite.h"

/* The tensor of a constant of 16 or more bits of float, with elements; NULL for anything else. */
const qt_tensor *qt_float_constant(const qt_value *value);

/* Whether the value is a constant with one element, of a type that can be read as a number. */
bool qt_is_one_number(const qt_value *value);

/* In type, shape and bits. */
bool qt_tensors_are_equal(const qt_tensor *a, const qt_tensor *b);

/* Where the channels lie in a tensor seen as [groups, rows, channels of a group, run]. */
typedef struct {
    int64_t groups;
    int64_t rows;
    int64_t channels;
    int64_t run;
} qt_weight_layout;

/* The tensor times a factor for each channel, or NULL if an element would not be finite. The arena
 * owns the result. */
const qt_tensor *qt_scaled(qt_arena *arena, const qt_tensor *tensor, qt_weight_layout layout,
                           const double *factors);
/* As qt_scaled, with one factor for all. */
const qt_tensor *qt_scaled_evenly(qt_arena *arena, const qt_tensor *tensor, double factor);
/* A list of the values in that type, or NULL if one would not be finite. */
const qt_tensor *qt_rounded(qt_arena *arena, qt_dtype dtype, const double *values, int64_t count);

/* The elements of a constant that, broadcast to `rank` axes, varies along axis 1 at most. */
double *qt_by_channel(qt_arena *arena, const qt_value *value, int rank, int64_t channels);

/* For each channel. */
typedef struct {
    double *scales;
    double *shifts;
} qt_affine;

/* What a BatchNormalization does; false unless that is fixed. */
bool qt_read_normalization(qt_arena *arena, const qt_node *node, int64_t channels, qt_affine *map);

/* Gives the node a share of the tensor as that input, in place of a constant. Other readers of the
 * constant keep it as it is. */
void qt_replace_constant(qt_node *node, size_t index, const qt_tensor *tensor);

#endif
