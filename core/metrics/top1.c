#include "core/metrics/top1.h"

#include "core/tensor/cast.h"

#include <math.h>

static int64_t class_count(const qt_value *output, const qt_tensor *scores) {
    int rank = scores->shape.rank;
    while (rank > 2 && scores->shape.dims[rank - 1] == 1) {
        rank--;
    }
    bool is_labelled = strcasestr(output->name, "logit") ||
                       qt_node_is(output->producer, "Softmax") ||
                       qt_node_is(output->producer, "LogSoftmax");
    if (!qt_is_float(scores->dtype) || rank < 1 || rank > (is_labelled ? 3 : 2)) {
        return 0;
    }
    return scores->shape.dims[rank - 1];
}

/* The first of the largest; -1 if no score is above minus infinity. */
static int64_t pick(const float *scores, int64_t count) {
    int64_t best = -1;
    float highest = -INFINITY;
    for (int64_t index = 0; index < count; index++) {
        if (scores[index] > highest) {
            highest = scores[index];
            best = index;
        }
    }
    return best;
}

qt_decisions qt_decisions_of(qt_arena *arena, const qt_value *output, const qt_tensor *scores) {
    int64_t classes = class_count(output, scores);
    if (classes < 2 || !qt_tensor_count(scores)) {
        return (qt_decisions){0};
    }
    size_t rows = (size_t)(qt_tensor_count(scores) / classes);
    qt_decisions decisions = {QT_NEW_ARRAY(arena, int64_t, rows), rows, classes};
    QT_SCRATCH(scratch);
    float *row = qt_arena_buffer(&scratch, (size_t)classes, sizeof *row);
    for (size_t index = 0; index < rows; index++) {
        qt_load_floats(scores, (int64_t)index * classes, classes, row);
        decisions.picks[index] = pick(row, classes);
    }
    return decisions;
}

qt_agreement qt_agreement_of(qt_decisions wanted, qt_decisions made) {
    qt_agreement agreement = {wanted.count};
    for (size_t row = 0; made.count == wanted.count && row < made.count; row++) {
        agreement.agreed += made.picks[row] == wanted.picks[row];
    }
    return agreement;
}
