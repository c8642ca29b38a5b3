#include "core/metrics/softmax_row.h"

#include "core/kernels/functions.h"
#include "core/kernels/rows.h"

#include <math.h>

qt_softmax_row qt_softmax_row_create(qt_arena *arena, int64_t size) {
    return (qt_softmax_row){size, qt_arena_buffer(arena, (size_t)size, sizeof(float)),
                            qt_arena_buffer(arena, (size_t)size, sizeof(float))};
}

void qt_softmax_row_set(qt_softmax_row *row, const float *logits, float sharpness) {
    float highest = qt_row_max(logits, row->size);
    for (row->top = 0; row->top + 1 < row->size && logits[row->top] != highest;) {
        row->top++;
    }
    qt_row_affine(logits, highest, sharpness, 0, row->shifted, row->size);
    qt_exp(row->shifted, row->weights, row->size);
    row->total = qt_row_sum(row->weights, row->size);
    row->log_total = log(row->total);
}

double qt_softmax_nll(const qt_softmax_row *row, int64_t class) {
    return row->log_total - row->shifted[class];
}

double qt_softmax_divergence(const qt_softmax_row *reference, const qt_softmax_row *quantized) {
    double sum = 0;
    for (int64_t class = 0; class < reference->size; class ++) {
        if (reference->weights[class] > 0) {
            sum += reference->weights[class] *
                   ((double)reference->shifted[class] - quantized->shifted[class]);
        }
    }
    return sum / reference->total - reference->log_total + quantized->log_total;
}
