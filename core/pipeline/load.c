#include "core/pipeline/load.h"

#include "core/base/checked.h"
#include "core/base/files/spill.h"
#include "core/ops/registry.h"
#include "core/pipeline/metadata.h"
#include "core/pipeline/runnable.h"
#include "onnx/onnx.h"

enum {
    LEAST_PROMPTS = 32
};

/* What one model of a folder retains is all that the next is calibrated on. */
static void share(qt_arena *arena, const qt_input_options *input, const qt_qconfig **qconfig) {
    if (input->other_models) {
        qt_qconfig *shared = qt_arena_copy(arena, *qconfig, 1, sizeof *shared);
        shared->is_shared = true;
        shared->calibration.keep_batches = QT_MAX(shared->calibration.keep_batches, LEAST_PROMPTS);
        *qconfig = shared;
    }
}

/* The models of a folder are held together, and each brings its share. */
static size_t budget_of(const qt_input_options *input, const qt_qconfig *qconfig) {
    size_t count = 1 + input->other_models;
    return QT_MIN((size_t)qconfig->calibration.work_bytes, SIZE_MAX / count) * count;
}

qt_status qt_load_qconfig(qt_arena *arena, const qt_input_options *input,
                          const qt_qconfig **qconfig, qt_error *error) {
    QT_TRY(qt_qconfig_load(arena, input->qconfig, qconfig, error));
    share(arena, input, qconfig);
    qt_memory_budget_limit(budget_of(input, *qconfig));
    return QT_OK;
}

/* A layer is in memory whole while it runs, so the largest takes up to half of the budget. */
static void leave_room_for_a_layer(const qt_model *model, size_t budget) {
    size_t largest = 0;
    for (size_t id = 0; id < model->values.count; id++) {
        largest = QT_MAX(largest, qt_tensor_bytes(&model->values.items[id]->constant));
    }
    qt_memory_budget_limit(budget - QT_MIN(largest, budget / 2));
}

qt_status qt_load_with_qconfig(qt_arena *arena, const qt_input_options *input, qt_model **model,
                               const qt_qconfig **qconfig, qt_error *error) {
    QT_TRY(qt_onnx_load(arena, input->models.items[0], model, error));
    if (input->qconfig || !qt_is_prepared(*model)) {
        QT_TRY(qt_load_qconfig(arena, input, qconfig, error));
    } else {
        QT_TRY(qt_embedded_qconfig(arena, *model, qconfig, error));
        share(arena, input, qconfig);
    }
    leave_room_for_a_layer(*model, budget_of(input, *qconfig));
    return QT_OK;
}

qt_status qt_load_and_prepare(qt_arena *arena, const qt_input_options *input, qt_model **model,
                              qt_plan **plan, qt_changes *changes, qt_error *error) {
    const qt_qconfig *qconfig = NULL;
    QT_TRY(qt_load_with_qconfig(arena, input, model, &qconfig, error));
    QT_TRY(qt_prepare_graph(*model, &input->shapes, changes, error));
    QT_TRY(qt_rewrite_for_target(*model, &qconfig->target, changes, error));
    QT_TRY(qt_fit_to_target(*model, qconfig, changes, error));
    return qt_plan_checked(arena, *model, qconfig, plan, error);
}

qt_status qt_load_prepared(qt_arena *arena, const qt_input_options *input, qt_model **model,
                           const qt_qconfig **qconfig, qt_error *error) {
    QT_TRY(qt_load_with_qconfig(arena, input, model, qconfig, error));
    QT_TRY(qt_reopen_prepared(*model, error));
    return qt_fit_to_target(*model, *qconfig, &(qt_changes){0}, error);
}

qt_status qt_load_runnable(qt_arena *arena, const qt_input_options *input, qt_model **model,
                           qt_error *error) {
    QT_TRY(qt_onnx_load(arena, input->models.items[0], model, error));
    QT_TRY(qt_inline_functions(*model, error));
    return qt_check_operators(*model, error);
}

qt_data_request qt_request_data(const qt_input_options *input, const qt_qconfig *qconfig) {
    return (qt_data_request){
        .paths = input->data,
        .model_path = input->models.items[0],
        .options = &qconfig->data,
        .batch_size = qconfig->calibration.batch_size,
        .skip_bad = input->skip_bad,
        .shard = input->shard,
        .shard_count = input->shard_count,
        .max_batches = input->max_batches,
        .load_tensor = qt_onnx_load_tensor,
    };
}

qt_status qt_open_data(qt_arena *arena, const qt_input_options *input, const qt_model *model,
                       const qt_qconfig *qconfig, qt_dataset **dataset, qt_error *error) {
    qt_data_request request = qt_request_data(input, qconfig);
    return qt_dataset_open(arena, model->graph, &request, dataset, error);
}
