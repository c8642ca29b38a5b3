/* The accuracy algorithms, one file each. apply.c has their table, and measures each one's work. */
#ifndef QT_ALGORITHMS_ALGORITHMS_H
#define QT_ALGORITHMS_ALGORITHMS_H

#include "core/sim/layerwise/sequential.h"

/* A graph transform makes a float model that computes the same with its channels rescaled or
 * rotated, and the statistics that go with it, in the plan's arena. It leaves `*model` NULL if it
 * finds nothing to change. */
typedef qt_status qt_graph_transform(const qt_sim_state *sim, const qt_algorithm *options,
                                     const qt_model **model, const qt_stats **stats,
                                     qt_error *error);

qt_graph_transform qt_equalize;
qt_graph_transform qt_smoothquant;
qt_graph_transform qt_awq;
qt_graph_transform qt_rotate_channels;

/* An encoding optimizer changes the numbers in the plan: activations' ranges, scales and zero
 * points, weights' scales, zero points and codes, and layers' `new_bias`. It replaces a tensor and
 * never writes into one. What is learned or fixed stays as it is. */
typedef qt_status qt_encoding_optimizer(const qt_sim_state *sim, const qt_algorithm *options,
                                        qt_error *error);

qt_encoding_optimizer qt_search_ranges;
qt_encoding_optimizer qt_clip_weights; /* the weights' part of range_search, which awq runs too */
qt_encoding_optimizer qt_gptq;
qt_encoding_optimizer qt_finetune;
qt_encoding_optimizer qt_correct_biases;

/* The last part of range_search, which is never undone. */
qt_status qt_widen_cheap_ranges(const qt_sim_state *sim, qt_error *error);

/* A weight that several layers read is clipped for the first that is reached. */
typedef struct {
    const qt_plan *plan;
    bool *is_clipped; /* by the id of a weight's value */
} qt_clipping;
qt_clipping qt_clipping_create(qt_arena *arena, const qt_plan *plan);

/* One node's share of two of them, for other passes to take along. */
qt_node_visit qt_clip_layer; /* for a qt_clipping; leaves the nearest codes for the scales found */
qt_node_visit qt_correct_bias; /* for the plan */

#endif
