/* Gives each quantized value its quantizers, once regions.c has said which values those are.
 *
 * A rule speaks of a layer's input, so requested specs travel backwards, from the readers of a
 * value to its producer, which takes the one that ranks highest. A reader that requested other
 * codes gets a second quantizer. Scales are then shared forwards, through operators that only move
 * values: each quantizer ends up one step from a scale owner, and only scale owners are calibrated.
 */
#include "core/base/checked.h"
#include "core/plan/qat.h"
#include "core/plan/regions.h"
#include "core/plan/stages.h"
#include "core/tensor/cast.h"

#include <math.h>

typedef struct {
    const qt_scheme *scheme; /* NULL if nothing is requested */
    bool is_of_layer;
    size_t position; /* of the node that has it, to break ties */
} spec_request;

typedef struct {
    qt_plan *plan;
    qt_role *roles;
    spec_request *requests;             /* by value id */
    qt_activation_quantizer **by_value; /* the first of each value's */
    bool *is_made_quantized;            /* by value id */
    qt_error *error;
} placer;

/* The most bits win, since fewer can be had from them; then layers; then the stronger rule. */
static bool outranks(spec_request a, spec_request b) {
    if (!a.scheme || !b.scheme) {
        return a.scheme != NULL;
    }
    int extra_bits =
        qt_traits(a.scheme->activation.dtype)->bits - qt_traits(b.scheme->activation.dtype)->bits;
    if (extra_bits) {
        return extra_bits > 0;
    }
    if (a.is_of_layer != b.is_of_layer) {
        return a.is_of_layer;
    }
    if (a.scheme->strength != b.scheme->strength) {
        return a.scheme->strength > b.scheme->strength;
    }
    return a.position < b.position;
}

static spec_request own_request(const placer *work, size_t position) {
    const qt_node *node = work->plan->nodes.items[position];
    return (spec_request){&work->plan->schemes[node->id], work->plan->steps[node->id].layer,
                          position};
}

static spec_request request_for_result(const placer *work, size_t position,
                                       const qt_value *result) {
    spec_request own = own_request(work, position);
    spec_request later = work->requests[result->id];
    bool must_keep_type = own.is_of_layer && work->plan->qconfig->target.uniform_types;
    if (!later.scheme ||
        (must_keep_type && later.scheme->activation.dtype != own.scheme->activation.dtype)) {
        return own;
    }
    return later;
}

/* An operator between layers has one type for its inputs and its output. */
static spec_request request_for_inputs(const placer *work, size_t position) {
    const qt_role *role = &work->roles[work->plan->nodes.items[position]->id];
    spec_request own = own_request(work, position);
    if (own.is_of_layer || !role->writes) {
        return own;
    }
    spec_request later = request_for_result(work, position, role->result);
    if (role->keeps_scale) {
        return later;
    }
    later.is_of_layer = false;
    return qt_spec_same_codes(&own.scheme->activation, &later.scheme->activation) ? own : later;
}

static void gather_requests(placer *work) {
    for (size_t position = work->plan->nodes.count; position-- > 0;) {
        const qt_node *node = work->plan->nodes.items[position];
        for (size_t index = 0; index < node->inputs.count; index++) {
            if (qt_role_reads(&work->roles[node->id], index)) {
                spec_request *held = &work->requests[node->inputs.items[index]->id];
                spec_request made = request_for_inputs(work, position);
                *held = outranks(made, *held) ? made : *held;
            }
        }
    }
}

static qt_activation_quantizer *add_quantizer(placer *work, qt_value *value,
                                              const qt_scheme *scheme) {
    qt_activation_quantizer *activation = QT_NEW(work->plan->arena, qt_activation_quantizer);
    *activation = (qt_activation_quantizer){.value = value,
                                            .spec = scheme->activation,
                                            .rule = scheme->rule,
                                            .scale_owner = activation,
                                            .clamp_range = {-INFINITY, INFINITY}};
    qt_activation_quantizer **link = &work->by_value[value->id];
    while (*link) {
        link = &(*link)->other;
    }
    *link = activation;
    QT_PUSH(work->plan->arena, work->plan->activations, activation);
    return activation;
}

/* Kernels take one scale, so a value that QAT gave several is calibrated like any other. */
static qt_status take_qat(placer *work, const qt_node *quantizer,
                          qt_activation_quantizer *activation) {
    QT_SCRATCH(scratch);
    qt_encoding encoding;
    QT_TRY(qt_qat_encoding(&scratch, quantizer, &encoding, work->error));
    if (encoding.axis != QT_NO_AXIS) {
        return QT_OK;
    }
    double scale = qt_tensor_double(&encoding.scales, 0);
    double zero_point = qt_tensor_double(&encoding.zero_points, 0);
    activation->is_from_qat = true;
    activation->spec = (qt_spec){.enabled = true,
                                 .observer = QT_OBSERVER_FIXED,
                                 .dtype = encoding.dtype,
                                 .min = (encoding.lowest - zero_point) * scale,
                                 .max = (encoding.highest - zero_point) * scale};
    activation->range = (qt_range){(float)activation->spec.min, (float)activation->spec.max};
    activation->scale = (float)scale;
    activation->zero_point = (int32_t)qt_tensor_integer(&encoding.zero_points, 0);
    return QT_OK;
}

