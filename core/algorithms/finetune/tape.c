/* Runs a tape. A learned weight is decoded for each use and then dropped, so that a whole model's
 * are never held at once. */
#include "core/algorithms/finetune/tape.h"

#include "core/ops/invoke.h"
#include "core/sim/fake_quant.h"

#include <math.h>

qt_status qt_as_float32(const qt_tensor *tensor, qt_tensor *result, qt_error *error) {
    if (qt_is_half(tensor->dtype) || tensor->dtype == QT_FLOAT64) {
        return qt_tensor_cast(tensor, QT_FLOAT32, result, error);
    }
    *result = qt_tensor_aligned(tensor);
    return QT_OK;
}

static qt_status start_call(qt_arena *scratch, const qt_tape *tape, const qt_tape_step *step,
                            const qt_tape_run *run, qt_call *call, qt_error *error) {
    *call = qt_call_create(step->op, step->node, scratch, error);
    call->is_noiseless = true; /* so that the float run and the quantized one agree */
    call->input_count = step->inputs.count;
    call->inputs = QT_NEW_ARRAY(scratch, const qt_tensor *, call->input_count);
    for (size_t index = 0; index < call->input_count; index++) {
        size_t place = step->inputs.items[index];
        const qt_slot *slot = place == QT_NO_SLOT ? NULL : &tape->slots.items[place];
        if (slot && slot->latent && run->is_quantized) {
            qt_tensor *values = qt_call_temporary(call);
            QT_TRY(qt_latent_weight_values(slot->latent, values, error));
            call->inputs[index] = values;
        } else if (slot) {
            call->inputs[index] =
                slot->constants ? &slot->constants[run->is_quantized] : &run->values[place];
        }
    }
    return QT_OK;
}

static qt_status run_node(const qt_tape *tape, const qt_tape_step *step, const qt_tape_run *run,
                          qt_error *error) {
    QT_SCRATCH(scratch);
    qt_call call;
    QT_TRY(start_call(&scratch, tape, step, run, &call, error));
    QT_TRY(qt_invoke(&call));
    for (size_t index = 0; index < step->output_count; index++) {
        if (qt_call_wants(&call, index)) {
            QT_TRY(qt_as_float32(&call.outputs[index], &run->values[step->output + index], error));
        }
    }
    return QT_OK;
}

static bool has_levels(const qt_tape_step *step) {
    return step->range && qt_is_integer(step->range->learned.spec.dtype);
}

static qt_uniform_levels levels_of(const qt_tape_step *step) {
    if (!has_levels(step)) {
        return (qt_uniform_levels){1, -INFINITY, INFINITY};
    }
    const qt_activation_quantizer *learned = &step->range->learned;
    const qt_dtype_traits *traits = qt_traits(learned->spec.dtype);
    return (qt_uniform_levels){learned->scale, (float)(traits->lowest - learned->zero_point),
                               (float)(traits->highest - learned->zero_point)};
}

static qt_status run_fake_quantize(const qt_tape_step *step, const qt_tape_run *run,
                                   qt_error *error) {
    const qt_tensor *x = &run->values[step->inputs.items[0]];
    qt_tensor *y = &run->values[step->output];
    if (!run->is_quantized) {
        *y = qt_tensor_share(x);
        return QT_OK;
    }
    if (!has_levels(step)) {
        return step->range ? qt_fake_quantize_activation(step->range->scale_owner, x, y, error)
                           : qt_fake_quantize_dynamically(x, y, error);
    }
    QT_TRY(qt_tensor_create(y, QT_FLOAT32, x->shape, error));
    qt_fake_quantize_levels(levels_of(step), x->data, y->data, qt_tensor_count(x));
    return QT_OK;
}

qt_status qt_tape_forward(qt_arena *arena, const qt_tape *tape, const qt_tensor *inputs,
                          qt_tape_run *run, qt_error *error) {
    run->values = qt_arena_tensors(arena, tape->slots.count);
    run->gradients = qt_arena_tensors(arena, tape->slots.count);
    for (size_t index = 0; index < tape->inputs.count; index++) {
        QT_TRY(qt_as_float32(&inputs[index], &run->values[tape->inputs.items[index]], error));
    }
    for (size_t index = 0; index < tape->steps.count; index++) {
        const qt_tape_step *step = &tape->steps.items[index];
        QT_TRY(step->node ? run_node(tape, step, run, error) : run_fake_quantize(step, run, error));
        for (size_t input = 0; run->keeps && input < step->inputs.count; input++) {
            size_t slot = step->inputs.items[input];
            if (slot != QT_NO_SLOT && !run->keeps[slot] &&
                tape->slots.items[slot].result == step->output) {
                qt_tensor_release(&run->values[slot]);
            }
        }
    }
    return QT_OK;
}

