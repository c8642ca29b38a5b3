#include "core/improve/fit.h"

#include "core/base/log.h"
#include "core/calib/choose.h"
#include "core/improve/algorithms.h"
#include "core/improve/snapshot.h"

static const struct {
    qt_rewriter *rewrite;
    qt_refiner *refine;
} algorithms[QT_ALGORITHM_COUNT] = {
    [QT_EQUALIZE] = {.rewrite = qt_equalize},
    [QT_SMOOTHQUANT] = {.rewrite = qt_smoothquant},
    [QT_AWQ] = {.rewrite = qt_awq, .refine = qt_clip_weights},
    [QT_RANGE_SEARCH] = {.refine = qt_search_ranges},
    [QT_GPTQ] = {.refine = qt_gptq},
    [QT_FINETUNE] = {.refine = qt_finetune},
    [QT_BIAS_CORRECTION] = {.refine = qt_correct_biases},
};

qt_status qt_fitting_score(qt_fitting *fitting, qt_error *error) {
    if (fitting->score.outcomes) {
        return QT_OK;
    }
    return qt_judge_plan(fitting->plan->arena, fitting->judge, fitting->plan, &fitting->score,
                         error);
}

static qt_status choose_numbers(const qt_fitting *fitting, qt_error *error) {
    QT_TRY(qt_choose_activations(fitting->plan, fitting->stats, error));
    return (fitting->judge ? qt_choose_weights : qt_choose_weight_scales)(fitting->plan, error);
}

/* Moves on to `changed` if it is better, and records the effect either way. */
static qt_status weigh(qt_fitting *fitting, qt_fitting *changed, const qt_algorithm *algorithm,
                       bool *is_kept, qt_error *error) {
    changed->score = (qt_score){0};
    QT_TRY(qt_fitting_score(changed, error));
    *is_kept = algorithm->always || qt_score_improves(&changed->score, &fitting->score);
    qt_effect effect = {qt_algorithm_name(algorithm->kind), *is_kept,
                        qt_score_sqnr(&fitting->score), qt_score_sqnr(&changed->score)};
    qt_log_detail("%s: %.1f dB to %.1f dB, %s", effect.algorithm, effect.sqnr_before,
                  effect.sqnr_after, *is_kept ? "kept" : "undone");
    if (*is_kept) {
        changed->plan->effects = fitting->plan->effects;
        *fitting = *changed;
    }
    QT_PUSH(fitting->plan->arena, fitting->plan->effects, effect);
    return QT_OK;
}

static qt_status rewrite(qt_fitting *fitting, const qt_algorithm *algorithm, qt_error *error) {
    qt_fitting changed = *fitting;
    const qt_model *model = NULL;
    QT_TRY(algorithms[algorithm->kind].rewrite(fitting, algorithm, &model, &changed.stats, error));
    if (!model) {
        return QT_OK;
    }
    qt_plan *plan = fitting->plan;
    bool is_kept = false;
    QT_TRY(qt_fitting_score(fitting, error));
    QT_TRY(qt_plan_create(plan->arena, model, plan->qconfig, &changed.plan, error));
    QT_TRY(choose_numbers(&changed, error));
    QT_TRY(weigh(fitting, &changed, algorithm, &is_kept, error));
    qt_plan_release_numbers(is_kept ? plan : changed.plan);
    return QT_OK;
}

static qt_status refine(qt_arena *scratch, qt_fitting *fitting, const qt_algorithm *algorithm,
                        qt_error *error) {
    QT_TRY(qt_fitting_score(fitting, error));
    qt_snapshot before = qt_snapshot_take(scratch, fitting->plan);
    QT_TRY(algorithms[algorithm->kind].refine(fitting, algorithm, error));
    qt_plan_share_scales(fitting->plan);
    bool is_kept = true;
    if (qt_snapshot_differs(&before)) {
        qt_fitting changed = *fitting;
        QT_TRY(weigh(fitting, &changed, algorithm, &is_kept, error));
    }
    if (!is_kept) {
        qt_snapshot_restore(&before);
    }
    return QT_OK;
}

qt_status qt_fit(qt_fitting *fitting, qt_error *error) {
    QT_TRY(choose_numbers(fitting, error));
    const qt_algorithms *list = &fitting->plan->qconfig->algorithms;
    size_t count = fitting->judge && fitting->plan->weights.count ? list->count : 0;
    /* A rewritten model is planned afresh, so those algorithms go first wherever they are listed.
     */
    for (size_t index = 0; index < count; index++) {
        if (algorithms[list->items[index].kind].rewrite) {
            QT_TRY(rewrite(fitting, &list->items[index], error));
        }
    }
    for (size_t index = 0; index < count; index++) {
        if (algorithms[list->items[index].kind].refine) {
            qt_arena scratch = {0};
            qt_status status = refine(&scratch, fitting, &list->items[index], error);
            qt_arena_free(&scratch);
            QT_TRY(status);
        }
    }
    return qt_choose_biases(fitting->plan, error);
}
