/* What calibration learns about values, in a form that merges exactly: the result does not depend
 * on the order of the batches, on threads or on shards. The arena that it was made in owns it. */
#ifndef QT_CALIB_STATS_STATS_H
#define QT_CALIB_STATS_STATS_H

#include "core/data/dataset.h"
#include "core/plan/plan.h"

typedef struct qt_stats qt_stats;
typedef struct qt_value_stats qt_value_stats;

/* NULL if the value was not watched, or `stats` is NULL. */
const qt_value_stats *qt_stats_find(const qt_stats *stats, const char *name);
/* False if no batch reached the value, or none gave it an element that may set a range. */
bool qt_value_stats_range(const qt_value_stats *stats, qt_range *range);

uint64_t qt_stats_batch_count(const qt_stats *stats);
enum {
    QT_VALIDATE_EVERY = 4, /* of the retained samples */
    QT_LEAST_EVIDENCE = 4, /* batches that a verdict takes */
};

/* The retained samples, in order of position; none if `stats` is NULL. */
const qt_batch *qt_stats_retained(const qt_stats *stats, size_t *count);
/* The validation batches that hold_out.h has taken from them, if any. */
const qt_batch *qt_stats_held_out(const qt_stats *stats, size_t *count);
/* What a retained sample gave a value whose observer watches each batch; empty if nothing. */
qt_range qt_stats_retained_range(const qt_stats *stats, const char *name, size_t index);

/* Runs the data through the model, gathering only what the plan's observers need. */
qt_status qt_calibrate_for_plan(qt_arena *arena, const qt_plan *plan, qt_dataset *dataset,
                                const qt_stats **stats, qt_error *error);

/* Reads and merges statistics files, which must all be of this model. */
qt_status qt_stats_load(qt_arena *arena, const qt_model *model, const qt_strings *paths,
                        const qt_stats **stats, qt_error *error);

#endif
