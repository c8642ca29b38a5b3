/* The elements of an output of values that count, for scoring it and for finding its scales. */
#ifndef QT_FIDELITY_KINDS_VALUES_H
#define QT_FIDELITY_KINDS_VALUES_H

#include "core/fidelity/kinds/metrics.h"

typedef struct {
    qt_channel_layout layout;
    float *values; /* NAN where the element is padding, a mask, or ruled out by `where` */
} qt_counted_values;

/* Of the float model's output. False if its channels are not the layout's. */
bool qt_counted_values_of(qt_arena *arena, const qt_output_spec *output, const qt_results *results,
                          qt_counted_values *counted);

#endif
