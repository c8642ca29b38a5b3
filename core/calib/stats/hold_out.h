/* Takes batches back out of finished statistics: the validation batches, so that what is measured
 * on them predicts new data, and outliers, which would set every range.
 *
 * Which batches those are is known only once all shards are merged, so calibration sees them like
 * any other. Histograms are counts, from which theirs are subtracted; a value's range is joined
 * again from the other batches' ranges; and where a channel's extreme came from them, that of the
 * retained training batches takes its place. */
#ifndef QT_CALIB_STATS_HOLD_OUT_H
#define QT_CALIB_STATS_HOLD_OUT_H

#include "core/calib/stats/stats.h"

/* Names the outliers in a warning and retains none of them. Ranges change only if the plan's
 * qconfig has `calibration.hold_out`. The arena owns the result, which borrows from `stats`. */
qt_status qt_stats_hold_out(qt_arena *arena, const qt_plan *plan, const qt_stats *stats,
                            const qt_stats **result, qt_error *error);

#endif