/* A value that is made quantized is not quantized again only for another observer's sake. */
static qt_status place_input(placer *work, qt_value *value, spec_request requested,
                             qt_activation_quantizer **placed) {
    const qt_spec *spec = &requested.scheme->activation;
    for (*placed = work->by_value[value->id]; *placed; *placed = (*placed)->other) {
        bool is_source = *placed == work->by_value[value->id] && work->is_made_quantized[value->id];
        if ((*placed)->is_from_qat || qt_spec_equal(spec, &(*placed)->spec) ||
            (is_source &&
             ((*placed)->scale_owner->is_from_qat || qt_spec_same_codes(spec, &(*placed)->spec)))) {
            return QT_OK;
        }
    }
    *placed = add_quantizer(work, value, requested.scheme);
    const qt_node *qat_quantizer = qt_qat_quantizer(value);
    return qat_quantizer ? take_qat(work, qat_quantizer, *placed) : QT_OK;
}

static void share_scale(qt_activation_quantizer *activation, qt_activation_quantizer *scale_owner) {
    activation->scale_owner = scale_owner;
    activation->spec = scale_owner->spec;
    activation->rule = scale_owner->rule;
    activation->clamp_range = (qt_range){-INFINITY, INFINITY};
}

/* Whether the codes stop where the clamp does, whatever range is chosen. */
static bool enforces(const qt_activation_quantizer *activation, qt_range clamp) {
    const qt_spec *spec = &activation->spec;
    qt_grid grid = qt_grid_of(spec);
    bool stops_at_zero = !grid.symmetric && grid.lowest == qt_traits(grid.dtype)->lowest;
    bool stops_at_top = isinf(clamp.max) || grid.highest == qt_traits(grid.dtype)->highest;
    bool is_inside =
        spec->observer != QT_OBSERVER_FIXED || (spec->min == 0 && spec->max <= clamp.max);
    return stops_at_zero && stops_at_top && is_inside;
}

static qt_status place_result(placer *work, size_t position, qt_value *result,
                              qt_activation_quantizer **placed) {
    *placed = add_quantizer(work, result, request_for_result(work, position, result).scheme);
    work->is_made_quantized[result->id] = true;
    const qt_node *qat_quantizer = qt_qat_quantizer_after(result);
    return qat_quantizer ? take_qat(work, qat_quantizer, *placed) : QT_OK;
}

static qt_status place_first_result(placer *work, size_t position) {
    const qt_node *node = work->plan->nodes.items[position];
    const qt_role *role = &work->roles[node->id];
    qt_step *step = &work->plan->steps[node->id];
    QT_TRY(place_result(work, position, role->result, &step->outputs[0]));
    qt_activation_quantizer *output = step->outputs[0];
    qt_value *unclamped = role->clamp ? qt_node_input(role->clamp, 0) : role->result;
    qt_range clamp_range = qt_clamp_range(unclamped);
    if (!role->clamp || enforces(output, clamp_range)) {
        output->clamp_range = clamp_range;
        step->folded = role->clamp;
        return QT_OK;
    }
    /* The clamp runs in float between two roundings. */
    work->is_made_quantized[role->result->id] = false;
    qt_step *clamp = &work->plan->steps[role->clamp->id];
    QT_TRY(place_result(work, position, unclamped, &step->outputs[0]));
    step->outputs[0]->clamp_range = clamp_range;
    if (work->plan->qconfig->target.placement == QT_PLACE_EVERYWHERE) {
        work->is_made_quantized[role->result->id] = true;
        clamp->outputs[0] = output;
        clamp->inputs[0] = step->outputs[0];
        clamp->is_integer = true;
    }
    return QT_OK;
}

/* What only a Concat reads is rounded to the Concat's scale at once, not to its own first, unless
 * that would undo a clamp which its range stands in for. */
