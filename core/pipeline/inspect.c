/* Prepares and plans as quantize would, but goes on where that would refuse the model. */
#include "core/base/log.h"
#include "core/pipeline/load.h"
#include "core/pipeline/pipeline.h"
#include "core/plan/qat.h"
#include "core/tune/choose_modes.h"

qt_status qt_inspect_job(qt_arena *arena, const qt_input_options *input, qt_outline *outline,
                         qt_error *error) {
    qt_model *model = NULL;
    const qt_qconfig *qconfig = NULL;
    QT_TRY(qt_load_with_qconfig(arena, input, &model, &qconfig, error));
    QT_TRY(qt_prepare_graph(model, &input->shapes, &(qt_changes){0}, error));
    if (qt_rewrite_for_target(model, &qconfig->target, &(qt_changes){0}, error) != QT_OK ||
        qt_fit_to_target(model, qconfig, &(qt_changes){0}, error) != QT_OK) {
        qt_warn("%s", error->message);
    }
    qt_layers layers = qt_find_layers(arena, model);
    qt_plan *plan = NULL;
    if (qt_check_not_converted(arena, model, &layers, error) == QT_OK) {
        QT_TRY(qt_plan_create(arena, model, qconfig, &plan, error));
        QT_TRY(qt_choose_modes(&plan, true, NULL, error));
    }
    *outline = qt_outline_create(arena, model, plan);
    return QT_OK;
}
