/* Outputs that score classes, and the class that each of their rows picks. */
#ifndef QT_METRICS_TOP1_H
#define QT_METRICS_TOP1_H

#include "core/graph/graph.h"

typedef struct {
    int64_t *picks;
    size_t count; /* 0 if the output does not look like class scores */
    int64_t classes;
} qt_decisions;

/* Class scores are floats shaped [classes] or [rows, classes], perhaps with more axes of size 1,
 * or of rank 3 if they come from a Softmax or are named as logits. */
qt_decisions qt_decisions_of(qt_arena *arena, const qt_value *output, const qt_tensor *scores);

typedef struct {
    uint64_t decisions; /* 0 if the output does not look like class scores */
    uint64_t agreed;
} qt_agreement;

qt_agreement qt_agreement_of(qt_decisions wanted, qt_decisions made);

#endif
