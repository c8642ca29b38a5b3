/* A layer's stored weight against its float one. It needs no data. */
#ifndef QT_MEASURE_WEIGHTS_H
#define QT_MEASURE_WEIGHTS_H

#include "core/measure/difference.h"
#include "core/measure/twin.h"

typedef struct {
    qt_difference difference; /* empty if the stored form is not understood */
    qt_dtype dtype;           /* QT_UNDEFINED if unknown */
    bool has_granularity;
    qt_granularity granularity;
    bool has_large_codes; /* int8 codes beyond 64 in size, two of whose products may overflow */
} qt_weight_figures;

qt_weight_figures qt_measure_weight(const qt_twin *twin);

#endif
