/* Running batches through a model into statistics. */
#ifndef QT_CALIB_STATS_COLLECT_H
#define QT_CALIB_STATS_COLLECT_H

#include "core/calib/stats/state.h"
#include "core/interp/program.h"

/* Watches every computed value with all that any qconfig could ask for. */
void qt_stats_watch_all(qt_stats *stats, const qt_model *model);

typedef struct {
    const qt_model *model;
    const qt_program *program;
    const qt_map *wanted; /* the statistics to add to, by name */
    const qt_batch *batches;
    const size_t *indices; /* of each among the statistics' batches; NULL to count from 0 */
    size_t count;
} qt_watch_request;

/* Runs batches that are in memory into statistics. */
qt_status qt_watch_batches(const qt_watch_request *request, qt_error *error);

/* Whether an algorithm of the qconfig reads the ranges of channels. */
bool qt_needs_channels(const qt_qconfig *qconfig);

/* `source` is the data's fingerprint. `pauses` may be NULL. */
qt_status qt_stats_collect(qt_stats *stats, const qt_model *model, qt_dataset *dataset,
                           uint64_t source, const qt_pauses *pauses, qt_error *error);

#endif
