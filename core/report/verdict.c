/* An output is good if its fidelity holds its bound and the low end of its interval has at most
 * twice the error that the bound allows. It is poor if its fidelity is below its kind's lower bound
 * and chance cannot be the cause. Between them the evidence does not settle it. The model is as its
 * worst output. */
#include "core/report/verdict.h"

#include "core/base/log.h"
#include "core/report/formats/prose.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    qt_verdict verdict;
    const char *reason;
} judgement;

const char *qt_verdict_name(qt_verdict verdict) {
    static const char *const names[] = {
        [QT_GOOD] = "good", [QT_UNSURE] = "unknown", [QT_POOR] = "poor"};
    return names[verdict];
}

static judgement judge_output(qt_arena *arena, const qt_output_row *row) {
    const qt_output_spec *spec = row->spec;
    if (row->figures->error_stats.non_finite && spec->kind != QT_OUTPUT_IGNORE) {
        return (judgement){QT_POOR,
                           qt_format(arena, "in output '%s', %s", row->name, row->problem)};
    }
    if (!qt_is_judged(spec)) {
        return (judgement){QT_GOOD};
    }
    if (isnan(row->fidelity_low)) {
        return (judgement){
            QT_UNSURE, qt_format(arena, "too few feeds gave output '%s' any %s to judge", row->name,
                                 spec->kind == QT_OUTPUT_DETECTIONS ? "detections" : "numbers")};
    }
    const char *figures = qt_format(
        arena, "output '%s' (%s) has a fidelity of %s (90%% interval %s to %s)", row->name,
        row->kind, qt_fidelity_text(arena, row->fidelity),
        qt_fidelity_text(arena, row->fidelity_low), qt_fidelity_text(arena, row->fidelity_high));
    double excess = qt_output_excess(row);
    double at_worst = qt_fidelity_excess(spec, row->fidelity_low, row->min_fidelity);
    if (excess <= 1 && at_worst <= QT_RUINOUS_EXCESS) {
        return (judgement){QT_GOOD, qt_format(arena, "%s, which holds its bound of %g", figures,
                                              row->min_fidelity)};
    }
    bool is_below =
        row->fidelity_high < row->min_fidelity ||
        (!spec->metric->counts_hits &&
         qt_fidelity_excess(spec, row->fidelity, spec->bounds.poor) > QT_RUINOUS_EXCESS);
    if (is_below && row->fidelity < spec->bounds.poor) {
        return (judgement){
            QT_POOR, qt_format(arena, "%s, below its bound of %g", figures, row->min_fidelity)};
    }
    return (judgement){
        QT_UNSURE,
        qt_format(arena,
                  is_below ? "%s, short of its bound of %g by an amount that some tasks bear; "
                             "score it with --metric-command"
                           : "%s, too near its bound of %g to tell; measure on more feeds",
                  figures, row->min_fidelity)};
}

static judgement judge_outputs(const qt_report *report) {
    const qt_output_row *nearest = qt_worst_output(report);
    judgement worst = nearest ? judge_output(report->arena, nearest) : (judgement){QT_GOOD};
    bool varies = false;
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *row = &report->outputs.items[index];
        judgement own = judge_output(report->arena, row);
        worst = own.verdict > worst.verdict ? own : worst;
        varies |= qt_is_judged(row->spec) && !row->spec->is_constant;
    }
    if (!worst.reason) {
        return (judgement){QT_UNSURE, "no output is judged; give one a kind under 'outputs'"};
    }
    bool counts_labels = nearest && nearest->spec->metric->counts_hits;
    if (!varies && !counts_labels && worst.verdict == QT_GOOD) {
        return (judgement){
            QT_UNSURE, "the float model's outputs are constant over the feeds; use real samples"};
    }
    return worst;
}

/* NULL if there is enough. */
static const char *lack_of_evidence(const qt_report *report) {
    const qt_evidence *evidence = &report->measurement->evidence;
    if (evidence->usable >= QT_LEAST_EVIDENCE) {
        return NULL;
    }
    const char *cause = evidence->constant ? "the feeds are constant: " : "too few feeds: ";
    cause = evidence->not_finite ? "the feeds are not finite: " : cause;
    return qt_format(report->arena,
                     "%s%" PRIu64
                     " distinct and usable, where a verdict takes %d; give more real samples",
                     cause, evidence->usable, QT_LEAST_EVIDENCE);
}

static const char *way_to_hold_out(qt_arena *arena, const qt_plan *plan) {
    int needed = QT_LEAST_EVIDENCE * QT_VALIDATE_EVERY;
    if (!plan->qconfig->calibration.hold_out) {
        return "set calibration: {hold_out: true, keep_feeds: 32}";
    }
    return qt_format(arena, "calibrate on %d feeds or more, and keep as many", needed);
}

