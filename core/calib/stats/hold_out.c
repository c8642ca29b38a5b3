#include "core/calib/stats/hold_out.h"

#include "core/base/progress.h"
#include "core/calib/stats/collect.h"
#include "core/calib/stats/data_checks.h"

/* By batch. Each input is looked at by itself. */
static bool *find_outliers(qt_arena *arena, const qt_stats *stats, const qt_graph *graph) {
    size_t count = stats->batches.count;
    double *sizes = QT_NEW_ARRAY(arena, double, graph->inputs.count *count);
    for (size_t index = 0; index < graph->inputs.count; index++) {
        const qt_value_stats *input = qt_stats_find(stats, graph->inputs.items[index]->name);
        if (!input || input->elements <= count) { /* a scalar is a setting, not a sample */
            continue;
        }
        for (size_t batch = 0; batch < count; batch++) {
            qt_range range = qt_value_stats_batch_range(input, batch);
            sizes[index * count + batch] = qt_range_reach(qt_range_with_zero(range));
        }
    }
    return qt_find_outliers(arena, sizes, graph->inputs.count, count);
}

/* Leaves the retained batches that are not excluded, and returns how many batches are. */
static size_t drop_excluded(qt_stats *stats, const bool *is_excluded) {
    qt_batch *batches = QT_NEW_ARRAY(stats->arena, qt_batch, stats->retained_count);
    size_t *indices = QT_NEW_ARRAY(stats->arena, size_t, stats->retained_count);
    size_t kept = 0;
    for (size_t index = 0; index < stats->retained_count; index++) {
        if (!is_excluded[stats->retained_indices[index]]) {
            batches[kept] = stats->retained[index];
            indices[kept++] = stats->retained_indices[index];
        }
    }
    stats->retained = batches;
    stats->retained_indices = indices;
    stats->retained_count = kept;
    size_t excluded = 0;
    for (size_t batch = 0; batch < stats->batches.count; batch++) {
        excluded += is_excluded[batch];
    }
    return excluded;
}

/* Their repeats are excluded with them. */
static void choose_validation(qt_stats *stats, bool *is_excluded) {
    size_t count = stats->retained_count / QT_VALIDATE_EVERY;
    qt_batch *batches = QT_NEW_ARRAY(stats->arena, qt_batch, count);
    stats->validation = batches;
    stats->validation_count = count < QT_LEAST_EVIDENCE ? 0 : count;
    for (size_t index = 0; index < stats->validation_count; index++) {
        batches[index] = stats->retained[(index + 1) * QT_VALIDATE_EVERY - 1];
        for (size_t batch = 0; batch < stats->batches.count; batch++) {
            is_excluded[batch] |= stats->batches.items[batch].hash == batches[index].hash;
        }
    }
}

/* New statistics of these batches, with those of `watches` that each value of `whole` has. */
static qt_status observe(qt_arena *arena, const qt_stats *whole, unsigned watches,
                         qt_watch_request request, qt_stats **part, qt_error *error) {
    *part = qt_stats_create(arena, 0, 0);
    for (size_t index = 0; index < whole->values.count; index++) {
        const qt_value_stats *value = whole->values.items[index];
        if (value->watches & watches) {
            qt_stats_watch(*part, value->name, value->watches & watches)->channel_axis =
                value->channel_axis;
        }
    }
    request.wanted = &(*part)->by_name;
    return request.wanted->count ? qt_watch_batches(&request, error) : QT_OK;
}

static qt_range channel_of(const qt_value_stats *value, int64_t channel, int64_t count) {
    return value && value->channel_count == count ? value->channels[channel] : QT_EMPTY_RANGE;
}

static void take_out_of_channels(qt_value_stats *rest, const qt_value_stats *held,
                                 const qt_value_stats *train) {
    for (int64_t channel = 0; channel < rest->channel_count; channel++) {
        qt_range *range = &rest->channels[channel];
        qt_range theirs = channel_of(held, channel, rest->channel_count);
        qt_range known = channel_of(train, channel, rest->channel_count);
        if (!qt_range_is_empty(known)) {
            range->min =
                range->min == theirs.min || range->min < rest->range.min ? known.min : range->min;
            range->max =
                range->max == theirs.max || range->max > rest->range.max ? known.max : range->max;
        }
        *range = qt_range_is_empty(*range) ? *range : qt_range_clamp(*range, rest->range);
    }
}

