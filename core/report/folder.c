#include "core/report/folder.h"

#include "core/base/log.h"
#include "core/report/findings/findings.h"
#include "core/report/outputs.h"

#include <math.h>

/* Among several, a name starts with its model's. */
static const char *named(const qt_report *whole, const char *model, const char *name) {
    return whole->models.count > 1 ? qt_format(whole->arena, "%s: %s", model, name) : name;
}

static void add_lists(qt_report *whole, const qt_report *model) {
    qt_arena *arena = whole->arena;
    bool has_say = !model->unmeasured && !model->is_in_chain;
    for (size_t index = 0; index < model->outputs.count && (has_say || whole->unmeasured);
         index++) {
        qt_output_row row = model->outputs.items[index];
        row.name = named(whole, model->title, row.name);
        QT_PUSH(arena, whole->outputs, row);
    }
    for (size_t index = 0; index < model->layers.count; index++) {
        qt_layer_row row = model->layers.items[index];
        row.name = named(whole, model->title, row.name);
        QT_PUSH(arena, whole->layers, row);
    }
    for (size_t index = 0; index < model->float_constants.count; index++) {
        qt_constant_row row = model->float_constants.items[index];
        row.name = named(whole, model->title, row.name);
        QT_PUSH(arena, whole->float_constants, row);
    }
    for (size_t index = 0; index < model->findings.count; index++) {
        qt_finding finding = model->findings.items[index];
        finding.message = named(whole, model->title, finding.message);
        finding.layers = (qt_strings){0};
        for (size_t layer = 0; layer < model->findings.items[index].layers.count; layer++) {
            QT_PUSH(arena, finding.layers,
                    named(whole, model->title, model->findings.items[index].layers.items[layer]));
        }
        QT_PUSH(arena, whole->findings, finding);
    }
}

static void take_least_speed(qt_report *whole, const qt_report *model) {
    if (model->speed && (!whole->speed || model->speed->speed_up < whole->speed->speed_up)) {
        whole->speed = model->speed;
    }
    const qt_runtime_trial *trial = model->runtime;
    if (trial && !whole->runtime->refusal &&
        (trial->refusal || qt_measured_speed_up(trial) < qt_measured_speed_up(whole->runtime))) {
        whole->runtime = trial;
    }
}

static int largest_first(const void *a, const void *b) {
    const qt_constant_row *first = a;
    const qt_constant_row *second = b;
    return first->bytes == second->bytes  ? strcmp(first->name, second->name)
           : first->bytes > second->bytes ? -1
                                          : 1;
}

/* A measured model before one that is not, and then the larger. */
static bool says_more(const qt_report *a, const qt_report *b) {
    return !a->unmeasured == !b->unmeasured ? a->float_bytes > b->float_bytes : !a->unmeasured;
}

qt_report *qt_join_reports(qt_arena *arena, qt_reports models, qt_generations generations) {
    const qt_report *largest = models.items[0];
    bool is_measured = generations.count;
    for (size_t index = 0; index < models.count; index++) {
        qt_report *model = models.items[index];
        qt_log_set_subject(models.count > 1 ? model->title : NULL);
        qt_add_findings(model);
        largest = says_more(model, largest) ? model : largest;
        is_measured |= !model->unmeasured;
    }
    qt_log_set_subject(NULL);
    qt_report *whole = QT_NEW(arena, qt_report);
    *whole = (qt_report){
        .arena = arena,
        .measurement = largest->measurement,
        .qconfig = largest->qconfig,
        .runtime = largest->runtime,
        .source = largest->source,
        .unmeasured = is_measured ? NULL : largest->unmeasured,
        .calibration_batches = largest->calibration_batches,
        .is_fitted_data = largest->is_fitted_data,
        .is_self_calibrated = largest->is_self_calibrated,
        .float_accuracy = largest->float_accuracy,
        .quantized_accuracy = largest->quantized_accuracy,
        .integer_share = models.count > 1 ? NAN : largest->integer_share,
        .suggested_qconfig = largest->suggested_qconfig,
        .models = models,
        .generations = generations,
    };
    for (size_t index = 0; index < generations.count; index++) {
        const qt_generation *generation = generations.items[index];
        qt_output_row row = qt_generation_row(arena, generation);
        row.name = named(whole, generation->name, "generated");
        QT_PUSH(arena, whole->outputs, row);
    }
    for (size_t index = 0; index < models.count; index++) {
        const qt_report *model = models.items[index];
        whole->float_bytes += model->float_bytes;
        whole->quantized_bytes += model->quantized_bytes;
        take_least_speed(whole, model);
        add_lists(whole, model);
    }
    QT_SORT(whole->float_constants, largest_first);
    qt_rank_layers(whole);
    return whole;
}
