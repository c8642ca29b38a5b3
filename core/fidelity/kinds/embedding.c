/* Embeddings: the mean cosine between the two models' vectors. */
#include "core/fidelity/kinds/metrics.h"
#include "core/metrics/error_stats.h"

static qt_score score_cosines(qt_arena *scratch, const qt_output_spec *output,
                              const qt_results *results) {
    qt_tensor_pair pair;
    bool is_comparable = qt_pair_of(scratch, output, results, &pair);
    if (output->classes.axis >= pair.expected->shape.rank || !qt_tensor_count(pair.expected)) {
        return (qt_score){0};
    }
    qt_channel_layout layout = qt_channel_layout_of(&pair.expected->shape, output->classes.axis);
    if (!is_comparable) {
        return qt_lost_score((double)(layout.outer * layout.inner));
    }
    float *rows = qt_arena_buffer(scratch, 2 * (size_t)layout.channels, sizeof *rows);
    qt_tensor want = {QT_FLOAT32, QT_SHAPE(layout.channels), rows};
    qt_tensor got = {QT_FLOAT32, QT_SHAPE(layout.channels), rows + layout.channels};
    qt_score score = {0};
    for (int64_t row = 0; row < layout.outer * layout.inner; row++) {
        qt_error_stats sums = {0};
        qt_load_channels(pair.expected, layout, row, want.data);
        qt_load_channels(pair.actual, layout, row, got.data);
        qt_error_stats_add(&sums, &want, &got);
        if (sums.signal > 0 || sums.non_finite) {
            score.items++;
            score.loss[0] += 1 - fmax(qt_cosine(&sums), 0);
        }
    }
    score.weight = score.signal = score.items;
    score.noise = score.loss[0];
    return score;
}

const qt_metric qt_cosine_metric = {"mean cosine", score_cosines, 1};
