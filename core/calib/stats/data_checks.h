/* Data checks: signs that the calibration data is not what the user meant to give. */
#ifndef QT_CALIB_STATS_DATA_CHECKS_H
#define QT_CALIB_STATS_DATA_CHECKS_H

#include "core/calib/stats/state.h"

/* The QT_BATCH_ bits of the checks that it fails. */
unsigned qt_check_batch(const qt_batch *batch);

/* `sizes` has the largest magnitude of each input in each batch, input by input; 0 says nothing.
 * The result is by batch: the few that a wide gap parts from the rest in some input. */
bool *qt_find_outliers(qt_arena *arena, const double *sizes, size_t inputs, size_t batches);
/* `fate` says what becomes of them. */
void qt_warn_of_outliers(const qt_strings *origins, const char *fate);

/* For sorted statistics. A lone shard, for one, does not need many batches. */
void qt_warn_of_failed_checks(const qt_stats *stats, bool needs_many);

#endif
