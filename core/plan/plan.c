#include "core/base/checked.h"
#include "core/passes/passes.h"
#include "core/passes/rewrite.h"
#include "core/plan/stages.h"

#include <math.h>

enum {
    FLOAT8_OPSET = 19,
    HALF_SCALES_OPSET = 19,
};

qt_grid qt_grid_of(const qt_spec *spec) {
    const qt_dtype_traits *traits = qt_traits(spec->dtype);
    qt_grid grid = {spec->dtype, traits->lowest, traits->highest, spec->symmetric};
    if (qt_is_float(spec->dtype)) {
        grid.symmetric = true;
        return grid;
    }
    if (spec->reduce_range == QT_REDUCE_ALWAYS) {
        grid.lowest = floor(grid.lowest / 2);
        grid.highest = floor(grid.highest / 2);
    }
    grid.lowest += spec->symmetric && spec->narrow_range;
    return grid;
}

bool qt_spec_equal(const qt_spec *a, const qt_spec *b) {
    return qt_spec_same_codes(a, b) && a->observer == b->observer &&
           a->granularity == b->granularity && a->group_size == b->group_size &&
           a->percentile == b->percentile && a->averaging_constant == b->averaging_constant &&
           a->clip_peaks == b->clip_peaks && a->min == b->min && a->max == b->max;
}

bool qt_spec_same_codes(const qt_spec *a, const qt_spec *b) {
    qt_grid left = qt_grid_of(a);
    qt_grid right = qt_grid_of(b);
    return left.dtype == right.dtype && left.lowest == right.lowest &&
           left.highest == right.highest && left.symmetric == right.symmetric;
}

void qt_layer_explain(qt_plan *plan, qt_layer *layer, const char *reason) {
    layer->reason =
        *layer->reason ? qt_format(plan->arena, "%s; %s", layer->reason, reason) : reason;
}

static int opset_for(qt_dtype dtype) {
    if (qt_traits(dtype)->bits != 8) {
        return QT_BLOCKS_OPSET;
    }
    return qt_is_float(dtype) ? FLOAT8_OPSET : QT_PER_AXIS_OPSET;
}

int qt_layer_opset(const qt_layer *layer) {
    const qt_weight *weight = layer->weight;
    int opset = layer->input ? opset_for(layer->input->spec.dtype) : QT_PER_AXIS_OPSET;
    /* Packed codes are bytes to ONNX, and a Cast takes 16 bits in any opset. */
    if (!weight || qt_layer_is_packed(layer) ||
        (layer->unpacking == QT_UNPACK_AT_LOAD && qt_traits(weight->grid.dtype)->bits == 16)) {
        return opset;
    }
    if (weight->spec.granularity == QT_PER_GROUP) {
        return QT_BLOCKS_OPSET;
    }
    opset = QT_MAX(opset, opset_for(weight->grid.dtype));
    return QT_MAX(opset, weight->is_transposed ? QT_ALLOWZERO_OPSET : 0);
}

static bool keeps_half_model(const qt_plan *plan) {
    bool is_half = plan->qconfig->target.half_scales && plan->weights.count;
    for (size_t index = 0; index < plan->weights.count; index++) {
        is_half &= plan->weights.items[index]->value->constant.dtype == QT_FLOAT16;
    }
    for (size_t index = 0; index < plan->activations.count; index++) { /* float16 has 11 bits */
        is_half &= qt_traits(plan->activations.items[index]->spec.dtype)->bits < 16;
    }
    return is_half;
}

static int lowest_opset(const qt_plan *plan) {
    int opset = plan->has_half_scales ? HALF_SCALES_OPSET : QT_PER_AXIS_OPSET;
    for (size_t index = 0; index < plan->activations.count; index++) {
        opset = QT_MAX(opset, opset_for(plan->activations.items[index]->spec.dtype));
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        opset = QT_MAX(opset, qt_layer_opset(&plan->layers.items[index]));
    }
    return opset;
}

void qt_weight_release(qt_weight *weight) {
    qt_tensor_release(&weight->codes);
    qt_tensor_release(&weight->encoding.scales);
    qt_tensor_release(&weight->encoding.zero_points);
}

void qt_plan_release_numbers(qt_plan *plan) {
    for (size_t index = 0; index < plan->weights.count; index++) {
        qt_weight_release(plan->weights.items[index]);
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        qt_tensor_release(&layer->new_bias);
        if (layer->integer_bias) {
            qt_weight_release(layer->integer_bias);
        }
    }
}

