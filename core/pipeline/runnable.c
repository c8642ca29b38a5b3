#include "core/pipeline/runnable.h"

#include "core/fidelity/recognize/recognize.h"
#include "core/ops/registry.h"
#include "core/pipeline/prepare.h"

static qt_layers quantized_layers(const qt_plan *plan) {
    qt_layers layers = {0};
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (plan->layers.items[index].weight) {
            QT_PUSH(plan->arena, layers, plan->layers.items[index]);
        }
    }
    return layers;
}

qt_status qt_check_runnable(const qt_plan *plan, qt_error *error) {
    qt_layers layers = quantized_layers(plan);
    /* An unknown operator may be all that stands where layers would be. */
    return plan->layers.count && plan->model->graph->outputs.count
               ? qt_check_layers_runnable(plan->model, &layers, error)
               : qt_check_operators(plan->model, error);
}

static bool quantizes_something(const qt_plan *plan, const char *preset) {
    QT_SCRATCH(scratch);
    const qt_qconfig *loaded = NULL;
    qt_plan *other = NULL;
    qt_error ignored;
    if (qt_qconfig_load(&scratch, preset, &loaded, &ignored) != QT_OK) {
        return false;
    }
    qt_qconfig *qconfig = qt_arena_copy(&scratch, loaded, 1, sizeof *loaded);
    qconfig->target = plan->qconfig->target;
    return qt_plan_for_target(&scratch, plan->model, qconfig, &other, &ignored) == QT_OK &&
           other->weights.count;
}

const char *qt_presets_without_data(const qt_plan *plan) {
    static const char *const presets[] = {"dynamic", "w8", "w4g128"};
    qt_strings working = {0};
    for (size_t index = 0; index < QT_LENGTH(presets); index++) {
        if (quantizes_something(plan, presets[index])) {
            QT_PUSH(plan->arena, working, presets[index]);
        }
    }
    if (working.count < 2) {
        return working.count ? working.items[0] : NULL;
    }
    const char *last = working.items[--working.count];
    return qt_format(plan->arena, "%s or %s", qt_join(plan->arena, &working, ", "), last);
}

/* The tail comes last, so the layers ahead of it are the first so many. */
static size_t count_layers_ahead(const qt_plan *plan, qt_layers layers) {
    size_t low = 0;
    for (size_t high = layers.count; low < high;) {
        qt_error ignored;
        layers.count = high - (high - low) / 2;
        if (qt_check_layers_runnable(plan->model, &layers, &ignored) == QT_OK) {
            low = layers.count;
        } else {
            high = layers.count - 1;
        }
    }
    return low;
}

qt_status qt_require_runnable(const qt_plan *plan, qt_error *error) {
    qt_status status = qt_check_runnable(plan, error);
    if (status == QT_UNSUPPORTED) {
        qt_layers layers = quantized_layers(plan);
        size_t ahead = count_layers_ahead(plan, layers);
        if (ahead && ahead < layers.count) {
            size_t more = layers.count - ahead - 1;
            qt_error_set(error, "%s; leave what comes after in float ('%.100s'%s)", error->message,
                         layers.items[ahead].node->name,
                         more ? qt_format(plan->arena, " and %zu more", more) : "");
        }
        const char *presets = qt_presets_without_data(plan);
        if (presets) {
            qt_error_set(error, "%s%s use a preset that runs nothing: %s", error->message,
                         ahead && ahead < layers.count ? ", or" : ";", presets);
        }
    }
    if (status != QT_OK) {
        qt_error_prefix(error, "%s", plan->model->path);
    }
    return status;
}

qt_status qt_plan_checked(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                          qt_plan **plan, qt_error *error) {
    QT_TRY(qt_check_output_rules(model, qconfig, error));
    QT_TRY(qt_plan_for_target(arena, model, qconfig, plan, error));
    bool must_run = (qt_plan_needs_data(*plan) && !qconfig->choose_modes) ||
                    !(*plan)->layers.count ||
                    ((*plan)->weights.count && qt_algorithms_are_required(qconfig));
    return must_run ? qt_require_runnable(*plan, error) : QT_OK;
}

bool qt_algorithms_are_required(const qt_qconfig *qconfig) {
    return (qconfig->algorithms.count || qt_has_budget(&qconfig->tune)) &&
           !qt_equal(qconfig->base, "int8") && !qconfig->choose_modes;
}
