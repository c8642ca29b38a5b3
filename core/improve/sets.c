#include "core/improve/sets.h"

#include "core/calib/ranges.h"
#include "core/calib/rescaled.h"
#include "core/kernels/functions.h"

#include <float.h>
#include <stdlib.h>

/* The share of the error that may remain: a Mul costs time in every run. */
static const double WORTH_SCALING = 0.95;
static const double WORTH_A_MUL = 0.85;
/* A channel that was nearly dead in calibration may wake up later, so none counts as narrower than
 * this share of the median. */
static const float LEAST_OF_MEDIAN = 0.25F;
/* What a channel may reach, against what it has. With more than 8 bits, rounding costs next to
 * nothing and clipping as much as ever. */
static const float HEADROOM = 1.5F;
static const float WIDE_HEADROOM = 16;
/* A channel fires rarely if all the feeds took it so many times as far as a few did. */
static const float RESTLESS_GROWTH = 4;
/* Between a set's scales. Half precision has little room above and below. */
static const float WIDEST_RATIO = 1024;
static const float WIDEST_HALF_RATIO = 32;

typedef struct {
    qt_channels *channels;
    const qt_stats *stats;
    qt_arena *arena;
    qt_variables groups;
    QT_VEC(qt_rounding) roundings;
    size_t *places; /* by group: its set, from 1 */
    qt_sets sets;
} finder;

static int64_t count_of(qt_labels labels) {
    return qt_shape_product(&labels.shape, 0, labels.shape.rank);
}

static float surprise(float few, float all) {
    return few * RESTLESS_GROWTH < all ? all : 0;
}

/* One range for all channels leaves the narrow ones room for data that calibration has not seen,
 * and evening them out spends it. Where channels fire rarely, so that the survey's few feeds missed
 * some altogether, any other may fire as high. */
static const qt_range *expected_ranges(qt_arena *arena, const qt_rounding *rounding,
                                       const qt_range *surveyed) {
    qt_range whole = {0, 0};
    qt_range sudden = {0, 0};
    for (int64_t channel = 0; channel < rounding->count; channel++) {
        qt_range all = qt_range_with_zero(rounding->ranges[channel]);
        qt_range few = surveyed ? qt_range_with_zero(surveyed[channel]) : all;
        whole = qt_range_join(whole, all);
        sudden = qt_range_join(
            sudden, (qt_range){-surprise(-few.min, -all.min), surprise(few.max, all.max)});
    }
    float room = qt_traits(rounding->grid.dtype)->bits > 8 ? WIDE_HEADROOM : HEADROOM;
    qt_range *expected = QT_NEW_ARRAY(arena, qt_range, (size_t)rounding->count);
    for (int64_t channel = 0; channel < rounding->count; channel++) {
        qt_range range = rounding->ranges[channel];
        range = qt_range_join((qt_range){range.min * room, range.max * room}, sudden);
        expected[channel] = qt_range_clamp(range, whole);
    }
    return expected;
}

static void add_rounding(finder *work, const qt_value *value, qt_labels labels,
                         qt_rounding rounding) {
    const qt_survey *survey = &work->channels->survey;
    const qt_shape *shape = &survey->shapes[value->id];
    int axis = 0;
    rounding.ranges = qt_stats_channels(work->stats, value->name, shape, &axis);
    if (!rounding.ranges || qt_is_float(rounding.grid.dtype) ||
        qt_labels_are_pinned(&work->channels->variables, labels) ||
        qt_labels_axes(labels) & ~(1U << axis)) {
        return;
    }
    rounding.count = shape->dims[axis];
    rounding.ranges = expected_ranges(work->arena, &rounding, survey->ranges[value->id]);
    rounding.ids = qt_labels_spread(work->arena, labels, qt_shape_on_axes(shape, 1U << axis)).ids;
    QT_PUSH(work->arena, work->roundings, rounding);
}

static qt_rounding static_rounding(const qt_activation *activation) {
    return (qt_rounding){.grid = qt_grid_of(&activation->spec), .useful = activation->useful};
}

