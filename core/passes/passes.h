/* Rewrites that keep what a model computes. They reach into subgraphs, keep the graph sorted, and
 * leave alone what they do not know. */
#ifndef QT_PASSES_PASSES_H
#define QT_PASSES_PASSES_H

#include "core/graph/graph.h"

/* Refuses a node that the passes, a plan or lowering might rewrite, if it lacks an input or output
 * that its operator needs, or has an input, output or subgraph that the operator does not take;
 * and any node with an attribute that its operator does not know. */
qt_status qt_check_nodes(const qt_graph *graph, qt_error *error);

/* Replaces each call of a local function with its body. */
qt_status qt_inline_functions(qt_model *model, qt_error *error);

/* Checks the nodes, inlines, turns Constant nodes and initializers listed as inputs into plain
 * weights, gives every node and value a name that is unique in the model, and infers types. */
qt_status qt_normalize(qt_model *model, qt_error *error);

/* Raises the default domain's opset, and the IR version with it, if it is lower. Nodes, and the
 * names of their outputs, stay. */
qt_status qt_upgrade_opset(qt_model *model, int opset, qt_error *error);

/* Lowers it, and the IR version with it, in a normalized model. The opset is 20 or more. After a
 * failure the model is still sound, in the opset that it had. */
qt_status qt_downgrade_opset(qt_model *model, int opset, qt_error *error);

/* The lowest that can hold an opset. */
int64_t qt_ir_version_for(int opset);

/* One line for each kind of change made, such as "35 BatchNormalization folded into Conv". */
typedef qt_strings qt_changes;

/* Turns each Gemm that may not multiply two matrices into a MatMul, so that all later stages can
 * count on those. */
qt_status qt_expand_gemms(qt_model *model, qt_changes *changes, qt_error *error);

/* Folds and fuses a normalized model, and adds lines that live in the model's arena. */
qt_status qt_simplify(qt_model *model, qt_changes *changes, qt_error *error);

/* Gives an operator the form that an NPU takes, in a simplified model: Gelu and LayerNormalization
 * whole, the latter with a bias; BatchNormalization as a depthwise Conv; Clip above zero as Max and
 * Min; Add with a flat bias. Any other name changes nothing. */
qt_status qt_rewrite_operator(qt_model *model, const char *op_type, qt_changes *changes,
                              qt_error *error);

/* Whether that would change anything. */
bool qt_needs_rewrite(const qt_model *model, const char *op_type);

/* Lowers the IR version to what the opset and the types need. */
void qt_lower_ir_version(qt_model *model);

/* Removes nodes and constants that no output depends on. */
void qt_remove_unused(qt_model *model);

/* Fixes the dimensions of an input, and their symbols wherever else they stand. */
qt_status qt_fix_input_shape(qt_model *model, const char *input, const qt_shape *shape,
                             qt_error *error);

#endif