static qt_value_stats *take_out(const qt_stats *result, qt_value_stats *whole,
                                const bool *is_excluded, const qt_stats *validation,
                                const qt_stats *train) {
    qt_value_stats *rest = qt_value_stats_create(result->arena, whole->name);
    const qt_value_stats *held = qt_stats_find(validation, whole->name);
    for (size_t batch = 0; batch < QT_MIN(result->batches.count, whole->batch_capacity); batch++) {
        if (!is_excluded[batch]) {
            qt_value_stats_join_batch(rest, batch, whole->batch_ranges[batch]);
            rest->range = qt_range_join(rest->range, whole->batch_ranges[batch]);
        }
    }
    if (qt_range_is_empty(rest->range)) { /* a branch that only they took still needs a range */
        return whole;
    }
    rest->watches = whole->watches;
    rest->elements = whole->elements - (held ? QT_MIN(held->elements, whole->elements - 1) : 0);
    rest->left_out = whole->left_out;
    rest->channel_axis = whole->channel_axis;
    qt_value_stats_join_channels(rest, whole->channels, whole->channel_count);
    take_out_of_channels(rest, held, qt_stats_find(train, whole->name));
    if (whole->histogram) {
        rest->histogram =
            qt_histogram_without(whole->histogram, held ? held->histogram : NULL, rest->range);
    }
    return rest;
}

static qt_status take_out_of_ranges(const qt_plan *plan, const qt_stats *stats,
                                    const bool *is_excluded, qt_stats *result, qt_error *error) {
    QT_SCRATCH(scratch);
    QT_STAGE("holding feeds out", 0.03);
    unsigned channels = qt_needs_channels(plan->qconfig) ? QT_WATCH_CHANNELS : 0;
    qt_watch_request request = {plan->model, .batches = result->validation,
                                .count = result->validation_count};
    qt_stats *validation = NULL;
    qt_stats *train = NULL;
    QT_TRY(qt_program_create(&scratch, plan->model, &request.program, error));
    QT_TRY(observe(&scratch, stats, QT_WATCH_HISTOGRAM | channels, request, &validation, error));
    request.batches = result->retained;
    request.count = result->retained_count;
    QT_TRY(observe(&scratch, stats, channels, request, &train, error));
    qt_stats_forget_values(result, result->arena);
    for (size_t index = 0; index < stats->values.count; index++) {
        qt_stats_add_value(
            result, take_out(result, stats->values.items[index], is_excluded, validation, train));
    }
    return QT_OK;
}

qt_status qt_stats_hold_out(qt_arena *arena, const qt_plan *plan, const qt_stats *stats,
                            const qt_stats **result, qt_error *error) {
    QT_SCRATCH(scratch);
    bool holds_out = plan->qconfig->calibration.hold_out;
    qt_stats *rest = qt_arena_copy(arena, stats, 1, sizeof *rest);
    rest->arena = arena;
    *result = rest;
    bool *is_excluded = find_outliers(&scratch, stats, plan->model->graph);
    qt_strings outliers = {0};
    for (size_t batch = 0; batch < stats->batches.count; batch++) {
        const char *origin = stats->batches.items[batch].origin;
        if (is_excluded[batch]) {
            QT_PUSH(&scratch, outliers,
                    *origin ? origin : qt_format(&scratch, "feed %zu", batch + 1));
        }
    }
    qt_warn_of_outliers(&outliers, holds_out || !qt_plan_needs_data(plan)
                                       ? "left out of calibration"
                                       : "still in the ranges, as calibration.hold_out is off");
    drop_excluded(rest, is_excluded);
    if (!holds_out) {
        return QT_OK;
    }
    choose_validation(rest, is_excluded);
    rest->excluded_count = drop_excluded(rest, is_excluded);
    return rest->excluded_count ? take_out_of_ranges(plan, stats, is_excluded, rest, error) : QT_OK;
}
