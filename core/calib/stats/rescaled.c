#include "core/calib/stats/rescaled.h"

#include "core/calib/stats/collect.h"

#include <float.h>
#include <stdlib.h>

enum {
    MAX_TAIL_POINTS = 16,
    LEAST_BATCHES = 16, /* that are run for new histograms; or half of the retained ones */
};

/* For what the other batches would have added to a range that only the retained ones give. */
static const float UNSEEN_MARGIN = 1.25F;

const qt_range *qt_stats_channel_ranges(const qt_stats *stats, const char *name, int64_t *count) {
    const qt_value_stats *found = qt_stats_find(stats, name);
    *count = found ? QT_MAX(found->channel_count, 0) : 0;
    return *count ? found->channels : NULL;
}

const qt_range *qt_stats_channels(const qt_stats *stats, const char *name, const qt_shape *shape,
                                  int *axis) {
    int64_t count = 0;
    const qt_range *ranges = qt_stats_channel_ranges(stats, name, &count);
    if (!ranges) {
        return NULL;
    }
    *axis = qt_stats_find(stats, name)->channel_axis;
    *axis += *axis < 0 ? shape->rank : 0;
    return *axis >= 0 && *axis < shape->rank && shape->dims[*axis] == count ? ranges : NULL;
}

/* All of them, if fewer might miss a branch. */
static size_t count_to_run(const qt_stats *stats, const qt_model *model) {
    QT_EACH_NODE (node, model->graph) {
        if (qt_node_has_subgraph(node)) {
            return stats->retained_count;
        }
    }
    return QT_MIN(stats->retained_count, QT_MAX(LEAST_BATCHES, stats->retained_count / 2));
}

static qt_status run_retained(const qt_stats *stats, const qt_model *copy, const qt_map *wanted,
                              qt_error *error) {
    QT_SCRATCH(scratch);
    size_t count = count_to_run(stats, copy);
    qt_batch *batches = QT_NEW_ARRAY(&scratch, qt_batch, count);
    size_t *indices = QT_NEW_ARRAY(&scratch, size_t, count);
    for (size_t index = 0; index < count; index++) {
        batches[index] = stats->retained[index * stats->retained_count / count];
        indices[index] = stats->retained_indices[index * stats->retained_count / count];
    }
    qt_watch_request request = {copy, NULL, wanted, batches, indices, count};
    QT_TRY(qt_program_create(&scratch, copy, &request.program, error));
    return qt_watch_batches(&request, error);
}

/* Each retained sample stands for `share` batches. About so many of the others went beyond all the
 * retained ones, most of them by little and one as far as `end`. */
static void add_tail(qt_histogram *histogram, float start, float end, int share) {
    for (int point = 1; start != end && point <= share; point++) {
        float way = (float)point / (float)share;
        float number = start + (end - start) * way * way;
        number = QT_CLAMP(number, QT_MIN(start, end), QT_MAX(start, end));
        qt_histogram_count(histogram, &number, 1);
    }
}

static void add_tails(qt_histogram *histogram, qt_range retained, qt_range whole, int share) {
    if (!qt_range_is_empty(retained) && !qt_range_is_empty(whole)) {
        qt_histogram_cover(histogram, whole);
        add_tail(histogram, retained.max, QT_MAX(whole.max, retained.max), share);
        add_tail(histogram, retained.min, QT_MIN(whole.min, retained.min), share);
    }
}

static void repeat_counts(qt_histogram *histogram, int share) {
    for (int sign = 0; sign < 2; sign++) {
        for (int bin = 0; bin < QT_SIDE_BINS; bin++) {
            histogram->sides[sign].counts[bin] *= (uint64_t)share;
        }
    }
}

static void extend_by_margin(qt_value_stats *value, int share) {
    qt_range retained = value->range;
    if (share > 1) {
        qt_range wider = {QT_MAX(retained.min * UNSEEN_MARGIN, -FLT_MAX),
                          QT_MIN(retained.max * UNSEEN_MARGIN, FLT_MAX)};
        value->range = qt_range_is_empty(retained) ? retained : qt_range_join(retained, wider);
    }
    if (value->histogram) {
        add_tails(value->histogram, retained, value->range, share);
    }
}

