/* Independent probabilities: a mask, or labels of which any number may hold. The fidelity is their
 * soft intersection over union, sum of min(p, q) over sum of max(p, q). For labels a "no" is an
 * answer too, so each row counts for at least 1. */
#include "core/fidelity/kinds/metrics.h"
#include "core/kernels/functions.h"

static const double LEAST_PROBABILITY = 1.0 / 512;

static double binary_divergence(double p, double q) {
    p = QT_CLAMP(p, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY);
    q = QT_CLAMP(q, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY);
    return p * log(p / q) + (1 - p) * log((1 - p) / (1 - q));
}

static qt_score score_overlap(qt_arena *scratch, const qt_output_spec *output,
                              const qt_results *results) {
    qt_tensor_pair pair;
    bool is_comparable = qt_pair_of(scratch, output, results, &pair);
    int64_t count = qt_tensor_count(pair.expected);
    if (!is_comparable) {
        return qt_lost_score((double)count);
    }
    float *want = qt_floats_of(scratch, pair.expected);
    float *got = qt_floats_of(scratch, pair.actual);
    if (output->classes.form == QT_LOGITS) {
        qt_sigmoid(want, want, count);
        qt_sigmoid(got, got, count);
    }
    bool is_mask = output->kind == QT_OUTPUT_MASK;
    qt_score score = {0};
    for (int64_t index = 0; index < count; index++) {
        double p = want[index];
        if (!isfinite(p)) {
            continue;
        }
        double q = isfinite(got[index]) ? got[index] : (float)(p < 0.5);
        score.weight += QT_MAX(p, q);
        score.loss[0] += fabs(p - q);
        score.items += !is_mask || p > 0.5 || q > 0.5;
        score.agreed += is_mask ? p > 0.5 && q > 0.5 : (p > 0.5) == (q > 0.5);
        score.error += is_mask ? 0 : binary_divergence(p, q);
    }
    if (!is_mask && count) {
        const qt_shape *shape = &pair.expected->shape;
        score.weight = fmax(score.weight, shape->rank ? (double)shape->dims[0] : 1);
    }
    score.signal = score.weight;
    score.noise = score.weight > 0 ? score.loss[0] * score.loss[0] / score.weight : 0;
    return score;
}

const qt_metric qt_overlap_metric = {"overlap", score_overlap, 2};