float *qt_tape_gradient(const qt_tape *tape, const qt_tape_run *run, size_t place) {
    const qt_slot *slot = place == QT_NO_SLOT ? NULL : &tape->slots.items[place];
    if (!slot || !slot->has_gradient) {
        return NULL;
    }
    const qt_tensor *value = slot->constants ? slot->constants : &run->values[place];
    qt_tensor *gradient = &run->gradients[place];
    if (!gradient->data && value->dtype == QT_FLOAT32 && qt_tensor_count(value)) {
        qt_error ignored; /* a tensor of this size exists */
        (void)qt_tensor_zeros(gradient, QT_FLOAT32, value->shape, &ignored);
    }
    return gradient->data;
}

typedef struct {
    const qt_tape *tape;
    const qt_tape_run *run;
    qt_gradient_visit *visit;
    void *context;
} backward_pass;

static void finish_slot(const backward_pass *pass, size_t slot, const qt_tensor *value) {
    qt_tensor *gradient = &pass->run->gradients[slot];
    if (gradient->data) {
        pass->visit(pass->context, slot, value, gradient->data);
    }
    qt_tensor_release(gradient);
    qt_tensor_release(&pass->run->values[slot]);
}

static qt_status back_node(const backward_pass *pass, const qt_tape_step *step, qt_error *error) {
    const qt_tape *tape = pass->tape;
    QT_SCRATCH(scratch);
    qt_call call;
    QT_TRY(start_call(&scratch, tape, step, pass->run, &call, error));
    call.outputs = &pass->run->values[step->output];
    const float **from = QT_NEW_ARRAY(&scratch, const float *, step->output_count);
    float **into = QT_NEW_ARRAY(&scratch, float *, call.input_count);
    for (size_t index = 0; index < step->output_count; index++) {
        from[index] = index ? pass->run->gradients[step->output + index].data
                            : qt_tape_gradient(tape, pass->run, step->output);
    }
    bool is_wanted = false;
    for (size_t index = 0; index < qt_served_inputs(step); index++) {
        into[index] = qt_tape_gradient(tape, pass->run, step->inputs.items[index]);
        is_wanted |= into[index] != NULL;
    }
    if (is_wanted && from[0] && qt_tensor_count(call.inputs[0])) {
        QT_TRY(step->gradient->run(&(qt_backward){&call, from, into, step->gradient->detail}));
    }
    for (size_t index = 0; index < call.input_count; index++) {
        if (into[index] && tape->slots.items[step->inputs.items[index]].constants) {
            finish_slot(pass, step->inputs.items[index], call.inputs[index]);
        }
    }
    return QT_OK;
}

static void back_fake_quantize(const backward_pass *pass, const qt_tape_step *step) {
    const qt_tape_run *run = pass->run;
    const qt_tensor *x = &run->values[step->inputs.items[0]];
    qt_fake_quantize_backward(
        levels_of(step), x->data, run->values[step->output].data, run->gradients[step->output].data,
        qt_tape_gradient(pass->tape, run, step->inputs.items[0]), qt_tensor_count(x),
        step->range ? &step->range->sums : &(qt_level_gradients){0});
}

qt_status qt_tape_backward(const qt_tape *tape, const qt_tape_run *run, qt_gradient_visit *visit,
                           void *context, qt_error *error) {
    backward_pass pass = {tape, run, visit, context};
    for (size_t index = tape->steps.count; index--;) {
        const qt_tape_step *step = &tape->steps.items[index];
        size_t end = step->output + step->output_count;
        bool is_reached = false;
        for (size_t slot = step->output; slot < end; slot++) {
            is_reached |= run->gradients[slot].data != NULL;
        }
        if (is_reached && step->node) {
            QT_TRY(back_node(&pass, step, error));
        } else if (is_reached) {
            back_fake_quantize(&pass, step);
        }
        for (size_t slot = step->output; slot < end; slot++) {
            finish_slot(&pass, slot, &run->values[slot]);
        }
    }
    return QT_OK;
}
