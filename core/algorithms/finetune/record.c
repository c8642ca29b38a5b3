/* Writes a block's nodes onto a tape, with the fake quantization that the plan puts between them.
 */
#include "core/algorithms/finetune/tape.h"
#include "core/graph/constant.h"
#include "core/ops/registry.h"
#include "core/ops/traits.h"
#include "core/sim/fake_quant.h"

typedef struct {
    qt_arena *arena;
    const qt_plan *plan;
    const qt_node_runner *runner;
    bool learns_codes;
    qt_tape *tape;
    size_t *slots;   /* by value id: one more than its slot, or 0 */
    bool *is_inside; /* by node id */
    qt_error *error;
} recorder;

static size_t add_slot(recorder *work, qt_slot slot) {
    QT_PUSH(work->arena, work->tape->slots, slot);
    if (slot.value) {
        work->slots[slot.value->id] = work->tape->slots.count;
    }
    return work->tape->slots.count - 1;
}

static size_t slot_of(recorder *work, const qt_value *value) {
    if (!work->slots[value->id]) {
        size_t slot = add_slot(work, (qt_slot){value});
        QT_PUSH(work->arena, work->tape->inputs, slot);
    }
    return work->slots[value->id] - 1;
}

static qt_tape_range *range_of(recorder *work, qt_activation_quantizer *scale_owner) {
    for (size_t index = work->tape->ranges.count; index--;) {
        if (work->tape->ranges.items[index]->scale_owner == scale_owner) {
            return work->tape->ranges.items[index];
        }
    }
    qt_tape_range *range = QT_NEW(work->arena, qt_tape_range);
    *range = (qt_tape_range){scale_owner, *scale_owner};
    QT_PUSH(work->arena, work->tape->ranges, range);
    return range;
}

static size_t add_step(recorder *work, qt_tape_step step) {
    qt_tape *tape = work->tape;
    step.output = tape->slots.count;
    bool depends = step.range;
    for (size_t input = 0; input < step.inputs.count; input++) {
        if (step.inputs.items[input] != QT_NO_SLOT) {
            qt_slot *slot = &tape->slots.items[step.inputs.items[input]];
            slot->result = step.output;
            depends |= slot->has_gradient && input < qt_served_inputs(&step);
        }
    }
    for (size_t index = 0; index < step.output_count; index++) {
        add_slot(work, (qt_slot){step.node ? step.node->outputs.items[index] : NULL,
                                 .has_gradient = depends});
    }
    QT_PUSH(work->arena, tape->steps, step);
    return step.output;
}

/* Readers that quantize a slot alike share the result. */
static size_t record_fake_quantize(recorder *work, size_t slot,
                                   const qt_activation_quantizer *activation) {
    qt_tape_step step = {.range = activation ? range_of(work, activation->scale_owner) : NULL,
                         .output_count = 1};
    if (step.range) {
        step.range->reads++;
    }
    for (size_t index = work->tape->steps.count;
         index-- && work->tape->steps.items[index].output > slot;) {
        const qt_tape_step *other = &work->tape->steps.items[index];
        if (!other->node && other->inputs.items[0] == slot && other->range == step.range) {
            return other->output;
        }
    }
    QT_PUSH(work->arena, step.inputs, slot);
    return add_step(work, step);
}

/* The layer for which this input is, or could be, a bias of one number for each channel. */
static qt_layer *biased_layer(const qt_plan *plan, const qt_node *node, size_t input) {
    qt_layer *layer = plan->steps[node->id].layer;
    const qt_value *other = !layer && input < 2 ? qt_node_input(node, 1 - input) : NULL;
    if (other && other->producer) {
        layer = plan->steps[other->producer->id].layer;
    }
    bool fits =
        layer && layer->weight && node == (layer->bias_node ? layer->bias_node : layer->node);
    return fits && input == qt_layer_bias_index(layer) && qt_layer_takes_bias(layer) ? layer : NULL;
}

