/* Takes the retained samples through the model together, one node at a time, both in float and
 * fake-quantized by the plan. An algorithm sees each node's inputs before it runs, and what it
 * changes in the plan shows in all that follows. Only live values are held, or spilled, and one
 * layer's float weights.
 *
 * A subgraph gets a pass of its own before its owner runs, in which a batch stands for each time
 * that the float model entered it. What a loop carries from trip to trip is the float model's. */
#ifndef QT_SIM_LAYERWISE_SEQUENTIAL_H
#define QT_SIM_LAYERWISE_SEQUENTIAL_H

#include "core/data/padding.h"
#include "core/sim/layerwise/run_node.h"
#include "core/sim/state.h"

typedef struct qt_sequential_pass qt_sequential_pass;

/* `scratch` is freed after the call. */
typedef qt_status qt_node_visit(void *context, qt_sequential_pass *pass, const qt_node *node,
                                qt_arena *scratch, qt_error *error);

typedef struct {

    qt_node_visit *visit;
    void *context;
    bool skips_float;    /* it asks for no value of the float model */
    const qt_node *last; /* of the main graph: it needs no visit after this one; or NULL */
} qt_pass_visitor;

qt_status qt_run_sequential_pass(const qt_sim_state *sim, const qt_pass_visitor *visitor,
                                 qt_error *error);

/* The batches that the pass holds. Arrays below have a tensor for each. */
qt_split qt_pass_split(const qt_sequential_pass *pass);
qt_batch_padding qt_pass_padding(qt_arena *arena, const qt_sequential_pass *pass, size_t batch);
const qt_node_runner *qt_pass_runner(const qt_sequential_pass *pass);

/* A computed value that this node or a later one reads, in the model's own type; else NULL. A
 * quantized value is as its producer computed it, before its own fake quantization. Whoever reads
 * the tensors of all batches evicts each. */
const qt_tensor *qt_pass_float(const qt_sequential_pass *pass, const qt_value *value);
const qt_tensor *qt_pass_quantized(const qt_sequential_pass *pass, const qt_value *value);

/* What the node gives for the first `count` batches, by batch and output: in float, or with the
 * plan's numbers as they now stand. The arena owns the tensors. */
qt_status qt_pass_run(qt_arena *arena, qt_sequential_pass *pass, const qt_node *node,
                      bool is_quantized, size_t count, qt_tensor **outputs, qt_error *error);

#endif
