/* The quantizers of a model that takes or gives codes. */
#include "core/plan/stages.h"

#include <math.h>

/* One that a layer has anyway spares a second rounding. The QLinear operators store int8 codes as
 * uint8, so theirs will not do. */
static qt_activation_quantizer *quantizer_for(qt_plan *plan, qt_value *value, qt_dtype dtype) {
    bool is_moved = dtype == QT_INT8 && plan->qconfig->format == QT_FORMAT_QOPERATOR;
    qt_activation_quantizer *last = NULL;
    for (size_t index = 0; index < plan->activations.count; index++) {
        qt_activation_quantizer *other = plan->activations.items[index];
        if (other->value == value && other->spec.dtype == dtype && !is_moved &&
            !other->is_from_qat && other->spec.reduce_range != QT_REDUCE_ALWAYS) {
            return other;
        }
        last = other->value == value ? other : last;
    }
    qt_activation_quantizer *added = QT_NEW(plan->arena, qt_activation_quantizer);
    bool symmetric = plan->qconfig->target.symmetric_only;
    *added = (qt_activation_quantizer){.value = value,
                                       .spec = {.enabled = true,
                                                .dtype = dtype,
                                                .symmetric = symmetric,
                                                .narrow_range = symmetric},
                                       .rule = "io",
                                       .scale_owner = added,
                                       .clamp_range = {-INFINITY, INFINITY},
                                       .is_of_io = true};
    if (last) {
        last->other = added;
    }
    QT_PUSH(plan->arena, plan->activations, added);
    return added;
}

static const char *obstacle(const qt_plan *plan, const qt_value *value, bool is_output) {
    if (is_output && plan->model->interface) {
        return "the model ends in operators that qtool cannot run";
    }
    if (is_output ? !value->producer : qt_value_is_output(value)) {
        return "no node lies between it and the model's other end";
    }
    if (plan->has_no_range[value->id] || plan->holds_masks[value->id]) {
        return "the data gave it no finite range";
    }
    return NULL;
}

static qt_status plan_end(qt_plan *plan, const qt_values *values, bool is_output, qt_error *error) {
    qt_dtype dtype = is_output ? plan->qconfig->io.outputs : plan->qconfig->io.inputs;
    qt_activation_quantizers *coded = is_output ? &plan->coded_outputs : &plan->coded_inputs;
    bool *is_listed = QT_NEW_ARRAY(plan->arena, bool, plan->model->values.count);
    for (size_t index = 0; dtype && index < values->count; index++) {
        qt_value *value = values->items[index];
        if (!qt_is_quantizable(value->type.dtype) || !value->uses.count || is_listed[value->id]) {
            continue;
        }
        const char *cause = obstacle(plan, value, is_output);
        if (cause) {
            return QT_FAIL(error, QT_UNSUPPORTED, "'io' cannot make '%.200s' %s: %s", value->name,
                           qt_dtype_name(dtype), cause);
        }
        is_listed[value->id] = true;
        QT_PUSH(plan->arena, *coded, quantizer_for(plan, value, dtype));
    }
    return QT_OK;
}

qt_status qt_plan_io(qt_plan *plan, qt_error *error) {
    qt_values inputs = qt_graph_data_inputs(plan->arena, plan->model->graph);
    QT_TRY(plan_end(plan, &inputs, false, error));
    return plan_end(plan, &plan->model->graph->outputs, true, error);
}