static void find_roundings(finder *work) {
    const qt_channels *channels = work->channels;
    for (size_t index = 0; index < channels->plan->activations.count; index++) {
        const qt_activation *activation = channels->plan->activations.items[index];
        if (activation->leader == activation) {
            add_rounding(work, activation->value, channels->labels[activation->value->id],
                         static_rounding(activation));
        }
    }
    for (size_t index = 0; index < channels->multipliers.count; index++) {
        const qt_multiplier *multiplier = &channels->multipliers.items[index];
        if (multiplier->activation) {
            qt_rounding rounding = static_rounding(multiplier->activation);
            rounding.loses_clamp = true;
            add_rounding(work, multiplier->value, multiplier->labels, rounding);
        }
    }
    bool *is_rounded = QT_NEW_ARRAY(work->arena, bool, channels->plan->model->values.count);
    for (size_t index = 0; index < channels->sites.count; index++) {
        const qt_site *site = channels->sites.items[index];
        const qt_value *data = qt_node_input(site->layer->node, site->layer->data_index);
        if (site->layer->mode == QT_MODE_DYNAMIC && !is_rounded[data->id]) {
            is_rounded[data->id] = true;
            add_rounding(
                work, data, site->inputs,
                (qt_rounding){.grid = {QT_UINT8, 0, UINT8_MAX}, .useful = {-INFINITY, INFINITY}});
        }
    }
}

/* Joins the groups of the variables that are not pinned, and returns one of those or QT_PINNED. */
static int32_t group(finder *work, const int32_t *ids, int64_t count) {
    int32_t first = QT_PINNED;
    for (int64_t index = 0; index < count; index++) {
        int32_t root = qt_variable_root(&work->channels->variables, ids[index]);
        if (root != QT_PINNED) {
            first = first ? first : root;
            qt_variables_join(&work->groups, first, root);
        }
    }
    return first;
}

/* What is pinned throughout goes to the first set, which is dropped. */
static qt_set *set_of(finder *work, const int32_t *ids, int64_t count) {
    int32_t member = group(work, ids, count);
    size_t *place = &work->places[qt_variable_root(&work->groups, member)];
    if (!*place) {
        QT_PUSH(work->arena, work->sets, (qt_set){0});
        *place = work->sets.count;
    }
    return &work->sets.items[*place - 1];
}

static void form_groups(finder *work) {
    for (size_t index = 0; index < work->roundings.count; index++) {
        group(work, work->roundings.items[index].ids, work->roundings.items[index].count);
    }
    for (size_t index = 0; index < work->channels->sites.count; index++) {
        const qt_site *site = work->channels->sites.items[index];
        group(work, site->inputs.ids, site->input->count);
        group(work, site->outputs.ids, site->result->count);
    }
}

qt_sets qt_find_sets(qt_channels *channels, const qt_stats *stats) {
    qt_arena *arena = channels->variables.arena;
    size_t count = channels->variables.parents.count;
    finder work = {channels, stats, arena, qt_variables_create(arena, count),
                   .places = QT_NEW_ARRAY(arena, size_t, count)};
    find_roundings(&work);
    form_groups(&work);
    channels->scales = QT_NEW_ARRAY(arena, float, count);
    for (int32_t variable = 0; variable < (int32_t)count; variable++) {
        channels->scales[variable] = 1;
        if (qt_variable_root(&channels->variables, variable) == variable) {
            qt_set *set = set_of(&work, &variable, 1);
            QT_PUSH(arena, set->variables, variable);
        }
    }
    for (size_t index = 0; index < work.roundings.count; index++) {
        qt_rounding rounding = work.roundings.items[index];
        qt_set *set = set_of(&work, rounding.ids, rounding.count);
        QT_PUSH(arena, set->roundings, rounding);
    }
    for (size_t index = 0; index < channels->sites.count; index++) {
        qt_site *site = channels->sites.items[index];
        qt_set *set = set_of(&work, site->inputs.ids, site->input->count);
        QT_PUSH(arena, set->sinks, site);
        set = set_of(&work, site->outputs.ids, site->result->count);
        QT_PUSH(arena, set->sources, site);
    }
    for (size_t index = 0; index < channels->multipliers.count; index++) {
        qt_labels labels = channels->multipliers.items[index].labels;
        set_of(&work, labels.ids, count_of(labels))->needs_mul = true;
    }
    return (qt_sets){work.sets.items + 1, work.sets.count - 1, work.sets.count - 1};
}

