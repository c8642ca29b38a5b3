#include "core/pipeline/convert.h"

#include "core/algorithms/apply.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/calib/choose.h"
#include "core/lower/lower.h"
#include "core/passes/passes.h"
#include "core/pipeline/runnable.h"
#include "core/tune/tune.h"
#include "onnx/onnx.h"

static void warn_if_idle(const qt_plan *plan) {
    if (!plan->layers.count) {
        qt_warn("nothing was quantized: the model has no Conv, Gemm, MatMul, recurrent layer or "
                "embedding with stored float32, float16 or bfloat16 weights");
    } else if (!plan->weights.count) {
        qt_warn("nothing was quantized: every layer stays in float, the first because %s",
                plan->layers.items[0].reason);
    }
}

static qt_status make_evaluator(const qt_plan *plan, const qt_stats *stats,
                                qt_evaluator **evaluator, qt_error *error) {
    const qt_qconfig *qconfig = plan->qconfig;
    size_t retained = 0;
    size_t held_out = 0;
    qt_stats_retained(stats, &retained);
    qt_stats_held_out(stats, &held_out);
    if (!plan->weights.count ||
        (!qconfig->algorithms.count && !qt_has_budget(&qconfig->tune) && !held_out)) {
        return QT_OK;
    }
    if (retained) {
        QT_TRY(qt_require_runnable(plan, error));
        QT_STAGE("running the float model", 1 / qt_conversion_passes(qconfig));
        return qt_evaluator_create(plan, stats, evaluator, error);
    }
    const char *lack = stats ? "the statistics keep no feeds; raise calibration.keep_feeds or "
                               "keep_bytes and calibrate again"
                             : "there are none; pass samples with -d, or statistics with -s";
    qt_error cause;
    if (!qt_algorithms_are_required(qconfig) && qt_check_runnable(plan, &cause) != QT_OK) {
        qt_warn("algorithms and tuning were left out: qtool %s", cause.message);
        return QT_OK;
    }
    if (!qt_algorithms_are_required(qconfig)) {
        qt_warn("algorithms and tuning were left out: they need sample feeds, and %s", lack);
        return QT_OK;
    }
    return QT_FAIL(error, stats ? QT_BAD_INPUT : QT_BAD_USAGE,
                   "the algorithms and tuning of %s need sample feeds, and %s", qconfig->name,
                   lack);
}

/* Only the finished plan tells whether it has int8 activations, and whether it needs opset 21. */
static void lower_opset_for_int8(const qt_plan *plan, qt_model *model) {
    enum {
        SAFE_OPSET = 20
    };
    const qt_target *target = &plan->qconfig->target;
    bool has_int8 = false;
    for (size_t index = 0; index < plan->activations.count; index++) {
        has_int8 |= plan->activations.items[index]->spec.dtype == QT_INT8;
    }
    qt_error cause;
    if (has_int8 && target->int8_opset_20 && qt_model_opset(model, "") > SAFE_OPSET &&
        qt_downgrade_opset(model, SAFE_OPSET, &cause) != QT_OK) {
        qt_warn("the target %s may refuse int8 activations past opset %d, so prefer uint8: %s",
                target->name, SAFE_OPSET, cause.message);
    }
}

double qt_conversion_passes(const qt_qconfig *qconfig) {
    return 1 + qt_algorithm_passes(qconfig);
}

void qt_warn_if_time_ran_out(void) {
    if (qt_time_ran_out()) {
        qt_warn("--time-limit was reached, so this is the best result so far; another run may give "
                "other bytes");
    }
}

qt_status qt_convert(qt_sim_state *sim, const qt_job_options *options, qt_model **quantized,
                     qt_error *error) {
    qt_evaluator *evaluator = NULL;
    QT_TRY(make_evaluator(sim->plan, sim->stats, &evaluator, error));
    sim->evaluator = evaluator;
    const qt_limit_options *limits = &options->limits;
    qt_budget gates = {limits->min_sqnr.value, limits->min_cosine.value,
                       limits->min_agreement.value};
    QT_TRY(qt_fit_to_budget(sim, &gates, qt_onnx_size, error));
    if (evaluator) {
        QT_STAGE(NULL, 1);
        QT_TRY(qt_sim_evaluate(sim, evaluator->split.count, error));
    }
    qt_warn_if_time_ran_out();
    warn_if_idle(sim->plan);
    QT_TRY(qt_choose_cache_scales(sim->plan, sim->stats, error));
    QT_TRY(qt_lower(sim->plan->arena, sim->plan, options->debug, quantized, error));
    lower_opset_for_int8(sim->plan, *quantized);
    qt_lower_ir_version(*quantized);
    return QT_OK;
}
