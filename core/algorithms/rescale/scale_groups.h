/* Variables whose scales bear on one another, because they meet in a quantized value or in a layer.
 * The arena of the variables owns the groups. */
#ifndef QT_ALGORITHMS_RESCALE_SCALE_GROUPS_H
#define QT_ALGORITHMS_RESCALE_SCALE_GROUPS_H

#include "core/algorithms/rescale/layers.h"

/* A value that is quantized with one scale. */
typedef struct {
    int64_t count;
    const int32_t *ids;
    const qt_value *value;
    int axis;
    const qt_range *seen;   /* in its channels, over all the calibration data */
    const qt_range *ranges; /* to be expected of them */
    qt_grid grid;
    qt_range clamp_range;
    bool loses_clamp; /* a Mul would part it from the reader that narrows `clamp_range` */
} qt_quantized_channels;

typedef struct {
    QT_VEC(int32_t) variables; /* roots */
    qt_scalable_layers sinks;
    qt_scalable_layers sources;
    QT_VEC(qt_quantized_channels) activations;
    bool needs_mul;
} qt_scale_group;
typedef QT_VEC(qt_scale_group) qt_scale_groups;

/* In the order of the graph. This also sets every scale to 1. */
qt_scale_groups qt_find_scale_groups(qt_channels *channels, const qt_stats *stats);

#endif
