#include "core/tune/budget.h"

#include <inttypes.h>
#include <math.h>

/* Keeps a bound of 1 from asking for no noise at all. */
static const double COSINE_GRAIN = 1e-12;
static const double AGREEMENT_GRAIN = 0.02;

static const double SCORE_GRAIN = 1e-9;
static const double FORMER_DEFAULT_DB = 20;

static double agreement_of(const qt_output_error *output_error) {
    if (output_error->top1.decisions) {
        return (double)output_error->top1.agreed / (double)output_error->top1.decisions;
    }
    bool picks_itself = output_error->difference.integers && !output_error->difference.floats;
    return picks_itself ? 1 - qt_noise_ratio(&output_error->difference) : NAN;
}

/* The verdict also wants the interval clear of ruin, which more precision can bring about unless
 * its width comes from too few hits. */
static double default_excess(const qt_output_spec *output, const qt_estimate *estimate) {
    double excess = qt_fidelity_excess(output, estimate->fidelity, output->bounds.good);
    double at_worst = qt_fidelity_excess(output, estimate->low, output->bounds.good);
    bool has_interval = estimate->batches >= QT_LEAST_EVIDENCE && !output->metric->counts_hits;
    return has_interval ? fmax(excess, at_worst / QT_RUINOUS_EXCESS) : excess;
}

static void take_worst(qt_figures *worst, const qt_evaluation *evaluation, size_t first) {
    const qt_task_spec *task = evaluation->evaluator->task;
    for (const qt_output_spec *output = task->outputs; output < task->outputs + task->count;
         output++) {
        qt_output_error pooled = qt_evaluation_pooled(evaluation, output->index, first,
                                                      evaluation->evaluator->split.count);
        worst->sqnr_db = fmin(worst->sqnr_db, qt_sqnr_db(&pooled.difference));
        worst->cosine =
            fmin(worst->cosine, pooled.difference.non_finite ? -1 : qt_cosine(&pooled.difference));
        worst->agreement = fmin(worst->agreement, agreement_of(&pooled));
        if (qt_is_judged(output)) {
            qt_estimate estimate = qt_evaluation_estimate(evaluation, output->index, first);
            worst->fidelity = fmin(worst->fidelity, estimate.fidelity);
            worst->default_excess = fmax(worst->default_excess, default_excess(output, &estimate));
            worst->kl_divergence = fmax(worst->kl_divergence, qt_score_kl(output, &estimate.sum));
        }
    }
}

static qt_figures figures_on_all(const qt_evaluation *evaluation) {
    qt_figures worst = {NAN, NAN, NAN, 0, NAN, NAN, NAN, NAN};
    take_worst(&worst, evaluation, 0);
    return worst;
}

qt_figures qt_evaluation_figures(const qt_evaluation *evaluation) {
    qt_figures worst = figures_on_all(evaluation);
    take_worst(&worst, evaluation, evaluation->evaluator->split.train_count);
    return worst;
}

qt_budget qt_budget_with_gates(qt_budget budget, const qt_budget *gates,
                               const qt_evaluation *evaluation) {
    if (budget.min_fidelity != QT_DEFAULT_FIDELITY) {
        return budget;
    }
    qt_figures all = figures_on_all(evaluation);
    double former_cosine = sqrt(1 - pow(10, -FORMER_DEFAULT_DB / 10));
    if (all.sqnr_db > -INFINITY && gates->min_sqnr <= fmax(all.sqnr_db, FORMER_DEFAULT_DB)) {
        budget.min_sqnr = fmax(budget.min_sqnr, gates->min_sqnr);
    }
    if (all.cosine > -INFINITY && gates->min_cosine <= fmax(all.cosine, former_cosine)) {
        budget.min_cosine = fmax(budget.min_cosine, gates->min_cosine);
    }
    if (gates->min_agreement <= all.agreement) {
        budget.min_agreement = fmax(budget.min_agreement, gates->min_agreement);
    }
    return budget;
}

