/* Measuring a model that may have been quantized elsewhere. */
#include "core/base/progress.h"
#include "core/fidelity/recognize/recognize.h"
#include "core/lower/io.h"
#include "core/ops/registry.h"
#include "core/passes/tail.h"
#include "core/pipeline/load.h"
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

qt_status qt_compare_job(qt_arena *arena, const qt_job_options *options, const qt_report **report,
                         qt_error *error) {
    QT_STAGE("loading", 1);
    const qt_input_options *input = &options->input;
    qt_reporting *reporting = NULL;
    const qt_qconfig *qconfig = NULL;
    qt_model *reference = NULL;
    qt_model *quantized = NULL;
    QT_TRY(qt_reporting_begin(arena, options, &reporting, error));
    QT_TRY(qt_load_qconfig(arena, input, &qconfig, error));
    QT_TRY(qt_onnx_load(arena, input->models.items[0], &reference, error));
    QT_TRY(qt_onnx_load(arena, input->models.items[1], &quantized, error));
    QT_TRY(qt_prepare_graph(reference, &(qt_input_shapes){0}, &(qt_changes){0}, error));
    QT_TRY(qt_wrap_codes(quantized, reference, error));
    QT_TRY(qt_normalize(quantized, error));
    qt_set_tail_aside(quantized);
    QT_TRY(check_runnable(arena, reference, quantized, error));

    qt_report_subject subject = {.reference = reference,
                                 .quantized = quantized,
                                 .qconfig = qconfig,
                                 .file = {input->models.items[1], quantized}};
    QT_TRY(qt_check_output_rules(reference, qconfig, error));
    QT_TRY(qt_open_data(arena, input, reference, qconfig, &subject.batches, error));
    QT_TRY(qt_reporting_measure(reporting, &subject, error));
    return qt_reporting_finish(reporting, &(qt_output_set){.arena = arena}, quantized->path,
                               quantized->file_bytes, report, error);
}