/* The retained samples' own extremes differ from these by rounding at most, and are left out so
 * that nothing depends on whether the batches were run. */
static void extend_by_channels(qt_value_stats *value, const qt_value_stats *original,
                               const float *divisors, int share) {
    int64_t count = original->channel_count;
    qt_range *channels = qt_allocate((size_t)count, sizeof *channels);
    value->range = QT_EMPTY_RANGE;
    for (int64_t channel = 0; channel < count; channel++) {
        qt_range range = original->channels[channel];
        channels[channel] =
            (qt_range){range.min / divisors[channel], range.max / divisors[channel]};
        value->range = qt_range_join(value->range, channels[channel]);
        if (value->histogram && value->channel_count == count) {
            add_tails(value->histogram, value->channels[channel], channels[channel], share);
        }
    }
    free(value->channels);
    value->channels = channels;
    value->channel_count = count;
}

static void extend_to_all_batches(const qt_stats *stats, const qt_rescaled_value *change, int share,
                                  qt_value_stats *value) {
    const qt_value_stats *original = qt_stats_find(stats, change->original);
    if (value->histogram) {
        repeat_counts(value->histogram, share);
    }
    if (change->divisors) {
        extend_by_channels(value, original, change->divisors, share);
    } else {
        extend_by_margin(value, share);
    }
    value->left_out += original ? original->left_out : 0;
}

/* Returns those that need the retained samples. */
static qt_map watch_afresh(qt_arena *scratch, const qt_stats *stats,
                           const qt_rescaled_values *values, qt_stats *result) {
    qt_map wanted = {0};
    for (size_t index = 0; index < values->count; index++) {
        const qt_rescaled_value *change = &values->items[index];
        const qt_value_stats *observed = qt_stats_find(stats, change->observed);
        if (!observed && !change->divisors) {
            continue;
        }
        unsigned watches = observed ? observed->watches & ~(unsigned)QT_WATCH_CHANNELS : 0;
        qt_value_stats *value = qt_stats_watch(result, change->name, watches);
        if (change->divisors) {
            value->watches |= QT_WATCH_CHANNELS;
            value->channel_axis = qt_stats_find(stats, change->original)->channel_axis;
        }
        if (watches || !change->divisors) {
            qt_map_put(&wanted, scratch, value->name, value);
        }
    }
    return wanted;
}

qt_status qt_stats_rescale(qt_arena *arena, const qt_stats *stats, const qt_model *copy,
                           const qt_rescaled_values *values, bool is_quantized,
                           const qt_stats **rescaled, qt_error *error) {
    qt_stats *result = qt_arena_copy(arena, stats, 1, sizeof *result);
    qt_stats_forget_values(result, arena);
    QT_SCRATCH(scratch);
    qt_map wanted = watch_afresh(&scratch, stats, values, result);
    if (is_quantized && wanted.count) {
        QT_TRY(run_retained(stats, copy, &wanted, error));
    }
    int64_t batches_for_each = qt_divide_up((int64_t)(stats->batches.count - stats->excluded_count),
                                            (int64_t)count_to_run(stats, copy));
    for (size_t index = 0; index < values->count; index++) {
        qt_value_stats *value = qt_map_get(&result->by_name, values->items[index].name);
        if (value) {
            extend_to_all_batches(stats, &values->items[index],
                                  (int)QT_MIN(batches_for_each, MAX_TAIL_POINTS), value);
        }
    }
    for (size_t index = 0; index < stats->values.count; index++) {
        qt_value_stats *value = stats->values.items[index];
        if (!qt_stats_find(result, value->name)) {
            qt_stats_add_value(result, value);
        }
    }
    *rescaled = result;
    return QT_OK;
}
