#include "core/algorithms/rescale/scale_groups.h"

#include "core/calib/stats/ranges.h"
#include "core/calib/stats/rescaled.h"

#include <math.h>

/* What a channel may reach, against what it has. With more than 8 bits, rounding costs next to
 * nothing and clipping as much as ever. */
static const float HEADROOM = 1.5F;
static const float WIDE_HEADROOM = 16;
/* A channel fires rarely if all the batches took it so many times as far as a few did. */
static const float RESTLESS_GROWTH = 4;

typedef struct {
    qt_channels *channels;
    const qt_stats *stats;
    qt_arena *arena;
    qt_union_find joined;
    QT_VEC(qt_quantized_channels) activations;
    size_t *places; /* by root in `joined`: its group, from 1 */
    qt_scale_groups groups;
} group_finder;

static float if_sudden(float few, float all) {
    return few * RESTLESS_GROWTH < all ? all : 0;
}

/* One range for all channels leaves the narrow ones room for data that calibration has not seen,
 * and evening them out spends it. Where channels fire rarely, so that the few sampled batches
 * missed some altogether, any other may fire as high. */
static const qt_range *expected_ranges(qt_arena *arena, const qt_quantized_channels *quantized,
                                       const qt_range *sampled) {
    qt_range whole = {0, 0};
    qt_range sudden = {0, 0};
    for (int64_t channel = 0; channel < quantized->count; channel++) {
        qt_range all = qt_range_with_zero(quantized->ranges[channel]);
        qt_range few = sampled ? qt_range_with_zero(sampled[channel]) : all;
        whole = qt_range_join(whole, all);
        sudden = qt_range_join(
            sudden, (qt_range){-if_sudden(-few.min, -all.min), if_sudden(few.max, all.max)});
    }
    float room = qt_traits(quantized->grid.dtype)->bits > 8 ? WIDE_HEADROOM : HEADROOM;
    qt_range *expected = QT_NEW_ARRAY(arena, qt_range, (size_t)quantized->count);
    for (int64_t channel = 0; channel < quantized->count; channel++) {
        qt_range range = quantized->ranges[channel];
        range = qt_range_join((qt_range){range.min * room, range.max * room}, sudden);
        expected[channel] = qt_range_clamp(range, whole);
    }
    return expected;
}

static void add_activation(group_finder *work, const qt_value *value, qt_scale_map map,
                           qt_quantized_channels quantized) {
    const qt_channel_stats *observed = &work->channels->observed;
    const qt_shape *shape = &observed->shapes[value->id];
    int axis = 0;
    quantized.ranges = qt_stats_channels(work->stats, value->name, shape, &axis);
    if (!quantized.ranges || qt_is_float(quantized.grid.dtype) ||
        qt_scale_map_is_unscalable(&work->channels->variables, map) ||
        qt_scale_map_axes(map) & ~(1U << axis)) {
        return;
    }
    quantized.count = shape->dims[axis];
    quantized.value = value;
    quantized.axis = axis;
    quantized.seen = quantized.ranges;
    quantized.ranges = expected_ranges(work->arena, &quantized, observed->ranges[value->id]);
    quantized.ids = qt_scale_map_spread(work->arena, map, qt_shape_on_axes(shape, 1U << axis)).ids;
    QT_PUSH(work->arena, work->activations, quantized);
}

static qt_quantized_channels statically_quantized(const qt_activation_quantizer *activation) {
    return (qt_quantized_channels){.grid = qt_grid_of(&activation->spec),
                                   .clamp_range = activation->clamp_range};
}

