#include "core/pipeline/convert.h"

#include "core/base/log.h"
#include "core/calib/choose.h"
#include "core/lower/lower.h"

static void warn_if_idle(const qt_plan *plan) {
    if (!plan->layers.count) {
        qt_warn("nothing was quantized: the model has no Conv, Gemm, MatMul, recurrent layer or "
                "embedding with stored float32, float16 or bfloat16 weights");
    } else if (!plan->weights.count) {
        qt_warn("nothing was quantized: every layer stays in float, the first because %s",
                plan->layers.items[0].reason);
    }
}

qt_status qt_convert(qt_plan *plan, const qt_stats *stats, bool debug, qt_model **quantized,
                     qt_error *error) {
    QT_TRY(qt_choose_activations(plan, stats, error));
    QT_TRY(qt_choose_weights(plan, error));
    warn_if_idle(plan);
    qt_log_detail("chose scales for %zu activations and %zu weights", plan->activations.count,
                  plan->weights.count);
    return qt_lower(plan->arena, plan, debug, quantized, error);
}
