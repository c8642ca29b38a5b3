/* What an operator is, and what it gets when it runs.
 *
 * A family is a file with a table of qt_op rows. An operator follows the opset that the model
 * imports, checks every shape, attribute and index before it computes, and refuses by name what it
 * does not implement. The interpreter adds the node to every message. */
#ifndef QT_OPS_OP_H
#define QT_OPS_OP_H

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/kernels/epilogue.h"
#include "core/tensor/cast.h"

typedef struct qt_op qt_op;
typedef struct qt_call qt_call;

struct qt_call {
    const qt_op *op;
    const qt_node *node;
    int opset; /* of the operator's domain */
    /* Aligned. NULL where an optional input is left out; the first `min_inputs` never are. */
    const qt_tensor **inputs;
    size_t input_count;
    /* Empty on entry, and released by the caller even after a failure. There is room for at least
     * QT_MIN_OUTPUTS, so an operator may fill optional outputs that the node lacks. */
    qt_tensor *outputs;
    size_t output_count;
    const void *state; /* what `prepare` made, or NULL */
    unsigned spent;    /* a bit for each input that nothing else holds, or reads afterwards */
    qt_arena *scratch; /* freed after the call */
    qt_error *error;
    /* Runs a subgraph of the node. It borrows the inputs; the caller releases the outputs. */
    qt_status (*run_graph)(qt_call *call, const qt_graph *graph, const qt_tensor *inputs,
                           qt_tensor *outputs);
    /* See qt_call_epilogue; or NULL. */
    qt_status (*find_epilogue)(qt_call *call, bool has_rows, const qt_epilogue **epilogue);
    /* See support/nhwc.h. The first two are only ever set if the preparation `takes_nhwc`. */
    bool reads_nhwc;   /* in the first input */
    bool prefers_nhwc; /* in the first output */
    bool writes_nhwc;  /* for the operator to set, preferred or not */
    bool is_noiseless; /* a random operator gives the mean of its distribution */
    void *interpreter;
    int64_t *trips; /* made so far by the outermost node that is running, and by all inside it */
};

/* The result of work done once for a node, such as packing its weights. */
typedef struct {
    qt_arena *arena; /* lives as long as the program */
    const void *state;
    unsigned consumed; /* a bit for each input whose elements `run` no longer needs: it will get
                          that input's type and shape with NULL data */
    bool takes_nhwc;
} qt_preparation;

enum {
    QT_MIN_OUTPUTS = 4,
    QT_VARIADIC = 1 << 30,
};

/* Without a flag, an operator sees only booleans, integers and floats of 8 bits or more. */
enum {
    /* Float inputs arrive as float32, and float32 outputs are rounded to the type that the first
     * float input had. The first input must be a float. */
    QT_OP_FLOAT32 = 1 << 0,
    /* As QT_OP_FLOAT32, but only float16 and bfloat16 are widened, and any first input passes. */
    QT_OP_WIDENS_HALVES = 1 << 1,
    QT_OP_TAKES_PACKED = 1 << 2, /* types of under 8 bits */
    QT_OP_TAKES_SEQUENCES = 1 << 3,
    QT_OP_READS_SHAPE_ONLY = 1 << 4, /* of its first input */
};

struct qt_op {
    const char *name; /* NULL ends a table */
    qt_status (*run)(qt_call *call);
    int min_inputs;
    int max_inputs;
    unsigned flags;
    const char *domain; /* NULL for the default one */
    const void *detail; /* tells apart the rows that share a `run` */
    /* Sets the types and ranks of the outputs where they follow from the node; see infer.h.
     * Without it, the first output has the first input's type and an unknown rank. */
    void (*infer)(qt_node *node);
    /* Refuses attributes that `run` does not implement, so that `qtool prepare` can list them. */
    qt_status (*check)(const qt_node *node, qt_error *error);
    /* Called with the constant inputs alone; the others are NULL. It may decline by leaving the
     * preparation as it is, and `run` must also work without it. */
    qt_status (*prepare)(qt_call *call, qt_preparation *preparation);
    const char *refuses; /* the valid uses that are not implemented, for the manual; or NULL */
    /* The names of the attributes that it knows, with spaces between; any other is refused. One
     * that not every opset has is written as "axes<13" or "mode>=28". */
    const char *attributes;
};

/* The node contradicts the specification or its inputs. */
#define QT_INVALID(call, ...) QT_FAIL((call)->error, QT_BAD_INPUT, __VA_ARGS__)
/* The node is valid, but asks for something that is not implemented. */
#define QT_REFUSE(call, ...) QT_FAIL((call)->error, QT_UNSUPPORTED, __VA_ARGS__)

/* NULL if left out. */
static inline const qt_tensor *qt_call_input(const qt_call *call, size_t index) {
    return index < call->input_count ? call->inputs[index] : NULL;
}

static inline bool qt_call_wants(const qt_call *call, size_t output) {
    return qt_node_output(call->node, output) != NULL;
}

/* Creates an output whose elements are unset. */
static inline qt_status qt_call_output(qt_call *call, size_t index, qt_dtype dtype,
                                       qt_shape shape) {
    return qt_tensor_create(&call->outputs[index], dtype, shape, call->error);
}

/* Creates the first output of an operator that finds each float32 element from those in the same
 * place alone. It takes the memory of a spent input, which is still in the cache, if one fits. */
qt_status qt_call_output_in_place(qt_call *call, qt_shape shape);

/* For an operator that has created its first output, of float32, and settled its layout: what it
 * must then apply to every element of it, or NULL. An addend repeats only if it `has_rows`: its
 * last axis is the columns of a qt_product. */
static inline qt_status qt_call_epilogue(qt_call *call, bool has_rows,
                                         const qt_epilogue **epilogue) {
    *epilogue = NULL;
    return call->find_epilogue ? call->find_epilogue(call, has_rows, epilogue) : QT_OK;
}

/* An empty tensor that is released after the call. */
static inline qt_tensor *qt_call_temporary(qt_call *call) {
    return qt_arena_tensors(call->scratch, 1);
}

/* Refuses work out of all proportion to the `elements` of the inputs, which a window or a count of
 * samples can ask for in a few bytes. Work is counted as in kernels/work.h. */
qt_status qt_call_check_work(qt_call *call, double work, double elements);

/* Checks an axis that may count from the end, and makes it count from the start. */
qt_status qt_call_axis(qt_call *call, int64_t axis, int rank, int *resolved);

/* The elements of an integer input, in scratch memory; none if it is left out. */
qt_status qt_call_ints(qt_call *call, size_t index, qt_ints *ints);

/* The same for what was an attribute before opset `moved_in` and has been an input since. */
qt_status qt_call_ints_moved(qt_call *call, const char *attribute, int moved_in, size_t index,
                             qt_ints *ints);

/* The value of an input of one element; `*number` is left alone if the input is left out. */
qt_status qt_call_double(qt_call *call, size_t index, double *number);
qt_status qt_call_integer(qt_call *call, size_t index, int64_t *number);

/* Checks the rank and the dimensions. */
qt_status qt_call_shape_from(qt_call *call, qt_ints dims, qt_shape *shape);

#endif
