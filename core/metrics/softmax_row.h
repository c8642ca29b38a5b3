/* One row of a softmax, from which probabilities and divergences are read. */
#ifndef QT_METRICS_SOFTMAX_ROW_H
#define QT_METRICS_SOFTMAX_ROW_H

#include "core/base/memory.h"

#include <stdint.h>

/* The probability of a class is weights[class] / total. Logits that are not numbers give a total
 * that is not finite. */
typedef struct {
    int64_t size;
    float *shifted; /* the logits less the highest */
    float *weights;
    int64_t top; /* the first of the likeliest */
    double total;
    double log_total;
} qt_softmax_row;

/* The arena owns its arrays. */
qt_softmax_row qt_softmax_row_create(qt_arena *arena, int64_t size);
/* From the logits times `sharpness`. They may be the row's own `shifted`. */
void qt_softmax_row_set(qt_softmax_row *row, const float *logits, float sharpness);

/* Both in nats: the negative log-likelihood of a class, and the KL divergence of a row. */
double qt_softmax_nll(const qt_softmax_row *row, int64_t class);
double qt_softmax_divergence(const qt_softmax_row *reference, const qt_softmax_row *quantized);

#endif
