#include "core/algorithms/apply.h"

#include "core/algorithms/algorithms.h"
#include "core/algorithms/peaks.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/calib/choose.h"
#include "core/sim/augment.h"
#include "core/sim/snapshot.h"

/* `passes` is about how many runs of the float model on the retained samples it takes. */
static const struct {
    double passes;
    qt_graph_transform *transform;
    qt_encoding_optimizer *optimize;
    bool narrows_ranges;
} algorithms[QT_ALGORITHM_COUNT] = {
    [QT_EQUALIZE] = {3, .transform = qt_equalize},
    [QT_SMOOTHQUANT] = {3, .transform = qt_smoothquant},
    [QT_AWQ] = {3, .transform = qt_awq, .optimize = qt_clip_weights},
    [QT_ROTATE] = {2, .transform = qt_rotate_channels},
    [QT_RANGE_SEARCH] = {10, .optimize = qt_search_ranges, .narrows_ranges = true},
    [QT_GPTQ] = {6, .optimize = qt_gptq},
    [QT_FINETUNE] = {60, .optimize = qt_finetune, .narrows_ranges = true},
    [QT_BIAS_CORRECTION] = {5, .optimize = qt_correct_biases},
};

double qt_algorithm_passes(const qt_qconfig *qconfig) {
    double passes = 0;
    for (size_t index = 0; index < qconfig->algorithms.count; index++) {
        qt_algorithm_kind kind = qconfig->algorithms.items[index].kind;
        passes += algorithms[kind].passes *
                  (1 + (algorithms[kind].transform && algorithms[kind].optimize));
    }
    return passes;
}

static qt_status choose_numbers(const qt_sim_state *sim, qt_error *error) {
    QT_TRY(qt_choose_activations(sim->plan, sim->stats, error));
    return (sim->evaluator ? qt_choose_weights : qt_choose_weight_scales)(sim->plan, error);
}

static qt_status keep_peaks(qt_sim_state *sim, qt_error *error) {
    QT_STAGE("testing the peaks", 0.08);
    bool has_changed = false;
    QT_TRY(qt_keep_peaks(sim->plan, sim->stats, &has_changed, error));
    if (has_changed) {
        sim->evaluation = (qt_evaluation){0};
    }
    return QT_OK;
}

static qt_status screen(qt_sim_state *sim, double share, qt_error *error) {
    QT_STAGE(NULL, sim->evaluation.count ? 0 : share);
    return qt_sim_evaluate(sim, qt_screening_count(sim->evaluator), error);
}

/* `before` has been screened. If the two share their plan, `numbers` are those of `before`. */
static qt_status is_better(qt_sim_state *after, qt_sim_state *before, const qt_snapshot *numbers,
                           bool *answer, qt_error *error) {
    QT_TRY(screen(after, 0.5, error));
    if (!qt_evaluation_is_decisive(&after->evaluation, &before->evaluation)) {
        size_t all = after->evaluator->split.count;
        QT_SCRATCH(scratch);
        QT_STAGE(NULL, 0);
        QT_TRY(qt_sim_evaluate(after, all, error));
        qt_snapshot latest = qt_snapshot_take(&scratch, before->plan);
        qt_snapshot_restore(numbers ? numbers : &latest);
        QT_TRY(qt_sim_evaluate(before, all, error));
        qt_snapshot_restore(&latest);
        QT_TRY(qt_choose_biases(before->plan, error));
    }
    *answer = qt_evaluation_improves(&after->evaluation, &before->evaluation);
    return QT_OK;
}

