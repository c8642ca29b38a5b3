/* Observers: from statistics or weights to ranges, and from ranges to scales. */
#ifndef QT_CALIB_OBSERVERS_OBSERVER_H
#define QT_CALIB_OBSERVERS_OBSERVER_H

#include "core/calib/stats/stats.h"

typedef struct {
    float scale;
    int32_t zero_point;
} qt_scale;

/* A scale as the file will hold it. Whatever changes a weight's scales passes them through this
 * before it chooses codes. The sign is kept, and the result is finite and not 0. */
float qt_stored_scale(const qt_grid *grid, float scale);

/* The range is first widened to hold 0. The scale is a stored one, finite for any finite range,
 * and positive unless the grid has signed scales. */
qt_scale qt_scale_for(const qt_grid *grid, qt_range range);

/* The spec's range for a value that has one (qt_value_stats_range), as if the value were first
 * clamped to `clamp_range`. A range that is not `fixed` stays within what was seen, widened to 0.
 * The fixed observer takes NULL statistics. Fails if they lack what the observer needs. */
qt_status qt_observe_activation(const qt_spec *spec, const qt_grid *grid,
                                const qt_value_stats *stats, qt_range clamp_range, qt_range *range,
                                qt_error *error);

/* Completes an encoding whose axis and block are set: type, limits, scales and zero points, which
 * the caller releases. The weight is finite, of any float type, and may be unaligned. */
qt_status qt_observe_weight(const qt_spec *spec, const qt_grid *grid, const qt_tensor *weight,
                            qt_encoding *encoding, qt_error *error);

#endif
