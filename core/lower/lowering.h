/* What the files of this folder share. They edit a clone of the plan's model, whose nodes and
 * values have the same ids. */
#ifndef QT_LOWER_LOWERING_H
#define QT_LOWER_LOWERING_H

#include "core/graph/attribute.h"
#include "core/graph/edit.h"
#include "core/plan/plan.h"

/* A quantized value as the graph holds it. */
typedef struct {
    qt_value *codes;
    qt_value *scale;
    qt_value *zero_point;
    qt_value *dequantized; /* in float32 */
} qt_coded;

typedef struct {
    qt_arena *arena;
    const qt_plan *plan;
    const qt_target *target;
    qt_model *model;
    bool debug;
    qt_node **nodes; /* by id */
    qt_map coded;
    qt_error *error;
} qt_lowering;

/* New nodes go before `next`, or at the end of the graph if it is NULL. */
typedef struct {
    qt_graph *graph;
    qt_node *next;
} qt_insertion_point;

static inline qt_insertion_point qt_before(qt_node *node) {
    return (qt_insertion_point){node->graph, node};
}

static inline qt_insertion_point qt_after(qt_node *node) {
    return (qt_insertion_point){node->graph, node->next};
}

static inline qt_value *qt_cloned_value(const qt_lowering *work, const qt_value *value) {
    return work->model->values.items[value->id];
}

/* How the graph holds `source`, which is some part of the plan. Empty when first asked for. */
qt_coded *qt_coded_in(qt_lowering *work, const qt_graph *graph, const void *source);

/* emit.c */

/* Constants named NAME_SUFFIX. */
qt_value *qt_float_scalar(qt_graph *graph, const char *name, const char *suffix, float number);
qt_value *qt_integer_list(qt_graph *graph, const char *name, const char *suffix, qt_shape items);

/* A node whose one output is named NAME_SUFFIX; returns the output. */
qt_value *qt_emit(qt_insertion_point at, const char *op_type, const char *name, const char *suffix,
                  qt_value *const *inputs, size_t count);
/* The value itself if it has that type. A constant is converted at once. */
qt_value *qt_emit_cast(qt_insertion_point at, qt_value *value, qt_dtype dtype);
/* Has a Cast compute `result`, which lacks a producer, in the type that it has. */
void qt_emit_cast_into(qt_insertion_point at, qt_value *value, qt_value *result);
qt_value *qt_emit_reshape(qt_insertion_point at, qt_value *value, qt_shape shape);
qt_value *qt_emit_transpose(qt_insertion_point at, qt_value *value, const int64_t *order,
                            size_t rank);
/* Gives the node a fresh output, and returns the former one, which then lacks a producer. */
qt_value *qt_detach_output(qt_node *node, size_t index, const char *suffix);
/* Appends `op_type` with one more operand to a node's first output, which keeps its name. Returns
 * the new node. */
qt_node *qt_emit_after(qt_node *node, const char *op_type, qt_value *operand, const char *suffix);
/* Removes the only reader of an output, and gives the node that reader's output instead. */
void qt_absorb_reader(qt_node *node, size_t index, qt_node *reader);
/* Makes the node another operator, without attributes. */
void qt_retype(qt_node *node, const char *op_type);
void qt_move_to_microsoft(qt_node *node);
/* Has a node of a half-precision model compute in float32, between Casts. */
void qt_widen(qt_node *node, qt_dtype narrow);

/* activations.c */

/* Has the reader take an input through Q and DQ, and in float32. */
qt_status qt_read_activation(qt_lowering *work, qt_node *reader, size_t index,
                             const qt_activation_quantizer *activation);
/* Quantizes an output at its producer, for all readers. */
void qt_write_activation(qt_lowering *work, qt_node *writer, size_t index,
                         const qt_activation_quantizer *activation);
/* Put a Q and a DQ at an end of the model, once all nodes are lowered; see io.h. */
qt_status qt_round_input(qt_lowering *work, const qt_activation_quantizer *activation);
void qt_round_output(qt_lowering *work, const qt_activation_quantizer *activation);

/* cache.c */

/* Gives each GroupQueryAttention the scales of its cache, once they are chosen. */
void qt_lower_caches(qt_lowering *work);
/* The parts of qt_expose_codes and qt_wrap_codes that concern caches. */
void qt_expose_caches(qt_model *model);
void qt_wrap_caches(qt_model *model, const qt_model *reference);
/* Those of the model's input or output of that name; NULL unless it is a quantized cache. */
const qt_tensor *qt_cache_scales(const qt_model *model, const char *name);

/* io.c */

/* NULL if there is none. */
qt_value *qt_value_named(const qt_values *values, const char *name);

/* weights.c */

/* Codes, scales and zero points as initializers, written once however many layers ask. */
qt_status qt_store_weight(qt_lowering *work, qt_node *reader, const qt_weight *weight,
                          const qt_coded **coded);
/* Feeds an input from a DequantizeLinear, and whatever restores the weight's own shape. */
qt_status qt_read_weight(qt_lowering *work, qt_node *reader, size_t index, const qt_weight *weight);
/* The same from Cast and Mul, which a runtime folds where it would not fold a DequantizeLinear. */
qt_status qt_unpack_weight(qt_lowering *work, qt_node *reader, size_t index,
                           const qt_weight *weight);
/* False if they are all 0 as stored. */
bool qt_has_zero_points(const qt_weight *weight);

/* gemm.c */

/* Moves a Gemm's C into an Add after it. Returns the last node. */
qt_node *qt_detach_gemm_bias(qt_node *gemm);
/* Also spells out transA and alpha, which leaves the work of a MatMul. */
void qt_reduce_gemm_to_product(qt_node *gemm);

/* nbits.c */

qt_status qt_lower_nbits(qt_lowering *work, const qt_layer *layer, qt_node *node);
/* A table as MatMulNBits stores it, so that the two can share it, with its codes as a matrix. It
 * has no zero points if they are all the middle code. */
qt_status qt_packed_table(qt_lowering *work, const qt_layer *layer, qt_coded *table);
/* GatherBlockQuantized on a table of ONNX's 4-bit types, or on a packed one. */
qt_status qt_lower_block_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node);
qt_status qt_lower_packed_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node);

/* One for each mode. */
qt_status qt_lower_static(qt_lowering *work, const qt_node *planned);
qt_status qt_lower_dynamic(qt_lowering *work, const qt_layer *layer);
qt_status qt_lower_weight_only(qt_lowering *work, const qt_layer *layer);

/* Keeps the target from putting layers on integer kernels that the plan has not. */
void qt_block_runtime_fusions(qt_lowering *work);
/* For a device that leaves subgraphs to ONNX Runtime's CPU. */
void qt_block_fusions_in_subgraphs(qt_lowering *work);

/* Bypasses each Relu or Clip that the Q after it makes pointless. */
void qt_drop_idle_clamps(qt_lowering *work);

/* Has the graph compute in float16 where it can. Its inputs and outputs keep their types. */
qt_status qt_narrow_floats(qt_lowering *work);

void qt_shorten_names(qt_lowering *work);

/* Fuses DQ, operator and Q into the QLinear operators. */
void qt_fuse_qoperators(qt_lowering *work);

/* Puts MultiHeadAttention where that is faster than what the exporter spelled out. */
void qt_fuse_attention(const qt_lowering *work);

#endif