/* Moves on to `changed` if it is better, and records the effect either way. */
static qt_status keep_if_better(qt_sim_state *sim, qt_sim_state *changed,
                                const qt_snapshot *numbers, const qt_algorithm *algorithm,
                                bool *is_kept, qt_error *error) {
    changed->evaluation = (qt_evaluation){0};
    QT_TRY(is_better(changed, sim, numbers, is_kept, error));
    bool augments = algorithm->kind == QT_FINETUNE || algorithm->augment;
    *is_kept |= algorithm->always ||
                (augments && qt_evaluation_generalizes(&changed->evaluation, &sim->evaluation));
    qt_effect effect = {qt_algorithm_name(algorithm->kind),
                        *is_kept,
                        qt_evaluation_summary(&sim->evaluation),
                        qt_evaluation_summary(&changed->evaluation),
                        sim->evaluator->split.count,
                        changed->plan != sim->plan};
    qt_log_detail("%s: %.1f dB to %.1f dB, %s", effect.algorithm, effect.before.task_db,
                  effect.after.task_db, *is_kept ? "kept" : "undone");
    if (*is_kept) {
        changed->plan->effects = sim->plan->effects;
        *sim = *changed;
    }
    QT_PUSH(sim->plan->arena, sim->plan->effects, effect);
    return QT_OK;
}

/* The latest graph transform that lost. The chance errors of rounding to nearest can hide what it
 * gains, so it is tried again when gptq has removed those, after the same range search. */
typedef struct {
    qt_sim_state sim; /* without a plan if there is none */
    size_t effect;    /* its place among the plan's */
} runner_up;

static void dismiss(runner_up *other) {
    if (other->sim.plan) {
        qt_plan_release_numbers(other->sim.plan);
    }
    other->sim.plan = NULL;
}

static qt_status transform_graph(qt_sim_state *sim, const qt_algorithm *algorithm, runner_up *other,
                                 qt_error *error) {
    qt_sim_state changed = *sim;
    const qt_model *model = NULL;
    QT_TRY(algorithms[algorithm->kind].transform(sim, algorithm, &model, &changed.stats, error));
    if (!model) {
        return QT_OK;
    }
    qt_plan *plan = sim->plan;
    bool is_kept = false;
    dismiss(other);
    QT_TRY(screen(sim, 0.5, error));
    QT_TRY(qt_plan_create(plan->arena, model, plan->qconfig, &changed.plan, error));
    QT_TRY(choose_numbers(&changed, error));
    QT_TRY(keep_if_better(sim, &changed, NULL, algorithm, &is_kept, error));
    if (is_kept) {
        qt_plan_release_numbers(plan);
    } else {
        *other = (runner_up){changed, plan->effects.count - 1};
    }
    return QT_OK;
}

/* Biases that are to be corrected are corrected during gptq too: otherwise later layers would make
 * up for errors that are then taken away. */
static qt_status run_optimizer(const qt_sim_state *sim, const qt_algorithm *algorithm,
                               qt_error *error) {
    QT_STAGE(NULL, 1 - 1 / algorithms[algorithm->kind].passes);
    qt_algorithm options = *algorithm;
    options.corrects_biases =
        qt_lists_algorithm(&sim->plan->qconfig->algorithms, QT_BIAS_CORRECTION);
    QT_SCRATCH(scratch);
    qt_sim_state augmented;
    QT_TRY(qt_sim_augment(&scratch, sim, (size_t)options.augment, &augmented, error));
    return algorithms[algorithm->kind].optimize(&augmented, &options, error);
}

static qt_status optimize_encodings(qt_sim_state *sim, const qt_algorithm *algorithm,
                                    qt_error *error) {
    QT_TRY(screen(sim, 0.3 / algorithms[algorithm->kind].passes, error));
    QT_SCRATCH(scratch);
    qt_snapshot before = qt_snapshot_take(&scratch, sim->plan);
    QT_TRY(run_optimizer(sim, algorithm, error));
    qt_plan_share_scales(sim->plan);
    bool is_kept = true;
    if (qt_snapshot_differs(&before)) {
        qt_sim_state changed = *sim;
        if (algorithms[algorithm->kind].narrows_ranges) {
            QT_TRY(keep_peaks(&changed, error));
        }
        QT_TRY(keep_if_better(sim, &changed, &before, algorithm, &is_kept, error));
    } else if (algorithm->kind == QT_GPTQ) { /* no layer did better on the validation batches */
        qt_effect_figures same = qt_evaluation_summary(&sim->evaluation);
        QT_PUSH(sim->plan->arena, sim->plan->effects,
                (qt_effect){qt_algorithm_name(QT_GPTQ), false, same, same,
                            sim->evaluator->split.count});
    }
    if (!is_kept) {
        qt_snapshot_restore(&before);
    }
    /* This is for new data, so the retained samples can only count against it. */
    if (algorithm->kind == QT_RANGE_SEARCH && !qt_time_is_up()) {
        QT_STAGE(NULL, 1);
        sim->evaluation = (qt_evaluation){0};
        return qt_widen_cheap_ranges(sim, error);
    }
    return QT_OK;
}