static qt_status record_quantized(recorder *work, const qt_node *node, size_t input,
                                  qt_slot *slot) {
    const qt_layer *layer = work->plan->steps[node->id].layer;
    qt_tensor *quantized = &slot->constants[1];
    if (slot->bias_of) {
        const qt_tensor *bias =
            slot->bias_of->new_bias.data ? &slot->bias_of->new_bias : slot->constants;
        *quantized = qt_tensor_from(QT_FLOAT32, bias->shape, bias->data);
        slot->has_gradient = true;
    } else if (!layer || !layer->weight || input != layer->weight_index) {
        *quantized = qt_tensor_share(slot->constants);
    } else if (qt_layer_is(layer, QT_EMBEDDING) || !qt_weight_can_learn(layer->weight)) {
        QT_TRY(qt_decoded_weight(layer->weight, quantized, work->error));
        qt_tensor_hold(quantized);
    } else {
        slot->has_gradient = true;
        return qt_latent_weight_create(work->arena, layer->weight, work->learns_codes,
                                       &slot->latent, work->error);
    }
    return QT_OK;
}

static qt_status record_constant(recorder *work, const qt_node *node, size_t input, size_t *slot) {
    const qt_value *stored = qt_node_input(node, input);
    qt_slot made = {.constants = qt_arena_tensors(work->arena, 2),
                    .bias_of = biased_layer(work->plan, node, input)};
    if (stored) {
        QT_SCRATCH(scratch);
        qt_tensor *elements = qt_arena_tensors(&scratch, 1);
        QT_TRY(qt_constant_elements(stored, elements, work->error));
        QT_TRY(qt_as_float32(elements, made.constants, work->error));
    } else if (made.bias_of) {
        QT_TRY(qt_tensor_zeros(made.constants, QT_FLOAT32,
                               QT_SHAPE(qt_layer_channels(made.bias_of)), work->error));
    } else {
        return QT_OK;
    }
    qt_tensor_hold(made.constants);
    QT_TRY(record_quantized(work, node, input, &made));
    *slot = add_slot(work, made);
    return QT_OK;
}

static size_t record_read(recorder *work, const qt_node *node, size_t input) {
    size_t slot = slot_of(work, node->inputs.items[input]);
    qt_quantizer_chain chain = qt_input_quantizers(work->runner, node, input);
    for (size_t index = 0; index < chain.count; index++) {
        slot = record_fake_quantize(work, slot, chain.items[index]);
    }
    return slot;
}

static qt_status record_node(recorder *work, const qt_node *node) {
    qt_tape_step step = {node, .gradient = qt_gradient_for(node),
                         .output_count = node->outputs.count};
    QT_TRY(qt_op_for_node(node, &step.op, work->error));
    size_t count = QT_MAX(node->inputs.count, biased_layer(work->plan, node, 2) ? 3 : 0);
    for (size_t input = 0; input < count; input++) {
        const qt_value *value = qt_node_input(node, input);
        size_t slot = QT_NO_SLOT;
        if (value && !qt_value_constant(value)) {
            slot = record_read(work, node, input);
        } else {
            QT_TRY(record_constant(work, node, input, &slot));
        }
        QT_PUSH(work->arena, step.inputs, slot);
    }
    add_step(work, step);
    work->is_inside[node->id] = true;
    return QT_OK;
}

static bool leaves(const recorder *work, const qt_value *value) {
    for (size_t index = 0; index < value->uses.count; index++) {
        const qt_node *reader = value->uses.items[index].node;
        if (!reader || !(work->is_inside[reader->id] || qt_node_does(reader, QT_READS_SHAPE))) {
            return true;
        }
    }
    return false;
}

qt_status qt_tape_record(qt_arena *arena, const qt_plan *plan, const qt_node_runner *runner,
                         qt_nodes nodes, bool learns_codes, qt_tape *tape, qt_error *error) {
    QT_SCRATCH(scratch);
    *tape = (qt_tape){plan};
    recorder work = {.arena = arena,
                     .plan = plan,
                     .runner = runner,
                     .learns_codes = learns_codes,
                     .tape = tape,
                     .slots = QT_NEW_ARRAY(&scratch, size_t, plan->model->values.count),
                     .is_inside = QT_NEW_ARRAY(&scratch, bool, plan->model->node_count),
                     .error = error};
    for (size_t index = 0; index < nodes.count; index++) {
        QT_TRY(record_node(&work, nodes.items[index]));
    }
    for (size_t index = 0; index < tape->slots.count; index++) {
        const qt_slot *slot = &tape->slots.items[index];
        if (slot->value && slot->has_gradient && leaves(&work, slot->value)) {
            QT_PUSH(arena, tape->outputs, index);
        }
    }
    return QT_OK;
}
