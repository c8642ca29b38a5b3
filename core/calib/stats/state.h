/* The inside of qt_stats, for the files of this folder. */
#ifndef QT_CALIB_STATS_STATE_H
#define QT_CALIB_STATS_STATE_H

#include "core/calib/stats/reservoir.h"
#include "core/calib/stats/value.h"

/* The data checks that a batch's inputs may fail. */
enum {
    QT_BATCH_CONSTANT = 1,
    QT_BATCH_NOT_FINITE = 2,
};

typedef struct {
    qt_place place;
    uint64_t hash;
    unsigned failed_checks;
    const char *origin; /* "" where a statistics file does not say */
} qt_batch_record;

struct qt_stats {
    qt_arena *arena;
    QT_VEC(qt_value_stats *) values;
    qt_map by_name;
    QT_VEC(qt_batch_record) batches; /* in order of arrival, until sorted */
    qt_reservoir reservoir;
    bool keeps_outputs;       /* with the retained samples, which spares the algorithms a run */
    const qt_batch *retained; /* once finished */
    const size_t *retained_indices; /* the place of each in `batches` */
    size_t retained_count;
    /* Set by hold_out.h, which takes them out of `retained`. */
    const qt_batch *validation;
    size_t validation_count;
    size_t excluded_count; /* of `batches`: those that no range comes from */
};

qt_stats *qt_stats_create(qt_arena *arena, uint64_t keep_batches, uint64_t keep_bytes);

/* For a shallow copy, which then gets values of its own in the arena, or borrows some. */
void qt_stats_forget_values(qt_stats *stats, qt_arena *arena);
void qt_stats_add_value(qt_stats *stats, qt_value_stats *value);

/* Adds to what is collected of the value of that name, which is copied. */
qt_value_stats *qt_stats_watch(qt_stats *stats, const char *name, unsigned watches);

/* Records a batch, without its tensors, and returns its index. */
size_t qt_stats_add_batch(qt_stats *stats, uint64_t source, const qt_batch *batch,
                          unsigned failed_checks);

/* How many values have held an element. */
size_t qt_stats_reached_count(const qt_stats *stats);

/* Puts the batches, with each value's ranges, in order of place, and settles the reservoir. */
void qt_stats_sort(qt_stats *stats);
/* After the last batch: makes the statistics ready for observers. */
void qt_stats_finish(qt_stats *stats);

#endif
