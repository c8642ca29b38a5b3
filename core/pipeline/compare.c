/* Measuring a model that may have been quantized elsewhere. */
#include "core/base/files/file.h"
#include "core/base/progress.h"
#include "core/fidelity/recognize/recognize.h"
#include "core/lower/io.h"
#include "core/ops/registry.h"
#include "core/passes/tail.h"
#include "core/pipeline/load.h"
#include "core/pipeline/parts/generating.h"
#include "core/pipeline/pipeline.h"
#include "core/pipeline/reporting.h"
#include "onnx/onnx.h"

/* Tails are left out if they take as many values from both models, and hold no layer. */
static qt_status check_runnable(qt_arena *arena, const qt_model *reference,
                                const qt_model *quantized, qt_error *error) {
    size_t outputs = reference->graph->outputs.count;
    if (!reference->interface || !outputs || outputs != quantized->graph->outputs.count) {
        QT_TRY(qt_check_operators(reference, error));
        return qt_check_operators(quantized, error);
    }
    qt_layers layers = qt_find_layers(arena, reference);
    return qt_check_layers_runnable(reference, &layers, error);
}

static qt_status load_both(qt_parts *parts, qt_part *part, qt_error *error) {
    qt_arena *arena = parts->arena;
    const qt_input_options *input = &part->options.input;
    QT_TRY(qt_load_qconfig(arena, input, &part->qconfig, error));
    QT_TRY(qt_onnx_load(arena, input->models.items[0], &part->model, error));
    QT_TRY(qt_onnx_load(arena, input->models.items[1], &part->quantized, error));
    QT_TRY(qt_prepare_graph(part->model, &(qt_input_shapes){0}, &(qt_changes){0}, error));
    QT_TRY(qt_wrap_codes(part->quantized, part->model, error));
    QT_TRY(qt_normalize(part->quantized, error));
    qt_set_tail_aside(part->quantized);
    part->file = (qt_model_file){input->models.items[1], part->quantized};
    part->bytes = part->quantized->file_bytes;
    QT_TRY(check_runnable(arena, part->model, part->quantized, error));
    return qt_check_output_rules(part->model, part->qconfig, error);
}

static qt_status measure(qt_parts *parts, qt_part *part, qt_error *error) {
    if (part->reads_data) {
        QT_TRY(qt_open_data(parts->arena, &part->options.input, part->model, part->qconfig,
                            &part->evaluation, error));
    }
    qt_report_subject subject = {.reference = part->model,
                                 .quantized = part->quantized,
                                 .batches = part->evaluation,
                                 .qconfig = part->qconfig};
    return qt_reporting_measure(parts->reporting, part, &subject, error);
}

qt_status qt_compare_job(qt_arena *arena, const qt_job_options *options, const qt_report **report,
                         qt_error *error) {
    QT_STAGE("loading", 1);
    const char *const *paths = options->input.models.items;
    if (qt_path_exists(paths[0]) && qt_path_exists(paths[1]) &&
        qt_path_is_folder(paths[0]) != qt_path_is_folder(paths[1])) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: is a folder, so give two folders or two files",
                       paths[qt_path_is_folder(paths[1])]);
    }
    qt_parts parts;
    qt_generations generations = {0};
    QT_TRY(qt_parts_open(arena, options, false, &parts, error));
    QT_TRY(qt_reporting_begin(arena, options, &parts.reporting, error));
    QT_TRY(qt_each_part(&parts, 0.01, load_both, error));
    QT_TRY(qt_parts_link(&parts, error));
    QT_TRY(qt_each_part(&parts, parts.chains.count ? 0.7 : 1, measure, error));
    QT_TRY(qt_judge_chains(&parts, &generations, error));
    return qt_reporting_finish(parts.reporting, &parts, generations,
                               &(qt_output_set){.arena = arena}, report, error);
}