static int by_size(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float *logarithms(qt_arena *scratch, const qt_set *set, const float *by_variable) {
    size_t count = set->variables.count;
    float *numbers = QT_NEW_ARRAY(scratch, float, count);
    float *alive = QT_NEW_ARRAY(scratch, float, count);
    size_t alive_count = 0;
    for (size_t index = 0; by_variable && index < count; index++) {
        float number = by_variable[set->variables.items[index]];
        if (number > 0 && number <= FLT_MAX) {
            numbers[index] = alive[alive_count++] = number;
        }
    }
    qsort(alive, alive_count, sizeof *alive, by_size);
    float least = alive_count ? QT_MAX(alive[alive_count / 2] * LEAST_OF_MEDIAN, FLT_MIN) : 1;
    for (size_t index = 0; index < count; index++) {
        numbers[index] = QT_MAX(numbers[index], least);
    }
    qt_log(numbers, numbers, (int64_t)count);
    return numbers;
}

static float widest_ratio(const qt_set *set) {
    const qt_sites *sites = set->sinks.count ? &set->sinks : &set->sources;
    bool is_half = sites->count && sites->items[0]->layer->stored->constant.dtype == QT_FLOAT16;
    return is_half ? WIDEST_HALF_RATIO : WIDEST_RATIO;
}

/* The common factor with which no rounded value outgrows its range, and one fills it. */
static float growth(const qt_channels *channels, const qt_set *set) {
    float most = 0;
    for (size_t index = 0; index < set->roundings.count; index++) {
        const qt_rounding *rounding = &set->roundings.items[index];
        float before = 0;
        float after = 0;
        for (int64_t channel = 0; channel < rounding->count; channel++) {
            float reach = qt_range_reach(rounding->ranges[channel]);
            int32_t root = qt_variable_root(&channels->variables, rounding->ids[channel]);
            before = QT_MAX(before, reach);
            after = root == QT_PINNED ? after : QT_MAX(after, reach / channels->scales[root]);
        }
        most = before > 0 ? QT_MAX(most, after / before) : most;
    }
    return most;
}

static void put_scales(qt_channels *channels, const qt_set *set, const float *scales,
                       float factor) {
    for (size_t index = 0; index < set->variables.count; index++) {
        channels->scales[set->variables.items[index]] = scales ? scales[index] * factor : 1;
    }
}

static void try_strength(qt_channels *channels, const qt_set *set, const float *spread,
                         const float *weight, float strength, float *scales) {
    size_t count = set->variables.count;
    float top = -INFINITY;
    for (size_t index = 0; index < count; index++) {
        scales[index] = strength * spread[index] - (1 - strength) * weight[index];
        top = QT_MAX(top, scales[index]);
    }
    for (size_t index = 0; index < count; index++) {
        scales[index] -= top;
    }
    qt_exp(scales, scales, (int64_t)count);
    float floor = 1 / widest_ratio(set);
    float least = 1;
    for (size_t index = 0; index < count; index++) {
        scales[index] = QT_MAX(scales[index], floor);
        least = QT_MIN(least, scales[index]);
    }
    put_scales(channels, set, scales, 1);
    /* Where no range is known, values may only shrink. */
    float factor = growth(channels, set);
    put_scales(channels, set, scales, factor > 0 ? QT_MAX(factor, floor) : 1 / least);
}

void qt_search_scales(qt_arena *scratch, qt_channels *channels, const qt_set *set,
                      const qt_search *search) {
    size_t count = set->variables.count;
    float *scales = QT_NEW_ARRAY(scratch, float, count);
    float *best = NULL;
    double least = search->cost(search->context, false);
    least *= set->needs_mul ? WORTH_A_MUL : WORTH_SCALING;
    for (size_t index = 0; index < search->family_count; index++) {
        const qt_family *family = &search->families[index];
        const float *spread = logarithms(scratch, set, family->spread);
        const float *weight = logarithms(scratch, set, family->weight);
        if (search->strength > 0) {
            try_strength(channels, set, spread, weight, (float)search->strength, scales);
            if (!set->needs_mul || search->cost(search->context, true) < least) {
                return;
            }
            break;
        }
        for (size_t step = 0; step < family->count; step++) {
            try_strength(channels, set, spread, weight, family->strengths[step], scales);
            double cost = search->cost(search->context, true);
            if (cost < least) {
                least = cost;
                best = best ? best : QT_NEW_ARRAY(scratch, float, count);
                for (size_t place = 0; place < count; place++) {
                    best[place] = channels->scales[set->variables.items[place]];
                }
            }
        }
    }
    put_scales(channels, set, best, 1);
}