static judgement judge_model(const qt_report *report) {
    qt_arena *arena = report->arena;
    const char *lack = report->unmeasured ? report->unmeasured : lack_of_evidence(report);
    if (lack) {
        return (judgement){QT_UNSURE, lack};
    }
    judgement found = judge_outputs(report);
    const qt_plan *plan = report->measurement->pair->plan;
    const qt_tuning *tuning = plan ? plan->tuning : NULL;
    if (found.verdict == QT_GOOD && plan && report->is_fitted_data) {
        return (judgement){
            QT_UNSURE,
            qt_format(arena,
                      "%s, but only on feeds that it was calibrated on; give --eval DATA, or %s",
                      found.reason, way_to_hold_out(arena, plan))};
    }
    if (!tuning) {
        return found;
    }
    if (found.verdict == QT_GOOD && tuning->after.default_excess > 1 &&
        report->source == QT_KEPT_BATCHES) {
        return (judgement){QT_UNSURE,
                           qt_format(arena, "%s, but the other kept feeds do not; give --eval DATA",
                                     found.reason)};
    }
    if (found.verdict == QT_POOR && !*tuning->shortfall) {
        found.reason = qt_format(arena, "%s; %s", found.reason,
                                 tuning->after.default_excess > 1
                                     ? "the budget of 'tune' asks for less than that"
                                     : "the feeds that it was tuned on did not show this");
    }
    return found;
}

/* The folder's first outputs are its generations. */
static judgement judge_generation(const qt_report *report, size_t index) {
    const qt_generation *generation = report->generations.items[index];
    if (generation->answers < QT_LEAST_EVIDENCE) {
        return (judgement){QT_UNSURE, qt_format(report->arena,
                                                "too few prompts: %" PRIu64 ", where a verdict "
                                                "takes %d; give more real samples",
                                                generation->answers, QT_LEAST_EVIDENCE)};
    }
    judgement found = judge_output(report->arena, &report->outputs.items[index]);
    if (found.verdict == QT_GOOD && generation->is_fitted_data) {
        return (judgement){
            QT_UNSURE,
            qt_format(report->arena,
                      "%s, but only on feeds that it was calibrated on; give --eval DATA",
                      found.reason)};
    }
    return found;
}

static judgement worse(judgement first, judgement second) {
    return !first.reason || second.verdict > first.verdict ? second : first;
}

/* Also gives each model its verdict. */
static judgement judge_folder(const qt_report *report) {
    judgement chains = {QT_GOOD};
    judgement others = {QT_GOOD};
    for (size_t index = 0; index < report->generations.count; index++) {
        chains = worse(chains, judge_generation(report, index));
    }
    for (size_t index = 0; index < report->models.count; index++) {
        qt_report *model = report->models.items[index];
        bool has_own = !model->is_in_chain;
        judgement own = has_own ? judge_model(model) : chains;
        model->verdict = own.verdict;
        model->verdict_reason = own.reason;
        if (has_own && report->models.count > 1) {
            own.reason = qt_format(report->arena, "%s: %s", model->title, own.reason);
        }
        others = worse(others, own);
    }
    return chains.reason ? worse(others, chains) : others;
}

static judgement judge(const qt_report *report) {
    judgement found = report->models.count ? judge_folder(report) : judge_model(report);
    if (report->runtime && report->runtime->refusal) {
        return (judgement){QT_POOR, report->runtime->refusal};
    }
    const qt_user_scores *scores = &report->user_scores;
    if (scores->reference - scores->quantized > scores->max_drop) {
        return (judgement){
            QT_POOR,
            qt_format(report->arena,
                      "the score of --metric-command fell from %.6g to %.6g, by more than %g",
                      scores->reference, scores->quantized, scores->max_drop)};
    }
    return found;
}

void qt_add_verdict(qt_report *report) {
    judgement found = judge(report);
    report->verdict = found.verdict;
    report->verdict_reason = found.reason;
    const qt_output_row *worst = qt_worst_output(report);
    if (report->runtime && report->runtime->refusal) {
        return; /* its gate fails, and says why */
    }
    if (found.verdict == QT_POOR) {
        qt_warn("POOR ACCURACY: %s; the report's findings say what to try", found.reason);
    } else if (found.verdict == QT_UNSURE && worst && qt_output_excess(worst) > 1) {
        qt_warn("accuracy may be poor: output '%s' has a fidelity of %s, below its bound of %g",
                worst->name, qt_fidelity_text(report->arena, worst->fidelity), worst->min_fidelity);
    }
}