static double deviation_in_fidelity(const qt_evaluation *evaluation) {
    const qt_task_spec *task = evaluation->evaluator->task;
    double deviation = NAN;
    double most = 0;
    for (const qt_output_spec *output = task->outputs; output < task->outputs + task->count;
         output++) {
        if (qt_is_judged(output)) {
            qt_estimate estimate = qt_evaluation_estimate(evaluation, output->index, 0);
            deviation =
                default_excess(output, &estimate) > most ? estimate.deviation_db : deviation;
            most = fmax(most, default_excess(output, &estimate));
        }
    }
    return deviation;
}

/* Pooled noise over pooled signal is a ratio estimator, whose variance is that of the residuals
 * noise - ratio x signal. */
static double pooled_deviation(const qt_evaluation *score) {
    qt_split split = score->evaluator->split;
    size_t worst = 0;
    double ratio = 0;
    for (size_t output = 0; output < score->evaluator->output_count; output++) {
        qt_error_stats pooled = qt_evaluation_pooled(score, output, 0, split.count).difference;
        worst = qt_noise_ratio(&pooled) > ratio ? output : worst;
        ratio = fmax(ratio, qt_noise_ratio(&pooled));
    }
    double noise = 0;
    double squares = 0;
    for (size_t batch = 0; ratio > 0 && batch < split.count; batch++) {
        qt_error_stats own = qt_evaluation_pooled(score, worst, batch, batch + 1).difference;
        noise += own.noise;
        squares += (own.noise - ratio * own.signal) * (own.noise - ratio * own.signal);
    }
    double count = (double)split.count;

    return count > 1 ? 10 / M_LN10 * sqrt(squares / (count - 1)) / (noise / count) : NAN;
}

double qt_evaluation_deviation(const qt_evaluation *evaluation, bool is_pooled) {
    return is_pooled ? pooled_deviation(evaluation) : deviation_in_fidelity(evaluation);
}

static double pooled_excess(const qt_budget *budget, const qt_figures *figures) {
    double excess = 0;
    if (budget->min_sqnr) {
        excess = fmax(excess, pow(10, (budget->min_sqnr - figures->sqnr_db) / 10));
    }
    if (budget->min_cosine) {
        excess = fmax(excess, (1 - figures->cosine + COSINE_GRAIN) /
                                  (1 - budget->min_cosine + COSINE_GRAIN));
    }
    if (budget->min_agreement) {
        /* Decisions flip in proportion to the noise's amplitude. */
        double amplitude = (1 - figures->agreement + AGREEMENT_GRAIN) /
                           (1 - budget->min_agreement + AGREEMENT_GRAIN);
        excess = fmax(excess, amplitude * amplitude);
    }
    return excess;
}

static double task_excess(const qt_budget *budget, const qt_task_spec *task,
                          const qt_figures *figures) {
    double excess = 0;
    if (budget->min_fidelity == QT_DEFAULT_FIDELITY) {
        excess = fmax(excess, figures->default_excess);
    }
    /* The figure does not tell whose it is, and the outputs' excesses all pass 1 together. */
    for (size_t index = 0; budget->min_fidelity > 0 && index < task->count; index++) {
        const qt_output_spec *output = &task->outputs[index];
        if (qt_is_judged(output)) {
            excess =
                fmax(excess, qt_fidelity_excess(output, figures->fidelity, budget->min_fidelity));
        }
    }
    if (budget->max_kl) {
        excess = fmax(excess, figures->kl_divergence / budget->max_kl);
    }
    if (budget->has_min_score) {
        double room = budget->max_drop + SCORE_GRAIN * (1 + fabs(budget->min_score));
        excess = fmax(excess, fmax(1 + (budget->min_score - figures->score) / room, 0.1));
    }
    return excess;
}

bool qt_budget_lacks_pooled(const qt_budget *budget, const qt_task_spec *task,
                            const qt_figures *figures) {
    return pooled_excess(budget, figures) > task_excess(budget, task, figures);
}

