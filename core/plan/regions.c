#include "core/plan/regions.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/ops/traits.h"
#include "core/plan/qat.h"
#include "core/plan/stages.h"
#include "core/tensor/cast.h"

#include <math.h>

typedef struct {
    qt_arena *arena;
    const qt_plan *plan;
    const qt_target *target;
    qt_role *roles;
    qt_node **producer; /* by value id: the node whose role has it as a result, if any */
} role_finder;

enum {
    LAST_BIT = 63
};

static uint64_t input_bit(size_t input) {
    return (uint64_t)1 << QT_MIN(input, LAST_BIT);
}

bool qt_role_reads(const qt_role *role, size_t input) {
    return role->reads & input_bit(input);
}

/* NaN if it is computed. */
static float clip_bound(const qt_node *clip, size_t input, float absent) {
    const qt_value *bound = qt_node_input(clip, input);
    const qt_tensor *constant = qt_value_constant(bound);
    if (constant && qt_is_float(constant->dtype) && qt_tensor_count(constant) == 1) {
        return (float)qt_tensor_double(constant, 0);
    }
    return bound ? NAN : absent;
}

qt_range qt_clamp_bounds(const qt_node *clamp) {
    QT_ASSERT(qt_node_does(clamp, QT_CLAMPS));
    if (qt_node_is(clamp, "Relu")) {
        return (qt_range){0, INFINITY};
    }
    return (qt_range){clip_bound(clamp, 1, -INFINITY), clip_bound(clamp, 2, INFINITY)};
}

qt_range qt_clamp_range(const qt_value *value) {
    const qt_node *reader = qt_value_only_reader(value);
    qt_range range = {-INFINITY, INFINITY};
    if (qt_node_does(reader, QT_CLAMPS) && qt_node_input(reader, 0) == value) {
        range = qt_clamp_bounds(reader);
    } else if (qt_node_is(reader, "HardSwish")) {
        range.min = -3;
    } else if (qt_node_is(reader, "HardSigmoid")) {
        float alpha = qt_attribute_float(reader, "alpha", 0.2F);
        float beta = qt_attribute_float(reader, "beta", 0.5F);
        range = (qt_range){-beta / alpha, (1 - beta) / alpha};
    }
    return range.min < range.max ? range : (qt_range){-INFINITY, INFINITY};
}

static bool has_static_rule(const qt_plan *plan, const qt_node *node) {
    const qt_scheme *scheme = &plan->schemes[node->id];
    return scheme->weight.enabled && scheme->activation.enabled &&
           scheme->activation.observer != QT_OBSERVER_DYNAMIC;
}

static bool may_quantize(const qt_plan *plan, const qt_value *value) {
    return value && qt_is_quantizable(value->type.dtype) && !plan->is_shape_arithmetic[value->id] &&
           !plan->has_no_range[value->id] && !plan->holds_masks[value->id];
}

/* A clamp at zero costs nothing where zero is the lowest code. */
static void set_result(role_finder *work, qt_node *node, qt_value *result) {
    qt_role *role = &work->roles[node->id];
    qt_node *reader = qt_value_only_reader(result);
    bool is_clamp = qt_node_does(reader, QT_CLAMPS) && qt_clamp_range(result).min == 0;
    role->clamp = is_clamp && !role->keeps_scale ? reader : NULL;
    role->result = role->clamp ? qt_node_output(reader, 0) : result;
}

static void note_results(role_finder *work, qt_node *node) {
    work->producer[work->roles[node->id].result->id] = node;
    for (size_t index = 1; index < node->outputs.count; index++) {
        work->producer[node->outputs.items[index]->id] = node;
    }
}

static bool only_moves_values(const role_finder *work, const qt_node *node) {
    bool blends = qt_node_is(node, "Resize") &&
                  (!qt_equal(qt_attribute_string(node, "mode", "nearest"), "nearest") ||
                   qt_attribute_find(node, "extrapolation_value"));
    bool gives_indices = qt_node_is(node, "MaxPool") && qt_node_output(node, 1);
    return qt_lists_node(&work->target->same_scale_ops, node) && !blends && !gives_indices;
}

/* Every operator: its float inputs, less those that are settings, such as bounds and factors. */
static uint64_t inputs_everywhere(const role_finder *work, const qt_node *node) {
    if (qt_node_does(node, QT_QUANTIZES | QT_READS_SHAPE | QT_CASTS) || qt_node_is(node, "Range") ||
        qt_node_is(node, "OneHot") || qt_node_has_subgraph(node)) {
        return 0;
    }
    size_t count = qt_node_does(node, QT_HAS_SETTINGS) ? 1 : node->inputs.count;
    uint64_t reads = 0;
    for (size_t index = 0; index < count; index++) {
        const qt_value *input = qt_node_input(node, index);
        if (may_quantize(work->plan, input)) {
            reads |= input_bit(index);
        } else if (index >= LAST_BIT || (input && qt_is_float(input->type.dtype))) {
            return 0;
        }
    }
    return reads;
}

