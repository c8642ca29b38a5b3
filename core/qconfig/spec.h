/* What a qconfig says about one side of a layer, once all rules have been applied. */
#ifndef QT_QCONFIG_SPEC_H
#define QT_QCONFIG_SPEC_H

#include "core/tensor/dtype.h"

typedef enum {
    QT_OBSERVER_MINMAX,
    QT_OBSERVER_ABSMAX,
    QT_OBSERVER_MOVING_AVERAGE,
    QT_OBSERVER_PERCENTILE,
    QT_OBSERVER_HISTOGRAM,
    QT_OBSERVER_ENTROPY,
    QT_OBSERVER_MSE,
    QT_OBSERVER_FIXED,
    QT_OBSERVER_DYNAMIC,
    QT_OBSERVER_GROUPWISE,
    QT_OBSERVER_COUNT,
} qt_observer;

typedef enum {
    QT_PER_TENSOR,
    QT_PER_CHANNEL,
    QT_PER_GROUP,
} qt_granularity;

typedef enum {
    QT_REDUCE_IF_NEEDED, /* weights give up a bit only where the target's kernel would saturate */
    QT_REDUCE_NEVER,
    QT_REDUCE_ALWAYS,
} qt_reduce_range;

typedef struct {
    bool enabled; /* false for `null` */
    qt_observer observer;
    qt_dtype dtype; /* (u)int2, (u)int4, (u)int8, (u)int16, float8e4m3fn or float8e5m2 */
    bool symmetric;
    bool narrow_range; /* symmetric codes leave out the lowest: absmax / 127, not / 127.5 */
    qt_reduce_range reduce_range;
    qt_granularity granularity;
    int64_t group_size;
    double percentile;
    double averaging_constant;
    bool clip_peaks; /* the histogram observer may clip rare large values that reach an output */
    double min;      /* of the fixed observer */
    double max;
} qt_spec;

const char *qt_observer_name(qt_observer observer);
const char *qt_granularity_name(qt_granularity granularity);

#endif