double qt_excess_noise(const qt_budget *budget, const qt_task_spec *task,
                       const qt_figures *figures) {
    return qt_budget_bounds_accuracy(budget)
               ? fmax(pooled_excess(budget, figures), task_excess(budget, task, figures))
               : fmax(figures->default_excess * QT_NOISE_AT_BOUND, 0);
}

static void add_task_shortfall(qt_arena *arena, const qt_budget *budget, const qt_figures *figures,
                               qt_strings *missed) {
    if (budget->min_fidelity && isnan(figures->fidelity)) {
        QT_PUSH(arena, *missed, "no output had anything to judge min_fidelity by");
    } else if (budget->min_fidelity == QT_DEFAULT_FIDELITY && figures->default_excess > 1) {
        QT_PUSH(arena, *missed, "an output does not hold its default bound on fidelity");
    } else if (figures->fidelity < budget->min_fidelity) {
        QT_PUSH(arena, *missed,
                qt_format(arena, "a fidelity of %.6g is below min_fidelity %g", figures->fidelity,
                          budget->min_fidelity));
    }
    if (budget->max_kl && !(figures->kl_divergence <= budget->max_kl)) {
        QT_PUSH(arena, *missed,
                isnan(figures->kl_divergence)
                    ? "max_kl needs an output that scores classes or tokens"
                    : qt_format(arena, "a KL divergence of %.4g is above max_kl %g",
                                figures->kl_divergence, budget->max_kl));
    }
    if (budget->has_min_score && figures->score < budget->min_score) {
        QT_PUSH(arena, *missed,
                qt_format(arena, "a score of %.6g is below the %.6g that --max-drop allows",
                          figures->score, budget->min_score));
    }
}

const char *qt_budget_shortfall(qt_arena *arena, const qt_budget *budget, const qt_figures *figures,
                                const char *unmeasured) {
    qt_strings missed = {0};
    add_task_shortfall(arena, budget, figures, &missed);
    if (unmeasured && (budget->min_sqnr || budget->min_cosine || budget->min_agreement)) {
        QT_PUSH(arena, missed,
                qt_format(arena,
                          "output '%s' cannot be measured, because quantizing changes its shape on "
                          "every feed (keep the layers that decide the shape in float)",
                          unmeasured));
    }
    if (budget->min_sqnr && figures->sqnr_db < budget->min_sqnr) {
        QT_PUSH(arena, missed,
                qt_format(arena, "%.1f dB is below min_sqnr %g", floor(figures->sqnr_db * 10) / 10,
                          budget->min_sqnr));
    }
    if (budget->min_cosine && figures->cosine < budget->min_cosine) {
        QT_PUSH(arena, missed,
                qt_format(arena, "a cosine of %.9g is below min_cosine %.9g", figures->cosine,
                          budget->min_cosine));
    }
    if (budget->min_agreement && figures->agreement < budget->min_agreement) {
        QT_PUSH(arena, missed,
                qt_format(arena, "an agreement of %.4g is below min_agreement %g",
                          figures->agreement, budget->min_agreement));
    }
    if (budget->max_bytes && figures->bytes > (uint64_t)budget->max_bytes) {
        const char *bound = budget->max_bytes == budget->max_size
                                ? qt_format(arena, "max_size %" PRId64, budget->max_size)
                                : qt_format(arena, "the %" PRId64 " of bits_per_weight %g",
                                            budget->max_bytes, budget->bits_per_weight);
        QT_PUSH(arena, missed,
                qt_format(arena, "%" PRIu64 " bytes are above %s", figures->bytes, bound));
    }
    const char *misplaced = budget->min_agreement && isnan(figures->agreement)
                                ? "min_agreement needs an output that holds classes"
                            : budget->min_cosine && isnan(figures->cosine)
                                ? "min_cosine needs an output that holds floats"
                            : budget->min_sqnr && isnan(figures->sqnr_db)
                                ? "min_sqnr needs an output that holds floats"
                                : NULL;
    if (misplaced && !unmeasured) {
        QT_PUSH(arena, missed, misplaced);
    }
    return qt_join(arena, &missed, ", and ");
}