static void find_activations(group_finder *work) {
    const qt_channels *channels = work->channels;
    for (size_t index = 0; index < channels->plan->activations.count; index++) {
        const qt_activation_quantizer *activation = channels->plan->activations.items[index];
        if (activation->scale_owner == activation) {
            add_activation(work, activation->value, channels->maps[activation->value->id],
                           statically_quantized(activation));
        }
    }
    for (size_t index = 0; index < channels->multipliers.count; index++) {
        const qt_multiplier *multiplier = &channels->multipliers.items[index];
        if (multiplier->activation) {
            qt_quantized_channels quantized = statically_quantized(multiplier->activation);
            quantized.loses_clamp = true;
            add_activation(work, multiplier->value, multiplier->map, quantized);
        }
    }
    bool *is_added = QT_NEW_ARRAY(work->arena, bool, channels->plan->model->values.count);
    for (size_t index = 0; index < channels->layers.count; index++) {
        const qt_scalable_layer *scalable = channels->layers.items[index];
        const qt_value *data = qt_node_input(scalable->layer->node, scalable->layer->data_index);
        if (scalable->layer->mode == QT_MODE_DYNAMIC && !is_added[data->id]) {
            is_added[data->id] = true;
            add_activation(work, data, scalable->inputs,
                           (qt_quantized_channels){.grid = {QT_UINT8, 0, UINT8_MAX},
                                                   .clamp_range = {-INFINITY, INFINITY}});
        }
    }
}

/* Puts the scalable variables in one group, and returns one of them or QT_UNSCALABLE. */
static int32_t join_all(group_finder *work, const int32_t *ids, int64_t count) {
    int32_t first = QT_UNSCALABLE;
    for (int64_t index = 0; index < count; index++) {
        int32_t root = qt_union_find_root(&work->channels->variables, ids[index]);
        if (root != QT_UNSCALABLE) {
            first = first ? first : root;
            qt_union_find_join(&work->joined, first, root);
        }
    }
    return first;
}

/* What is unscalable throughout goes to the first group, which is dropped. */
static qt_scale_group *group_of(group_finder *work, const int32_t *ids, int64_t count) {
    int32_t member = join_all(work, ids, count);
    size_t *place = &work->places[qt_union_find_root(&work->joined, member)];
    if (!*place) {
        QT_PUSH(work->arena, work->groups, (qt_scale_group){0});
        *place = work->groups.count;
    }
    return &work->groups.items[*place - 1];
}

static void form_groups(group_finder *work) {
    for (size_t index = 0; index < work->activations.count; index++) {
        join_all(work, work->activations.items[index].ids, work->activations.items[index].count);
    }
    for (size_t index = 0; index < work->channels->layers.count; index++) {
        const qt_scalable_layer *scalable = work->channels->layers.items[index];
        join_all(work, scalable->inputs.ids, scalable->input->count);
        join_all(work, scalable->outputs.ids, scalable->result->count);
    }
}

qt_scale_groups qt_find_scale_groups(qt_channels *channels, const qt_stats *stats) {
    qt_arena *arena = channels->variables.arena;
    size_t count = channels->variables.parents.count;
    group_finder work = {.channels = channels,
                         .stats = stats,
                         .arena = arena,
                         .joined = qt_union_find_create(arena, count),
                         .places = QT_NEW_ARRAY(arena, size_t, count)};
    find_activations(&work);
    form_groups(&work);
    channels->scales = QT_NEW_ARRAY(arena, float, count);
    for (int32_t variable = 0; variable < (int32_t)count; variable++) {
        channels->scales[variable] = 1;
        if (qt_union_find_root(&channels->variables, variable) == variable) {
            qt_scale_group *group = group_of(&work, &variable, 1);
            QT_PUSH(arena, group->variables, variable);
        }
    }
    for (size_t index = 0; index < work.activations.count; index++) {
        qt_quantized_channels quantized = work.activations.items[index];
        qt_scale_group *group = group_of(&work, quantized.ids, quantized.count);
        QT_PUSH(arena, group->activations, quantized);
    }
    for (size_t index = 0; index < channels->layers.count; index++) {
        qt_scalable_layer *scalable = channels->layers.items[index];
        qt_scale_group *group = group_of(&work, scalable->inputs.ids, scalable->input->count);
        QT_PUSH(arena, group->sinks, scalable);
        group = group_of(&work, scalable->outputs.ids, scalable->result->count);
        QT_PUSH(arena, group->sources, scalable);
    }
    for (size_t index = 0; index < channels->multipliers.count; index++) {
        qt_scale_map map = channels->multipliers.items[index].map;
        group_of(&work, map.ids, qt_scale_map_count(map))->needs_mul = true;
    }
    QT_ASSERT(work.groups.items[0].variables.items[0] == QT_UNSCALABLE);
    return (qt_scale_groups){work.groups.items + 1, work.groups.count - 1, work.groups.count - 1};
}
