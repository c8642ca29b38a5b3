/* Reverse-mode differentiation: a block's nodes as a tape that runs in float32, with or without the
 * plan's fake quantization, and then backwards. The tape holds its own copy of the numbers that can
 * be learned. */
#ifndef QT_ALGORITHMS_FINETUNE_TAPE_H
#define QT_ALGORITHMS_FINETUNE_TAPE_H

#include "core/algorithms/finetune/latent_weight.h"
#include "core/gradient/descent.h"
#include "core/gradient/gradient.h"
#include "core/sim/layerwise/run_node.h"

#define QT_NO_SLOT SIZE_MAX

/* A tensor on the tape. */
typedef struct {
    const qt_value *value;    /* the computed value that it holds, or NULL */
    qt_tensor *constants;     /* if it is stored: the float tensor, then the quantized one */
    qt_latent_weight *latent; /* in place of the quantized one, for a weight that is learned */
    qt_layer *bias_of;        /* the block's layer whose bias it is, or NULL */
    size_t result;            /* the slot that its last reader fills */
    bool has_gradient;        /* it depends on something that is learned */
} qt_slot;

/* An activation's range, which all that share its scale use. */
typedef struct {
    qt_activation_quantizer *scale_owner;
    qt_activation_quantizer learned;
    size_t reads;            /* how many of the nodes' inputs it quantizes */
    qt_level_gradients sums; /* of backward passes, until they are cleared */
} qt_tape_range;

/* A node, or else the fake quantization of one slot. Its outputs take consecutive slots. */
typedef struct {
    const qt_node *node;
    const qt_op *op;
    const qt_gradient *gradient;
    qt_tape_range *range; /* NULL for dynamic quantization */
    qt_positions inputs;  /* QT_NO_SLOT for one that is left out */
    size_t output;
    size_t output_count;
} qt_tape_step;

typedef struct {
    const qt_plan *plan;
    QT_VEC(qt_slot) slots;
    QT_VEC(qt_tape_step) steps;
    QT_VEC(qt_tape_range *) ranges;
    qt_positions inputs;  /* slots of values from outside */
    qt_positions outputs; /* slots with a gradient that the rest of the model reads */
} qt_tape;

/* From the numbers that the plan now holds. The arena owns the tape. */
qt_status qt_tape_record(qt_arena *arena, const qt_plan *plan, const qt_node_runner *runner,
                         qt_nodes nodes, bool learns_codes, qt_tape *tape, qt_error *error);

/* How many of a step's first inputs its gradient reaches. */
static inline size_t qt_served_inputs(const qt_tape_step *step) {
    size_t served = step->gradient ? (size_t)step->gradient->inputs : !step->node;
    return QT_MIN(served, step->inputs.count);
}

typedef struct {
    bool is_quantized;
    /* By slot: which values to keep beside the outputs. NULL keeps all, as going backwards needs.
     */
    const bool *keeps;
    qt_tensor *values;    /* by slot */
    qt_tensor *gradients; /* by slot; none until one is needed */
} qt_tape_run;

/* Fills in a run that has its first two fields. `inputs` are in the order of the tape's. The arena
 * owns the tensors. Several runs may go at once. */
qt_status qt_tape_forward(qt_arena *arena, const qt_tape *tape, const qt_tensor *inputs,
                          qt_tape_run *run, qt_error *error);

/* Zeros at first. NULL if the slot needs none. */
float *qt_tape_gradient(const qt_tape *tape, const qt_tape_run *run, size_t place);

/* Sees a slot's value and gradient once no step needs them any more. */
typedef void qt_gradient_visit(void *context, size_t slot, const qt_tensor *value,
                               const float *gradient);

/* For a quantized run whose outputs' gradients have been filled in. It uses the run up. */
qt_status qt_tape_backward(const qt_tape *tape, const qt_tape_run *run, qt_gradient_visit *visit,
                           void *context, qt_error *error);

/* Shares a tensor, or makes a float32 copy of one of another width. */
qt_status qt_as_float32(const qt_tensor *tensor, qt_tensor *result, qt_error *error);

#endif