static void share_with_concat(const placer *work, const qt_node *concat, const qt_step *step) {
    qt_activation_quantizer *whole = step->outputs[0];
    bool all_clamped = true;
    for (size_t index = 0; index < concat->inputs.count; index++) {
        all_clamped &=
            step->inputs[index] && step->inputs[index]->scale_owner->clamp_range.min == 0;
    }
    if (all_clamped) {
        whole->clamp_range.min = QT_MAX(whole->clamp_range.min, 0);
    }
    for (size_t index = 0; index < concat->inputs.count; index++) {
        qt_activation_quantizer *part = step->inputs[index];
        if (!part) {
            continue;
        }
        bool keeps_clamp =
            isinf(part->clamp_range.max) && (all_clamped || isinf(part->clamp_range.min));
        if (work->is_made_quantized[part->value->id] && part->scale_owner == part &&
            !part->is_from_qat && qt_value_only_reader(part->value) && keeps_clamp &&
            qt_spec_equal(&part->spec, &whole->spec)) {
            share_scale(part, whole);
        }
    }
}

static spec_request request_for_input(const placer *work, size_t position, size_t input) {
    spec_request requested = request_for_inputs(work, position);
    if (input == 1 && !requested.is_of_layer && requested.scheme->activation.dtype == QT_UINT16 &&
        qt_node_is(work->plan->nodes.items[position], "MatMul") &&
        work->plan->qconfig->target.signed_wide_products) {
        qt_scheme *scheme = qt_arena_copy(work->plan->arena, requested.scheme, 1, sizeof *scheme);
        scheme->activation.dtype = QT_INT16;
        scheme->activation.symmetric = true;
        requested.scheme = scheme;
    }
    return requested;
}

static qt_status place_node(placer *work, size_t position) {
    const qt_node *node = work->plan->nodes.items[position];
    const qt_role *role = &work->roles[node->id];
    qt_step *step = &work->plan->steps[node->id];
    step->is_integer = true;
    for (size_t index = 0; index < node->inputs.count; index++) {
        if (qt_role_reads(role, index)) {
            spec_request requested = request_for_input(work, position, index);
            QT_TRY(place_input(work, node->inputs.items[index], requested, &step->inputs[index]));
        }
    }
    if (!role->writes) {
        return QT_OK;
    }
    QT_TRY(place_first_result(work, position));
    for (size_t index = 1; index < node->outputs.count; index++) {
        qt_value *output = node->outputs.items[index];
        if (qt_is_quantizable(output->type.dtype)) {
            QT_TRY(place_result(work, position, output, &step->outputs[index]));
        }
    }
    for (size_t index = 0; role->keeps_scale && index < node->outputs.count; index++) {
        if (step->outputs[index] && !step->outputs[index]->is_from_qat) {
            share_scale(step->outputs[index], step->inputs[0]);
        }
    }
    if (step->folded) {
        work->plan->steps[step->folded->id].is_absorbed = true;
    }
    if (qt_node_is(node, "Concat") && !role->keeps_scale) {
        share_with_concat(work, node, step);
    }
    return QT_OK;
}

/* Points it, and all on the way, at the last of its chain of scale owners. */
static void shorten_chain(qt_activation_quantizer *activation) {
    qt_activation_quantizer *last = activation;
    while (last != last->scale_owner) {
        last = last->scale_owner;
    }
    while (activation != last) {
        qt_activation_quantizer *next = activation->scale_owner;
        activation->scale_owner = last;
        activation = next;
    }
}

static void finish_layer(qt_plan *plan, qt_layer *layer) {
    const qt_step *step = &plan->steps[layer->node->id];
    layer->input = step->inputs[layer->data_index];
    layer->output = step->outputs[0];
    QT_ASSERT(layer->input && layer->input->scale_owner->scale_owner == layer->input->scale_owner);
    if (layer->bias_node) {
        plan->steps[layer->bias_node->id].is_absorbed = true;
    }
    if (layer->input->scale_owner->is_from_qat) {
        qt_layer_explain(plan, layer, "its input keeps the learned scale");
    } else if (!qt_spec_equal(&layer->input->spec, &layer->scheme->activation)) {
        qt_layer_explain(plan, layer,
                         qt_format(plan->arena, "its input is shared and follows the rule %s",
                                   layer->input->rule));
    }
}

qt_status qt_plan_activations(qt_plan *plan, qt_error *error) {
    size_t value_count = plan->model->values.count;
    placer work = {
        .plan = plan,
        .roles = qt_find_roles(plan),
        .requests = QT_NEW_ARRAY(plan->arena, spec_request, value_count),
        .by_value = QT_NEW_ARRAY(plan->arena, qt_activation_quantizer *, value_count),
        .is_made_quantized = QT_NEW_ARRAY(plan->arena, bool, value_count),
        .error = error,
    };
    gather_requests(&work);
    for (size_t position = 0; position < plan->nodes.count; position++) {
        if (work.roles[plan->nodes.items[position]->id].reads) {
            QT_TRY(place_node(&work, position));
        }
    }
    for (size_t index = 0; index < plan->activations.count; index++) {
        shorten_chain(plan->activations.items[index]);
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (plan->layers.items[index].mode == QT_MODE_STATIC) {
            finish_layer(plan, &plan->layers.items[index]);
        }
    }
    return QT_OK;
}