static void propose_operator(role_finder *work, qt_node *node) {
    qt_role *role = &work->roles[node->id];
    bool is_everywhere = work->target->placement == QT_PLACE_EVERYWHERE;
    for (size_t index = 0; index < node->outputs.count; index++) {
        const qt_value *output = node->outputs.items[index];
        if (!may_quantize(work->plan, output) && (!is_everywhere || !output || index == 0)) {
            return;
        }
    }
    role->keeps_scale = only_moves_values(work, node);
    if (role->keeps_scale) {
        role->reads = may_quantize(work->plan, qt_node_input(node, 0)) ? input_bit(0) : 0;
    } else if (is_everywhere) {
        role->reads = inputs_everywhere(work, node);
    } else if (qt_lists_node(&work->target->any_scale_ops, node)) {
        role->reads = UINT64_MAX;
    }
    if (!node->outputs.count || work->plan->is_made_in_float[node->outputs.items[0]->id]) {
        role->reads = 0;
    }
    if (role->reads) {
        role->writes = true;
        set_result(work, node, node->outputs.items[0]);
        note_results(work, node);
    }
}

static bool is_activation(const qt_plan *plan, const qt_value *value) {
    return may_quantize(plan, value) && !qt_value_constant(value);
}

static bool is_chosen_product(const qt_plan *plan, const qt_node *node) {
    return plan->qconfig->activation_products && qt_node_is(node, "MatMul") &&
           plan->qconfig->target.placement != QT_PLACE_EVERYWHERE && has_static_rule(plan, node) &&
           is_activation(plan, qt_node_input(node, 0)) &&
           is_activation(plan, qt_node_input(node, 1));
}

static void propose_layer(role_finder *work, const qt_layer *layer) {
    qt_role *role = &work->roles[layer->node->id];
    role->reads = input_bit(layer->data_index);
    set_result(work, layer->node, layer->result);
    note_results(work, layer->node);
    qt_placement placement = work->target->placement;
    role->writes = placement == QT_PLACE_EVERYWHERE ||
                   (placement == QT_PLACE_REGIONS && !qt_kernel_obstacle(work->plan, layer) &&
                    !layer->scales_result);
    role->writes &= !work->plan->has_no_range[role->result->id];
}

static bool is_part_of_another(const role_finder *work, const qt_node *node) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_node *source = qt_node_source(node, index);
        const qt_layer *layer = source ? work->plan->steps[source->id].layer : NULL;
        if (layer && layer->bias_node == node) {
            return true;
        }
    }
    const qt_value *output = qt_node_output(node, 0);
    return output && work->producer[output->id];
}

/* Starts from all that could be, for the passes below to take away from. */
static void propose(role_finder *work) {
    for (size_t position = 0; position < work->plan->nodes.count; position++) {
        qt_node *node = work->plan->nodes.items[position];
        const qt_layer *layer = work->plan->steps[node->id].layer;
        if (layer && layer->mode == QT_MODE_STATIC) {
            propose_layer(work, layer);
        } else if (!layer && is_chosen_product(work->plan, node)) {
            work->roles[node->id].reads = input_bit(0) | input_bit(1);
        } else if (!layer && work->target->placement != QT_PLACE_INPUTS &&
                   has_static_rule(work->plan, node) && !is_part_of_another(work, node)) {
            propose_operator(work, node);
        }
    }
}

static bool arrives_quantized(const role_finder *work, const qt_node *reader,
                              const qt_value *value) {
    if (!value || value->graph != reader->graph) {
        return false;
    }
    const qt_node *producer = work->producer[value->id];
    return (producer && work->roles[producer->id].writes) || qt_qat_quantizer(value);
}

static bool inputs_arrive_quantized(const role_finder *work, const qt_node *node) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        if (qt_role_reads(&work->roles[node->id], index) &&
            !arrives_quantized(work, node, node->inputs.items[index])) {
            return false;
        }
    }
    return true;
}

/* Whether every reader quantizes the value anyway, so that doing it at the source harms none. */
static bool is_wanted_quantized(const role_finder *work, const qt_value *value) {
    for (size_t index = 0; index < value->uses.count; index++) {
        qt_use use = value->uses.items[index];
        if (!use.node || !(qt_role_reads(&work->roles[use.node->id], use.index) ||
                           qt_node_is(use.node, "Shape"))) {
            return qt_qat_quantizer_after(value) != NULL;
        }
    }
    return value->uses.count > 0;
}

