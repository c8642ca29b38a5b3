#include "core/fidelity/score.h"

#include "core/base/checked.h"
#include "core/fidelity/kinds/metrics.h"

#include <math.h>

/* Keeps a bound of 1 from asking for no error at all. */
static const double GRAIN = 1e-9;
static const double NORMAL_QUANTILE = 1.645;

bool qt_sqnr_applies(const qt_output_spec *output) {
    return qt_is_judged(output) && output->kind != QT_OUTPUT_DETECTIONS &&
           output->kind != QT_OUTPUT_AUDIO && output->metric != &qt_row_set_metric &&
           !output->values.where;
}

void qt_score_batch(const qt_task_spec *task, const qt_results *results, qt_score *scores) {
    for (size_t index = 0; index < task->count; index++) {
        const qt_output_spec *output = &task->outputs[index];
        QT_SCRATCH(scratch);
        qt_score *score = &scores[index];
        *score = output->metric ? output->metric->score(&scratch, output, results) : (qt_score){0};
        /* No batch loses more than all, and one that gives no numbers loses that. */
        for (int part = 0; part < QT_MAX_PARTS; part++) {
            score->loss[part] = fmin(score->loss[part], score->weight);
        }
        score->noise = isfinite(score->noise) ? score->noise : score->signal;
    }
}

void qt_score_add(qt_score *sum, const qt_score *part, double times) {
    sum->weight += times * part->weight;
    for (int index = 0; index < QT_MAX_PARTS; index++) {
        sum->loss[index] += times * part->loss[index];
    }
    sum->signal += times * part->signal;
    sum->noise += times * part->noise;
    sum->items += times * part->items;
    sum->agreed += times * part->agreed;
    sum->error += times * part->error;
    sum->tokens += times * part->tokens;
    sum->reference_nll += times * part->reference_nll;
    sum->quantized_nll += times * part->quantized_nll;
}

static int worst_part(const qt_score *score) {
    int worst = 0;
    for (int part = 1; part < QT_MAX_PARTS; part++) {
        worst = score->loss[part] > score->loss[worst] ? part : worst;
    }
    return worst;
}

double qt_score_fidelity(const qt_score *score) {
    return score->weight > 0 ? 1 - fmax(score->loss[worst_part(score)], 0) / score->weight : NAN;
}

double qt_score_kl(const qt_output_spec *output, const qt_score *score) {
    bool has_distributions =
        output->metric == &qt_distribution_metric ||
        (output->metric == &qt_overlap_metric && output->kind != QT_OUTPUT_MASK);
    return has_distributions && score->items > 0 ? fmax(score->error, 0) / score->items : NAN;
}

double qt_score_noise(const qt_output_spec *output, const qt_score *score) {
    if (!(score->signal > 0)) {
        return NAN;
    }
    return QT_NOISE_AT_BOUND * fmax(score->noise, 0) / score->signal /
           pow(1 - output->bounds.good + GRAIN, output->metric->exponent);
}

double qt_fidelity_excess(const qt_output_spec *output, double fidelity, double bound) {
    return pow((1 - fidelity + GRAIN) / (1 - bound + GRAIN), output->metric->exponent);
}

/* Student's, for 5% on one side. */
static double t_quantile(size_t degrees) {
    static const double first[] = {INFINITY, 6.314, 2.92, 2.353, 2.132, 2.015};
    return degrees < QT_LENGTH(first) ? first[degrees] : NORMAL_QUANTILE + 1.75 / (double)degrees;
}

/* Wilson's upper limit for the share of misses, which is above 0 even if none was seen. */
static double most_misses(double share, double count) {
    double z2 = NORMAL_QUANTILE * NORMAL_QUANTILE;
    return (share + z2 / (2 * count) +
            sqrt(z2 * (share * (1 - share) + z2 / (4 * count)) / count)) /
           (1 + z2 / count);
}

/* Loss over weight is a ratio estimator, whose variance is that of the residuals
 * loss - ratio x weight. Losses are skewed, so the interval is even in their logarithm. */
qt_estimate qt_estimate_fidelity(const qt_output_spec *output, const qt_score *scores,
                                 size_t count) {
    qt_estimate estimate = {.low = NAN, .high = NAN, .deviation_db = NAN};
    for (size_t batch = 0; batch < count; batch++) {
        qt_score_add(&estimate.sum, &scores[batch], 1);
        estimate.batches += scores[batch].weight > 0;
    }
    estimate.fidelity = qt_score_fidelity(&estimate.sum);
    if (estimate.batches < 2) {
        return estimate;
    }
    int part = worst_part(&estimate.sum);
    double loss = 1 - estimate.fidelity;
    double squares = 0;
    for (size_t batch = 0; batch < count; batch++) {
        double residual = scores[batch].loss[part] - loss * scores[batch].weight;
        squares += residual * residual;
    }
    double batches = (double)estimate.batches;
    double spread =
        loss > 0 ? sqrt(squares / (batches - 1)) / (loss * estimate.sum.weight / batches) : 0;
    double factor = exp(t_quantile(estimate.batches - 1) * spread / sqrt(batches));
    double most = output->metric->counts_hits ? most_misses(loss, estimate.sum.items) : 0;
    estimate.low = 1 - fmin(fmax(loss * factor, most), 1);
    estimate.high = 1 - loss / factor;
    estimate.deviation_db = 10 / M_LN10 * spread * output->metric->exponent;
    return estimate;
}