static void release_plan(void *plan) {
    qt_plan_release_numbers(plan);
}

void qt_plan_share_scales(qt_plan *plan) {
    for (size_t index = 0; index < plan->activations.count; index++) {
        qt_activation_quantizer *activation = plan->activations.items[index];
        activation->range = activation->scale_owner->range;
        activation->scale = activation->scale_owner->scale;
        activation->zero_point = activation->scale_owner->zero_point;
    }
}

static void start_afresh(qt_plan *plan) {
    qt_plan_release_numbers(plan);
    plan->layers = qt_find_layers(plan->arena, plan->model);
    plan->steps = QT_NEW_ARRAY(plan->arena, qt_step, plan->model->node_count);
    plan->activations.count = 0;
    plan->coded_inputs.count = 0;
    plan->coded_outputs.count = 0;
    plan->weights.count = 0;
    for (size_t index = 0; index < plan->nodes.count; index++) {
        const qt_node *node = plan->nodes.items[index];
        plan->steps[node->id] = (qt_step){
            .inputs = QT_NEW_ARRAY(plan->arena, qt_activation_quantizer *, node->inputs.count),
            .outputs = QT_NEW_ARRAY(plan->arena, qt_activation_quantizer *, node->outputs.count),
        };
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        layer->scheme = &plan->schemes[layer->node->id];
        plan->steps[layer->node->id].layer = layer;
    }
}

qt_status qt_plan_revise(qt_plan *plan, qt_error *error) {
    start_afresh(plan);
    qt_mark_shape_arithmetic(plan);
    qt_plan_modes(plan);
    qt_find_ties(plan);
    QT_TRY(qt_plan_weights(plan, error));
    QT_TRY(qt_plan_activations(plan, error));
    QT_TRY(qt_plan_io(plan, error));
    qt_plan_kernels(plan);
    plan->has_half_scales = plan->qconfig->float_type || keeps_half_model(plan);
    plan->opset = lowest_opset(plan);
    return QT_OK;
}

/* A file may claim to be prepared after another tool has changed it. */
static qt_status check_prepared(const qt_model *model, qt_error *error) {
    if (model->functions.count || qt_model_opset(model, "") < QT_PER_AXIS_OPSET) {
        return QT_FAIL(
            error, QT_BAD_INPUT,
            "has functions or an opset below %d, unlike a prepared model; prepare it again",
            QT_PER_AXIS_OPSET);
    }
    return qt_check_nodes(model->graph, error);
}

static qt_status in_model(const qt_model *model, qt_status status, qt_error *error) {
    if (status == QT_BAD_INPUT || status == QT_UNSUPPORTED) {
        qt_error_prefix(error, "%s", model->path);
    }
    return status;
}

qt_status qt_plan_create(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                         qt_plan **plan, qt_error *error) {
    QT_TRY(in_model(model, check_prepared(model, error), error));
    qt_plan *created = *plan = QT_NEW(arena, qt_plan);
    *created = (qt_plan){
        .arena = arena,
        .model = model,
        .qconfig = qconfig,
        .nodes = qt_graph_all_nodes(arena, model->graph),
        .is_shape_arithmetic = QT_NEW_ARRAY(arena, bool, model->values.count),
        .has_no_range = QT_NEW_ARRAY(arena, bool, model->values.count),
        .holds_masks = QT_NEW_ARRAY(arena, bool, model->values.count),
        .is_made_in_float = QT_NEW_ARRAY(arena, bool, model->values.count),
    };
    qt_arena_defer(arena, release_plan, created);
    QT_TRY(qt_resolve_schemes(arena, model, qconfig, &created->schemes, error));
    QT_TRY(in_model(model, qt_plan_caches(created, error), error));
    return in_model(model, qt_plan_revise(created, error), error);
}

bool qt_activation_needs_data(const qt_activation_quantizer *activation) {
    const qt_activation_quantizer *scale_owner = activation->scale_owner;
    return !qt_value_constant(activation->value) && !scale_owner->is_from_qat &&
           scale_owner->spec.observer != QT_OBSERVER_FIXED;
}

bool qt_plan_needs_data(const qt_plan *plan) {
    for (size_t index = 0; index < plan->activations.count; index++) {
        if (qt_activation_needs_data(plan->activations.items[index])) {
            return true;
        }
    }
    return plan->caches.count > 0;
}

bool qt_layer_may_be_skipped(const qt_layer *layer) {
    return layer->input && layer->node->graph->owner && qt_activation_needs_data(layer->input);
}
