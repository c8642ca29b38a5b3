#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/calib/choose.h"
#include "core/calib/observers/observer.h"
#include "core/calib/stats/value.h"
#include "core/ops/traits.h"
#include "core/tensor/cast.h"

#include "core/calib/observers/headroom.h"
#include <math.h>

/* A part of a Concat that is narrower than the whole by this factor would lose two bits. */
static const float UNEVEN_CONCAT = 4;
/* The mildest number that models add to stand for minus infinity, less a margin for the scores. */
static const float MASK_LEVEL = -9e3F;

static float width(qt_range range) {
    return QT_MAX(range.max, 0) - QT_MIN(range.min, 0);
}

/* False if an element or the range's width is not finite. */
static bool find_constant_range(const qt_tensor *constant, qt_range *range) {
    *range = (qt_range){0, 0};
    for (int64_t index = 0; index < qt_tensor_count(constant); index++) {
        float element = (float)qt_tensor_double(constant, index);
        if (isnan(element)) {
            return false;
        }
        *range = (qt_range){QT_MIN(range->min, element), QT_MAX(range->max, element)};
    }
    return isfinite(width(*range));
}

static qt_status find_stats(const qt_stats *stats, const qt_value *value,
                            const qt_value_stats **found, qt_error *error) {
    *found = qt_stats_find(stats, value->name);
    if (!*found) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "the statistics lack the value '%s'; calibrate this model again",
                       value->name);
    }
    return QT_OK;
}

/* Sets `seen`, and returns false through `has_range` if no batch gave the value one. */
static qt_status look_up(const qt_stats *stats, qt_activation_quantizer *activation,
                         bool *has_range, qt_error *error) {
    const qt_tensor *constant = qt_value_constant(activation->value);
    const qt_value_stats *found = qt_stats_find(stats, activation->value->name);
    if (qt_activation_needs_data(activation)) {
        QT_TRY(find_stats(stats, activation->value, &found, error));
    }
    if (constant) {
        *has_range = find_constant_range(constant, &activation->seen);
    } else {
        *has_range = (found && qt_value_stats_range(found, &activation->seen)) ||
                     !qt_activation_needs_data(activation);
    }
    return QT_OK;
}

/* Whether the parts go separate ways again, through operators that keep the scale. If a layer
 * reads them together, they have one scale in any case. */
static void mark_cut_values(const qt_plan *plan, bool *is_cut) {
    for (size_t position = plan->nodes.count; position-- > 0;) {
        const qt_node *node = plan->nodes.items[position];
        const qt_step *step = &plan->steps[node->id];
        if (!step->is_integer || step->layer || !step->outputs[0]) {
            continue;
        }
        bool cuts = qt_node_does(node, QT_SELECTS) || is_cut[step->outputs[0]->value->id];
        for (size_t index = 0; cuts && index < node->inputs.count; index++) {
            if (step->inputs[index]) {
                is_cut[step->inputs[index]->value->id] = true;
            }
        }
    }
}

static bool is_uneven(const qt_node *concat, const qt_step *step) {
    for (size_t index = 0; index < concat->inputs.count; index++) {
        if (qt_activation_needs_data(step->outputs[0]) &&
            qt_activation_needs_data(step->inputs[index]) &&
            width(step->inputs[index]->seen) * UNEVEN_CONCAT < width(step->outputs[0]->seen)) {
            return true;
        }
    }
    return false;
}

static void mark(bool *marks, const qt_value *value, bool *changed) {
    *changed |= !marks[value->id];
    marks[value->id] = true;
}

static void leave_uneven_concats(qt_plan *plan, bool *changed) {
    bool *is_cut = QT_NEW_ARRAY(plan->arena, bool, plan->model->values.count);
    mark_cut_values(plan, is_cut);
    for (size_t position = 0; position < plan->nodes.count; position++) {
        const qt_node *node = plan->nodes.items[position];
        const qt_step *step = &plan->steps[node->id];
        if (qt_node_is(node, "Concat") && step->is_integer && is_cut[step->outputs[0]->value->id] &&
            is_uneven(node, step)) {
            mark(plan->is_made_in_float, node->outputs.items[0], changed);
        }
    }
}

/* A mask would saturate to the lowest code, and so let through what it should hide. */
static void leave_masks(qt_plan *plan, const qt_stats *stats, bool *changed) {
    for (size_t index = 0; index < plan->activations.count; index++) {
        const qt_activation_quantizer *activation = plan->activations.items[index];
        const qt_value_stats *found = qt_stats_find(stats, activation->value->name);
        qt_range seen = activation->seen;
        bool is_lopsided = seen.min <= MASK_LEVEL && seen.max < -seen.min / 100;
        if (is_lopsided || (found && found->left_out)) {
            mark(plan->holds_masks, activation->value, changed);
        }
    }
}

/* A layer in a branch may read a value from outside that has a range though it never ran. */
static qt_status leave_unreached_layers(qt_plan *plan, const qt_stats *stats, bool *changed,
                                        qt_error *error) {
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        const qt_value_stats *found = NULL;
        qt_range range;
        if (qt_layer_may_be_skipped(layer)) {
            QT_TRY(find_stats(stats, layer->result, &found, error));
            if (!qt_value_stats_range(found, &range)) {
                mark(plan->has_no_range, layer->result, changed);
            }
        }
    }
    return QT_OK;
}

