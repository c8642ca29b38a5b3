/* Whether the target will run a layer on integers. */
#include "core/plan/stages.h"

#include "core/graph/attribute.h"
#include "core/plan/regions.h"

#include <math.h>

bool qt_lists_node(const qt_strings *op_types, const qt_node *node) {
    for (size_t index = 0; index < op_types->count; index++) {
        if (qt_node_is(node, op_types->items[index])) {
            return true;
        }
    }
    return false;
}

bool qt_may_be_weight_only(const qt_target *target, const qt_node *node) {
    return !target->weight_only_layers.count || qt_lists_node(&target->weight_only_layers, node);
}

const char *qt_kernel_obstacle(const qt_plan *plan, const qt_layer *layer) {
    const qt_target *target = &plan->qconfig->target;
    if (layer->mode == QT_MODE_FLOAT) {
        return "it stays in float";
    }
    if (layer->mode == QT_MODE_WEIGHT_ONLY) {
        return "only its weights are quantized, so it computes in float";
    }
    if (layer->mode == QT_MODE_DYNAMIC) {
        return target->dynamic_in_float ? "the target runs MatMulInteger in float" : NULL;
    }
    if (!qt_lists_node(&target->kernel_layers, layer->node)) {
        return qt_format(plan->arena, "the target runs %s in float", layer->node->op_type);
    }
    if (qt_attribute_int(layer->node, "group", 1) > 1 &&
        (qt_lists_node(&target->ungrouped_layers, layer->node) ||
         qt_is_float(layer->weight->grid.dtype))) {
        return qt_format(plan->arena, "the target has no %s kernel for a %s with groups",
                         qt_dtype_name(layer->weight->grid.dtype), layer->node->op_type);
    }
    if (layer->weight->stored_unsigned && !qt_type_in(target->kernel_weight_types, QT_UINT8)) {
        return "the target has no integer kernel for full-range weights; use 'reduce_range: auto'";
    }
    if (!qt_type_in(target->kernel_weight_types, layer->weight->grid.dtype)) {
        return qt_format(plan->arena, "the target has no integer kernel for %s weights",
                         qt_dtype_name(layer->weight->grid.dtype));
    }
    if (layer->weight->encoding.block) {
        return "integer kernels take no groups of scales";
    }
    qt_dtype dtype = layer->input ? layer->input->spec.dtype : layer->scheme->activation.dtype;
    if (!qt_type_in(target->kernel_activation_types, dtype)) {
        return qt_format(plan->arena, "the target has no integer kernel for %s activations",
                         qt_dtype_name(dtype));
    }
    return NULL;
}

/* ONNX Runtime on x86 turns a signed Q and DQ into unsigned ones only if the DQ has one reader. */
static bool stays_signed(const qt_plan *plan, const qt_activation_quantizer *activation) {
    return activation && activation->spec.dtype == QT_INT8 && plan->qconfig->target.qoperator &&
           plan->qconfig->format == QT_FORMAT_QDQ && activation->value->uses.count > 1;
}

/* ONNX Runtime takes such a Clip and the Q after it for the layer's own, and then fuses nothing. */
static bool meets_clip_that_stays(const qt_plan *plan, const qt_layer *layer) {
    const qt_node *clip = qt_value_only_reader(layer->result);
    if (layer->output || !plan->qconfig->target.qoperator || !qt_node_is(clip, "Clip") ||
        plan->qconfig->format != QT_FORMAT_QDQ) {
        return false;
    }
    qt_range bounds = qt_clamp_bounds(clip);
    const qt_node *next = qt_value_only_reader(qt_node_output(clip, 0));
    if (!next || !plan->steps[next->id].is_integer) {
        return false;
    }
    bool has_spare_codes = plan->schemes[next->id].activation.reduce_range == QT_REDUCE_ALWAYS;
    return bounds.min > 0 || bounds.max < 0 || (has_spare_codes && isfinite(bounds.max));
}

static const char *static_obstacle(const qt_plan *plan, const qt_layer *layer) {
    if (layer->output && layer->output->spec.dtype != layer->input->spec.dtype) {
        return qt_format(plan->arena, "its input is %s, but its reader wants %s",
                         qt_dtype_name(layer->input->spec.dtype),
                         qt_dtype_name(layer->output->spec.dtype));
    }
    if (stays_signed(plan, layer->input) || stays_signed(plan, layer->output)) {
        return "an int8 value beside it has several readers; use uint8 activations";
    }
    if (layer->weight_index == 0 && layer->weight->grid.dtype == QT_INT8 &&
        !layer->weight->stored_unsigned && plan->qconfig->target.qoperator) {
        return "a weight on the left needs uint8 activations";
    }
    if (!layer->output && qt_lists_node(&plan->qconfig->target.needs_output, layer->node)) {
        return "its kernel needs a quantized output";
    }
    if (meets_clip_that_stays(plan, layer)) {
        return "the runtime does not fuse it before a Clip that the codes do not enforce";
    }
    return NULL;
}

void qt_plan_kernels(qt_plan *plan) {
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        const char *obstacle = qt_kernel_obstacle(plan, layer);
        if (!obstacle && layer->mode == QT_MODE_STATIC) {
            obstacle = static_obstacle(plan, layer);
        }
        if (layer->mode == QT_MODE_WEIGHT_ONLY) {
            layer->unpacking = qt_choose_unpacking(plan, layer);
            obstacle = layer->unpacking == QT_UNPACK_NEVER ? NULL : obstacle;
        }
        layer->has_integer_kernel = !obstacle;
        layer->kernel_reason = obstacle ? obstacle : "";
    }
}
