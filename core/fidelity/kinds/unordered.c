/* What TopK or NonMaxSuppression has picked, where a change of order or of count is no ruin: each
 * of the float model's rows is held against the nearest of the other's. */
#include "core/fidelity/kinds/metrics.h"

enum {
    MAX_ROWS = 256 /* of the float model's, evenly spaced, since the work is a product */
};

typedef struct {
    const float *values;
    int64_t count;
    int64_t width;
} row_set;

/* Integers are equal or not; floats are as far as their error over their variance. */
static double row_distance(const qt_value_layout *layout, const float *a, const float *b,
                           int64_t width) {
    double sum = 0;
    for (int64_t index = 0; index < width && sum < (double)width; index++) {
        double error = (double)a[index] - b[index];
        double variance =
            layout->parts ? layout->variances[layout->parts[index % layout->channels]] : 0;
        if (error != 0) {
            sum += variance > 0 ? error * error / variance : (double)width;
        }
    }
    return fmin(sum / (double)width, 1);
}

static void add_set(qt_score *score, const qt_output_spec *output, row_set want, row_set got) {
    int64_t tried = QT_MIN(want.count, MAX_ROWS);
    double loss = 0;
    for (int64_t index = 0; index < tried; index++) {
        const float *row = want.values + index * want.count / tried * want.width;
        double nearest = 1;
        for (int64_t other = 0; other < got.count && nearest > 0; other++) {
            nearest = fmin(nearest, row_distance(&output->values, row,
                                                 got.values + other * got.width, want.width));
        }
        loss += nearest * (double)want.count / (double)tried;
    }
    loss += (double)QT_MAX(got.count - want.count, 0);
    double weight = (double)QT_MAX(want.count, got.count);
    qt_score_add(score,
                 &(qt_score){weight, {loss}, weight, loss * loss / QT_MAX(weight, 1), weight}, 1);
}

static row_set rows_of(qt_arena *arena, const qt_tensor *tensor, bool has_batch_axis) {
    const qt_shape *shape = &tensor->shape;
    int64_t width = qt_shape_product(shape, QT_MIN(1 + has_batch_axis, shape->rank), shape->rank);
    return (row_set){qt_floats_of(arena, tensor), width ? qt_tensor_count(tensor) / width : 0,
                     width};
}

static qt_score score_row_sets(qt_arena *scratch, const qt_output_spec *output,
                               const qt_results *results) {
    const qt_tensor *expected = &results->expected[output->index];
    const qt_tensor *actual = &results->actual[output->index];
    if (!qt_is_comparable(actual, actual)) {
        return qt_lost_score(1);
    }
    row_set want = rows_of(scratch, expected, output->values.picks_by_sample);
    row_set got = rows_of(scratch, actual, output->values.picks_by_sample);
    got.count = got.width == want.width || !want.count ? got.count : 0;
    qt_score score = {0};
    add_set(&score, output, want, got);
    return score;
}

static qt_score score_top_k(qt_arena *scratch, const qt_output_spec *output,
                            const qt_results *results) {
    qt_tensor_pair pair;
    bool is_comparable = qt_pair_of(scratch, output, results, &pair);
    int64_t count = qt_tensor_count(pair.expected);
    if (!is_comparable) {
        return qt_lost_score((double)count);
    }
    const qt_shape *shape = &pair.expected->shape;
    int64_t k = shape->rank ? shape->dims[shape->rank - 1] : 1;
    const float *want = qt_floats_of(scratch, pair.expected);
    const float *got = qt_floats_of(scratch, pair.actual);
    qt_score score = {0};
    for (int64_t first = 0; first < count; first += k) {
        add_set(&score, output, (row_set){want + first, k, 1}, (row_set){got + first, k, 1});
    }
    return score;
}

const qt_metric qt_row_set_metric = {"share of the rows that are found again", score_row_sets, 2};
const qt_metric qt_top_k_metric = {"share of the picks that are found again", score_top_k, 2,
                                   .counts_hits = true};
