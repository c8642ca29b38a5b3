/* The interpreter. A program is a graph, or a slice of one, made ready to run: constant parts
 * computed, weights packed, lifetimes known. It never changes, so threads share it; each run has
 * its own workspace. Shapes are found as it runs. Weights that the memory budget has no room for
 * are streamed: see precompute.h. */
#ifndef QT_INTERP_PROGRAM_H
#define QT_INTERP_PROGRAM_H

#include "core/graph/graph.h"

typedef struct qt_program qt_program;

/* The whole main graph, from its qt_graph_data_inputs to its outputs. The model must be sorted,
 * without functions, and stay unchanged while the arena, which owns the program, lives. */
qt_status qt_program_create(qt_arena *arena, const qt_model *model, const qt_program **program,
                            qt_error *error);

/* The same, with products between DQ and Q on the integer kernels (see fusion.h), in its slices
 * too. A tap does not see the values inside such a group, so none is formed around a `watched` one.
 */
qt_status qt_program_create_fused(qt_arena *arena, const qt_model *model, qt_values watched,
                                  const qt_program **program, qt_error *error);

/* Only what computes `wanted` from `given`, sharing the packed weights of `whole`. No given
 * value is stored. The wanted values lie in one graph, which may be a subgraph. Fails if they need
 * an input that is not given. */
qt_status qt_program_slice(qt_arena *arena, const qt_program *whole, qt_values given,
                           qt_values wanted, const qt_program **slice, qt_error *error);

/* Whether its runs should take turns, and leave the threads to the operators: it streams a weight
 * so large that the memory budget has no room for each thread's copy. */
bool qt_program_runs_alone(const qt_program *program);

qt_values qt_program_inputs(const qt_program *program);
qt_values qt_program_outputs(const qt_program *program);

typedef enum {
    QT_SEES_WHOLE,
    QT_SEES_PIECES, /* every element once, in no set order */
    QT_SEES_NOTHING,
} qt_interest;

/* Sees each input and each computed value as it appears, in subgraphs too, once for each trip of a
 * loop. It does not see constants or what follows from them alone. It may share the tensor, or
 * release it and put another in its place. */
typedef struct {
    qt_status (*see)(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error);
    void *context;
    /* Optional, as `see` is. Called after each node; what is fused goes by its layer. */
    void (*ran)(void *context, const qt_node *node);
    /* Optional; without it, every value is seen whole, and so no float layer is fused. */
    qt_interest (*interest)(void *context, const qt_value *value);
    /* In place of `see`, for a float32 value that is wanted in pieces. Any thread may call it. */
    void (*see_piece)(void *context, const qt_value *value, const float *piece, int64_t count);
    /* Optional, as a pair. Where a node `is_intercepted`, each of its inputs may be given a
     * `substitute` for that node alone. A weight that is packed comes without its data. */
    bool (*is_intercepted)(void *context, const qt_node *node);
    qt_status (*intercept)(void *context, const qt_node *node, size_t input,
                           const qt_tensor *tensor, qt_tensor *substitute, qt_error *error);
    /* Optional. Called each time that a subgraph starts. */
    void (*enter)(void *context, const qt_graph *graph, const qt_tensor *inputs);
    bool is_noiseless; /* random operators give the mean of their distribution */
} qt_tap;

/* Borrows the inputs. The caller releases the outputs, which may also be NULL if it has no use for
 * them; so may the tap. An output may borrow from the model, so keep that alive. */
qt_status qt_program_run(const qt_program *program, const qt_tensor *inputs, qt_tensor *outputs,
                         const qt_tap *tap, qt_error *error);

#endif
