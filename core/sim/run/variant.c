#include "core/sim/run/variant.h"

#include "core/base/checked.h"
#include "core/calib/stats/ranges.h"
#include "core/sim/fake_quant.h"
#include "core/tensor/cast.h"

static void clip(qt_range limits, qt_tensor *floats) {
    float *values = floats->data;
    for (int64_t index = 0, count = qt_tensor_count(floats); index < count; index++) {
        values[index] = QT_CLAMP(values[index], limits.min, limits.max);
    }
}

static void add_bias(const qt_layer *layer, qt_tensor *floats) {
    int axis = qt_layer_is(layer, QT_CONVOLUTION) ? 1 : floats->shape.rank - 1;
    qt_channel_layout layout = qt_channel_layout_of(&floats->shape, axis);
    const float *bias = layer->new_bias.data;
    float *values = floats->data;
    for (int64_t index = 0, count = qt_tensor_count(floats); index < count; index++) {
        values[index] += bias[index / layout.inner % layout.channels];
    }
}

qt_status qt_perturb(const qt_perturbation *perturbation, const qt_tensor *tensor,
                     qt_tensor *result, qt_error *error) {
    if (perturbation->substitute || !qt_is_float(tensor->dtype)) {
        *result = qt_tensor_share(perturbation->substitute ? perturbation->substitute : tensor);
        return QT_OK;
    }
    if (perturbation->quantizer) {
        return qt_fake_quantize_activation(perturbation->quantizer, tensor, result, error);
    }
    if (!perturbation->limits && !perturbation->adds_bias) {
        return qt_fake_quantize_dynamically(tensor, result, error);
    }
    QT_SCRATCH(scratch);
    qt_tensor *floats = qt_arena_tensors(&scratch, 1);
    QT_TRY(qt_tensor_create(floats, QT_FLOAT32, tensor->shape, error));
    qt_load_floats(tensor, 0, qt_tensor_count(tensor), floats->data);
    if (perturbation->limits) {
        clip(*perturbation->limits, floats);
    } else {
        add_bias(perturbation->adds_bias, floats);
    }
    return qt_tensor_cast(floats, tensor->dtype, result, error);
}

qt_variant qt_variant_create(qt_arena *arena, const qt_model *model) {
    return (qt_variant){arena, QT_NEW_ARRAY(arena, const qt_perturbation *, model->values.count),
                        QT_NEW_ARRAY(arena, const qt_perturbation **, model->node_count)};
}

void qt_variant_add(qt_variant *variant, const qt_sites *sites, qt_perturbation perturbation) {
    const qt_perturbation *kept =
        qt_arena_copy(variant->arena, &perturbation, 1, sizeof perturbation);
    for (size_t nth = 0; nth < sites->count; nth++) {
        const qt_site *site = &sites->items[nth];
        if (!site->reader) {
            variant->at_value[site->value->id] = kept;
            continue;
        }
        const qt_perturbation ***inputs = &variant->at_read[site->reader->id];
        if (!*inputs) {
            *inputs =
                QT_NEW_ARRAY(variant->arena, const qt_perturbation *, site->reader->inputs.count);
        }
        (*inputs)[site->input] = kept;
    }
}

static void add_site(qt_variant *variant, qt_site site, qt_perturbation perturbation) {
    qt_variant_add(variant, &(qt_sites){&site, 1}, perturbation);
}

static qt_status add_planned_constants(qt_variant *variant, const qt_plan *plan,
                                       const qt_node *node, qt_error *error) {
    qt_tensor *constants = qt_arena_tensors(variant->arena, node->inputs.count + 1);
    QT_TRY(qt_planned_constants(plan, node, constants, error));
    for (size_t input = 0; input < node->inputs.count; input++) {
        if (constants[input].dtype && node->inputs.items[input]) {
            qt_tensor_hold(&constants[input]);
            add_site(variant, (qt_site){node->inputs.items[input], node, input},
                     (qt_perturbation){.substitute = &constants[input]});
        }
    }
    const qt_layer *layer = plan->steps[node->id].layer;
    if (layer && layer->new_bias.data && !layer->bias) {
        add_site(variant, (qt_site){layer->result}, (qt_perturbation){.adds_bias = layer});
    }
    return QT_OK;
}

/* Every read is quantized for itself, which comes to the same. */
static qt_status add_node(qt_variant *variant, const qt_plan *plan, const qt_node *node,
                          qt_error *error) {
    const qt_step *step = &plan->steps[node->id];
    for (size_t input = 0; input < node->inputs.count; input++) {
        bool is_dynamic =
            step->layer && step->layer->mode == QT_MODE_DYNAMIC && input == step->layer->data_index;
        if (step->inputs[input] || is_dynamic) {
            add_site(variant, (qt_site){node->inputs.items[input], node, input},
                     (qt_perturbation){.quantizer = step->inputs[input]});
        }
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (step->outputs[index]) {
            add_site(variant, (qt_site){step->outputs[index]->value},
                     (qt_perturbation){.quantizer = step->outputs[index]});
        }
    }
    return add_planned_constants(variant, plan, node, error);
}

qt_status qt_variant_add_subgraphs(qt_variant *variant, const qt_plan *plan, const qt_node *owner,
                                   qt_error *error) {
    for (size_t index = 0; index < owner->attributes.count; index++) {
        const qt_graph *subgraph = owner->attributes.items[index].graph;
        qt_nodes nodes = subgraph ? qt_graph_all_nodes(variant->arena, subgraph) : (qt_nodes){0};
        for (size_t position = 0; position < nodes.count; position++) {
            QT_TRY(add_node(variant, plan, nodes.items[position], error));
        }
    }
    return QT_OK;
}

static qt_interest hook_interest(const qt_tap *hook, const qt_value *value) {
    if (!hook || !hook->see) {
        return QT_SEES_NOTHING;
    }
    return hook->interest ? hook->interest(hook->context, value) : QT_SEES_WHOLE;
}

static qt_interest interest(void *context, const qt_value *value) {
    const qt_hooked_variant *self = context;
    return self->variant->at_value[value->id] || hook_interest(self->hook, value) != QT_SEES_NOTHING
               ? QT_SEES_WHOLE
               : QT_SEES_NOTHING;
}

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    const qt_hooked_variant *self = context;
    const qt_perturbation *perturbation = self->variant->at_value[value->id];
    if (perturbation) {
        qt_tensor result = {0};
        QT_TRY(qt_perturb(perturbation, tensor, &result, error));
        qt_tensor_replace(tensor, result);
    }
    return hook_interest(self->hook, value) == QT_SEES_NOTHING
               ? QT_OK
               : self->hook->see(self->hook->context, value, tensor, error);
}

static bool is_intercepted(void *context, const qt_node *node) {
    return ((const qt_hooked_variant *)context)->variant->at_read[node->id];
}

static qt_status intercept(void *context, const qt_node *node, size_t input,
                           const qt_tensor *tensor, qt_tensor *substitute, qt_error *error) {
    const qt_hooked_variant *self = context;
    const qt_perturbation *perturbation = self->variant->at_read[node->id][input];
    return perturbation ? qt_perturb(perturbation, tensor, substitute, error) : QT_OK;
}

qt_tap qt_variant_tap(const qt_hooked_variant *hooked) {
    if (!hooked->variant) {
        return hooked->hook ? *hooked->hook : (qt_tap){0};
    }
    return (qt_tap){.see = see,
                    .context = (void *)hooked,
                    .interest = interest,
                    .is_intercepted = is_intercepted,
                    .intercept = intercept};
}