static qt_status fit_plan_to_stats(qt_plan *plan, const qt_stats *stats, qt_error *error) {
    for (;;) {
        bool changed = false;
        for (size_t index = 0; index < plan->activations.count; index++) {
            bool has_range = false;
            QT_TRY(look_up(stats, plan->activations.items[index], &has_range, error));
            if (!has_range) {
                mark(plan->has_no_range, plan->activations.items[index]->value, &changed);
            }
        }
        QT_TRY(leave_unreached_layers(plan, stats, &changed, error));
        leave_masks(plan, stats, &changed);
        if (plan->qconfig->target.placement == QT_PLACE_REGIONS) {
            leave_uneven_concats(plan, &changed);
        }
        if (!changed) {
            return QT_OK;
        }
        QT_TRY(qt_plan_revise(plan, error));
    }
}

/* Statistics count elements, so they cannot tell a branch that never ran from one whose tensors
 * were all empty. A layer outside any branch did run. */
static bool seems_unreached(const qt_layer *layer, const qt_stats *stats) {
    const qt_value_stats *result = qt_stats_find(stats, layer->result->name);
    return layer->node->graph->owner && !(result && result->elements);
}

/* The first of the uncalibrated layers that seem unreached, or of the others; NULL for none. */
static const char *name_uncalibrated(const qt_plan *plan, const qt_stats *stats, bool unreached) {
    const char *first = NULL;
    size_t count = 0;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (layer->is_uncalibrated && seems_unreached(layer, stats) == unreached && !count++) {
            first = qt_format(plan->arena, "'%s'", layer->node->name);
        }
    }
    return count > 1 ? qt_format(plan->arena, "%s and %zu more", first, count - 1) : first;
}

static void warn_of_uncalibrated_layers(const qt_plan *plan, const qt_stats *stats) {
    const char *unreached = name_uncalibrated(plan, stats, true);
    const char *starved = name_uncalibrated(plan, stats, false);
    const qt_target *target = &plan->qconfig->target;
    bool has_weights_alone = target->weight_only_types && !target->block_sizes.count;
    const char *result = has_weights_alone ? "only weights are" : "nothing is";
    if (unreached) {
        qt_warn("the data never reached layer %s, so %s quantized there; add "
                "samples that take that branch with tensors that are not empty",
                unreached, result);
    }
    if (starved) {
        qt_warn("layer %s saw only empty tensors, masks or numbers that are not finite, so "
                "%s quantized there; add samples that give it numbers, such as a cache "
                "that is not empty",
                starved, result);
    }
}

/* The range that the target prescribes after a 16-bit Sigmoid or Tanh. */
static bool has_set_scale(const qt_plan *plan, qt_activation_quantizer *activation) {
    const qt_node *source = activation->value->producer;
    bool is_tanh = qt_node_is(source, "Tanh");
    if (!plan->qconfig->target.fixed_output_scales || activation->spec.dtype != QT_UINT16 ||
        !(is_tanh || qt_node_is(source, "Sigmoid"))) {
        return false;
    }
    activation->range = (qt_range){is_tanh ? -1 : 0, 1};
    activation->scale = is_tanh ? 0x1p-15F : 0x1p-16F;
    activation->zero_point = is_tanh ? 32768 : 0;
    return true;
}

void qt_set_range(const qt_plan *plan, qt_activation_quantizer *activation, qt_range range) {
    activation->range = range;
    if (width(range) == 0) {
        range.max = activation->clamp_range.max > 0 ? QT_MIN(activation->clamp_range.max, 1) : 1;
    }
    float shortfall = (float)plan->qconfig->target.min_range - width(range);
    if (shortfall > 0) {
        range.max = QT_MAX(range.max, 0) + shortfall;
    }
    qt_grid grid = qt_grid_of(&activation->spec);
    qt_scale chosen = qt_scale_for(&grid, range);
    activation->scale = chosen.scale;
    activation->zero_point = chosen.zero_point;
}

static qt_status choose_scale(const qt_plan *plan, const qt_stats *stats,
                              qt_activation_quantizer *activation, qt_error *error) {
    if (activation->scale_owner != activation || activation->is_from_qat ||
        has_set_scale(plan, activation)) {
        return QT_OK;
    }
    qt_range range = activation->seen;
    if (!qt_value_constant(activation->value)) {
        const qt_value_stats *found = qt_stats_find(stats, activation->value->name);
        qt_grid grid = qt_grid_of(&activation->spec);
        QT_TRY(qt_observe_activation(&activation->spec, &grid, found, activation->clamp_range,
                                     &range, error));
        if (activation->spec.observer == QT_OBSERVER_HISTOGRAM && !activation->spec.clip_peaks) {
            range = qt_range_clamp(qt_add_headroom(found, &grid, range), activation->clamp_range);
        }
    }
    qt_set_range(plan, activation, range);
    return QT_OK;
}

typedef struct {
    const qt_plan *plan;
    const qt_stats *stats;
} choosing;

static qt_status choose_one(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    (void)scratch;
    const choosing *work = context;
    return choose_scale(work->plan, work->stats, work->plan->activations.items[index], error);
}

qt_status qt_choose_activations(qt_plan *plan, const qt_stats *stats, qt_error *error) {
    QT_TRY(fit_plan_to_stats(plan, stats, error));
    warn_of_uncalibrated_layers(plan, stats);
    QT_TRY(qt_parallel_try(plan->activations.count, choose_one, &(choosing){plan, stats}, error));
    qt_plan_share_scales(plan);
    return QT_OK;
}
