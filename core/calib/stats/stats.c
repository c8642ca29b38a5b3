#include "core/calib/stats/state.h"

#include <stdlib.h>

static void release_reservoir(void *reservoir) {
    qt_reservoir_release(reservoir);
}

qt_stats *qt_stats_create(qt_arena *arena, uint64_t keep_batches, uint64_t keep_bytes) {
    qt_stats *stats = QT_NEW(arena, qt_stats);
    stats->arena = arena;
    stats->reservoir = (qt_reservoir){.max_batches = keep_batches, .max_bytes = keep_bytes};
    qt_arena_defer(arena, release_reservoir, &stats->reservoir);
    return stats;
}

void qt_stats_forget_values(qt_stats *stats, qt_arena *arena) {
    stats->arena = arena;
    stats->by_name = (qt_map){0};
    memset(&stats->values, 0, sizeof stats->values);
}

void qt_stats_add_value(qt_stats *stats, qt_value_stats *value) {
    qt_map_put(&stats->by_name, stats->arena, value->name, value);
    QT_PUSH(stats->arena, stats->values, value);
}

qt_value_stats *qt_stats_watch(qt_stats *stats, const char *name, unsigned watches) {
    qt_value_stats *value = qt_map_get(&stats->by_name, name);
    if (!value) {
        value = qt_value_stats_create(stats->arena, qt_copy_text(stats->arena, name));
        qt_stats_add_value(stats, value);
    }
    value->watches |= watches;
    return value;
}

size_t qt_stats_add_batch(qt_stats *stats, uint64_t source, const qt_batch *batch,
                          unsigned failed_checks) {
    const char *origin = batch->origin ? qt_copy_text(stats->arena, batch->origin) : "";
    QT_PUSH(stats->arena, stats->batches,
            (qt_batch_record){{source, batch->position}, batch->hash, failed_checks, origin});
    return stats->batches.count - 1;
}

size_t qt_stats_reached_count(const qt_stats *stats) {
    size_t count = 0;
    for (size_t index = 0; index < stats->values.count; index++) {
        count += stats->values.items[index]->elements > 0;
    }
    return count;
}

typedef struct {
    qt_batch_record record;
    size_t index;
} arrival;

static int by_place(const void *a, const void *b) {
    return qt_place_compare(&((const arrival *)a)->record.place,
                            &((const arrival *)b)->record.place);
}

static void reorder_ranges(qt_value_stats *value, const arrival *order, size_t count) {
    qt_range *ranges = qt_allocate(count, sizeof *ranges);
    for (size_t index = 0; index < count; index++) {
        ranges[index] = qt_value_stats_batch_range(value, order[index].index);
    }
    free(value->batch_ranges);
    value->batch_ranges = ranges;
    value->batch_capacity = count;
}

void qt_stats_sort(qt_stats *stats) {
    size_t count = stats->batches.count;
    arrival *order = qt_allocate(count, sizeof *order);
    for (size_t index = 0; index < count; index++) {
        order[index] = (arrival){stats->batches.items[index], index};
    }
    qsort(order, count, sizeof *order, by_place);
    for (size_t index = 0; index < count; index++) {
        stats->batches.items[index] = order[index].record;
    }
    for (size_t index = 0; index < stats->values.count; index++) {
        if (stats->values.items[index]->batch_ranges) {
            reorder_ranges(stats->values.items[index], order, count);
        }
    }
    free(order);
    qt_reservoir_settle(&stats->reservoir);
}

void qt_stats_finish(qt_stats *stats) {
    qt_stats_sort(stats);
    const qt_retained_batch *retained = qt_reservoir_in_order(stats->arena, &stats->reservoir);
    qt_batch *batches = QT_NEW_ARRAY(stats->arena, qt_batch, stats->reservoir.count);
    size_t *indices = QT_NEW_ARRAY(stats->arena, size_t, stats->reservoir.count);
    for (size_t index = 0, record = 0; index < stats->reservoir.count; index++) {
        qt_place place = {retained[index].source, retained[index].batch.position};
        while (record < stats->batches.count &&
               qt_place_compare(&stats->batches.items[record].place, &place) < 0) {
            record++;
        }
        batches[index] = retained[index].batch;
        indices[index] = record;
    }
    stats->retained = batches;
    stats->retained_indices = indices;
    stats->retained_count = stats->reservoir.count;
}

const qt_value_stats *qt_stats_find(const qt_stats *stats, const char *name) {
    return stats ? qt_map_get(&stats->by_name, name) : NULL;
}

uint64_t qt_stats_batch_count(const qt_stats *stats) {
    return stats->batches.count;
}

const qt_batch *qt_stats_retained(const qt_stats *stats, size_t *count) {
    *count = stats ? stats->retained_count : 0;
    return stats ? stats->retained : NULL;
}

const qt_batch *qt_stats_held_out(const qt_stats *stats, size_t *count) {
    *count = stats ? stats->validation_count : 0;
    return stats ? stats->validation : NULL;
}

qt_range qt_stats_retained_range(const qt_stats *stats, const char *name, size_t index) {
    QT_ASSERT(index < stats->retained_count);
    const qt_value_stats *value = qt_stats_find(stats, name);
    return value ? qt_value_stats_batch_range(value, stats->retained_indices[index])
                 : QT_EMPTY_RANGE;
}