static qt_status try_again(qt_sim_state *sim, runner_up *other, const qt_algorithm *gptq,
                           qt_error *error) {
    qt_sim_state *rival = &other->sim;
    QT_TRY(keep_peaks(rival, error));
    for (const qt_algorithm *next = sim->plan->qconfig->algorithms.items; next <= gptq; next++) {
        if (next == gptq || next->kind == QT_RANGE_SEARCH) {
            QT_TRY(optimize_encodings(rival, next, error));
        }
    }
    bool wins = false;
    QT_TRY(is_better(rival, sim, NULL, &wins, error));
    if (wins) {
        qt_effects effects = sim->plan->effects;
        qt_effects later = rival->plan->effects;
        qt_log_detail("%s wins after gptq", effects.items[other->effect].algorithm);
        effects.count = other->effect + 1;
        effects.items[other->effect].is_kept = true;
        for (size_t index = 0; index < later.count; index++) {
            QT_PUSH(rival->plan->arena, effects, later.items[index]);
        }
        rival->plan->effects = effects;
        qt_sim_state loser = *sim;
        *sim = *rival;
        *rival = loser;
    }
    dismiss(other);
    return QT_OK;
}

static double take_share(const qt_algorithm *algorithm, double *passes_left) {
    double share = algorithms[algorithm->kind].passes / *passes_left;
    *passes_left -= algorithms[algorithm->kind].passes;
    return share;
}

static size_t count_to_apply(const qt_sim_state *sim) {
    return sim->evaluator && sim->plan->weights.count ? sim->plan->qconfig->algorithms.count : 0;
}

static qt_status optimize_all(qt_sim_state *sim, runner_up *other, double passes_left,
                              qt_error *error) {
    for (size_t index = 0; index < count_to_apply(sim); index++) {
        const qt_algorithm *algorithm = &sim->plan->qconfig->algorithms.items[index];
        if (algorithms[algorithm->kind].optimize && !qt_time_is_up()) {
            QT_STAGE(qt_algorithm_name(algorithm->kind), take_share(algorithm, &passes_left));
            QT_TRY(optimize_encodings(sim, algorithm, error));
        }
        if (algorithm->kind == QT_GPTQ && other->sim.plan && !qt_time_is_up()) {
            QT_STAGE("trying a rescaling again", 0);
            QT_TRY(try_again(sim, other, algorithm, error));
        }
    }
    dismiss(other);
    return qt_choose_biases(sim->plan, error);
}

qt_status qt_optimize_encodings(qt_sim_state *sim, qt_error *error) {
    return optimize_all(sim, &(runner_up){0}, qt_algorithm_passes(sim->plan->qconfig), error);
}

qt_status qt_apply_algorithms(qt_sim_state *sim, qt_error *error) {
    QT_TRY(choose_numbers(sim, error));
    runner_up other = {0};
    double passes_left = qt_algorithm_passes(sim->plan->qconfig);
    /* A transformed model is planned afresh, so the graph transforms go first. */
    for (size_t index = 0; index < count_to_apply(sim); index++) {
        const qt_algorithm *algorithm = &sim->plan->qconfig->algorithms.items[index];
        if (algorithms[algorithm->kind].transform && !qt_time_is_up()) {
            QT_STAGE(qt_algorithm_name(algorithm->kind), take_share(algorithm, &passes_left));
            QT_TRY(transform_graph(sim, algorithm, &other, error));
        }
    }
    QT_TRY(keep_peaks(sim, error));
    return optimize_all(sim, &other, passes_left, error);
}

bool qt_has_optimizers(const qt_qconfig *qconfig) {
    bool has_any = false;
    for (size_t index = 0; index < qconfig->algorithms.count; index++) {
        has_any |= algorithms[qconfig->algorithms.items[index].kind].optimize != NULL;
    }
    return has_any;
}