static bool outputs_are_wanted(const role_finder *work, const qt_node *node) {
    bool wanted = is_wanted_quantized(work, work->roles[node->id].result);
    for (size_t index = 1; index < node->outputs.count; index++) {
        wanted &= is_wanted_quantized(work, node->outputs.items[index]);
    }
    return wanted;
}

/* Returns whether the node gave anything up. */
static bool prune_node(role_finder *work, const qt_node *node) {
    qt_role *role = &work->roles[node->id];
    const qt_layer *layer = work->plan->steps[node->id].layer;
    if (!role->writes || (layer && qt_lists_node(&work->target->needs_output, node))) {
        return false;
    }
    if (outputs_are_wanted(work, node) && (layer || inputs_arrive_quantized(work, node))) {
        return false;
    }
    role->writes = false;
    role->reads = layer ? role->reads : 0;
    return true;
}

static void push_readers(qt_arena *arena, const qt_value *value, qt_nodes *pending) {
    for (size_t index = 0; index < value->uses.count; index++) {
        if (value->uses.items[index].node) {
            QT_PUSH(arena, *pending, value->uses.items[index].node);
        }
    }
}

/* Those that may have to give up too, now that this node has. A layer keeps reading as it did. */
static void push_neighbours(const role_finder *work, const qt_node *node, qt_nodes *pending) {
    qt_arena *arena = work->arena;
    push_readers(arena, work->roles[node->id].result, pending);
    if (work->plan->steps[node->id].layer) {
        return;
    }
    for (size_t index = 1; index < node->outputs.count; index++) {
        push_readers(arena, node->outputs.items[index], pending);
    }
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        if (input && work->producer[input->id]) {
            QT_PUSH(arena, *pending, work->producer[input->id]);
        }
    }
}

/* Quantizing everything is the usual cause of ruined models. An operator between layers stays on
 * integers only if its inputs and outputs would be quantized without it too. */
static void prune(role_finder *work) {
    qt_nodes pending = {0};
    for (size_t position = 0; position < work->plan->nodes.count; position++) {
        QT_PUSH(work->arena, pending, work->plan->nodes.items[position]);
        while (pending.count) {
            const qt_node *node = pending.items[--pending.count];
            if (prune_node(work, node)) {
                push_neighbours(work, node, &pending);
            }
        }
    }
}

static bool is_convolved(const role_finder *work, const qt_value *value) {
    const qt_node *source = value ? value->producer : NULL;
    return source && qt_node_is(source, "Conv") && work->roles[source->id].reads &&
           qt_value_only_reader(value);
}

/* Such a target fuses an Add into the Conv before it, if the other operand is quantized. */
static void add_residual_branches(role_finder *work) {
    for (size_t position = 0; position < work->plan->nodes.count; position++) {
        const qt_node *node = work->plan->nodes.items[position];
        if (!qt_node_is(node, "Add") || !has_static_rule(work->plan, node)) {
            continue;
        }
        size_t branch = is_convolved(work, qt_node_input(node, 0)) ? 1 : 0;
        const qt_value *shortcut = qt_node_input(node, branch);
        if (is_convolved(work, qt_node_input(node, 1 - branch)) &&
            is_activation(work->plan, shortcut)) {
            work->roles[node->id].reads = input_bit(branch);
        }
    }
}

qt_role *qt_find_roles(const qt_plan *plan) {
    role_finder work = {
        .arena = plan->arena,
        .plan = plan,
        .target = &plan->qconfig->target,
        .roles = QT_NEW_ARRAY(plan->arena, qt_role, plan->model->node_count),
        .producer = QT_NEW_ARRAY(plan->arena, qt_node *, plan->model->values.count),
    };
    propose(&work);
    if (work.target->placement == QT_PLACE_REGIONS) {
        prune(&work);
    } else if (work.target->placement == QT_PLACE_INPUTS) {
        add_residual_branches(&work);
    }
    return work.roles;
}

qt_role *qt_narrow_roles(qt_arena *arena, const qt_plan *plan, const qt_role *widest,
                         const bool *is_float) {
    role_finder work = {
        .arena = arena,
        .plan = plan,
        .target = &plan->qconfig->target,
        .roles = QT_NEW_ARRAY(arena, qt_role, plan->model->node_count),
        .producer = QT_NEW_ARRAY(arena, qt_node *, plan->model->values.count),
    };
    for (size_t position = 0; position < plan->nodes.count; position++) {
        qt_node *node = plan->nodes.items[position];
        work.roles[node->id] = is_float[node->id] ? (qt_role){0} : widest[node->id];
        if (work.roles[node->id].writes) {
            note_results(&work, node);
        }
    }
    if (work.target->placement == QT_PLACE_REGIONS) {
        prune(&work);
    }
    return work.roles;
}
