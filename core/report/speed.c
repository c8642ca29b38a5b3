#include "core/report/speed.h"

#include "core/tune/choose_modes.h"

#include <math.h>

static double speed_if_unpacked(const qt_plan *plan, const qt_cost_model *costs,
                                qt_execution execution) {
    QT_SCRATCH(scratch);
    qt_form *forms = qt_forms_of(&scratch, plan);
    bool applies = false;
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (plan->layers.items[index].mode == QT_MODE_WEIGHT_ONLY &&
            forms[index] != QT_FORM_FLOAT) {
            forms[index] = QT_FORM_FLOAT;
            applies = plan->qconfig->target.folds_constants;
        }
    }
    execution.forms = forms;
    return applies ? 1 / qt_relative_time(costs, &execution) : NAN;
}

const qt_speed *qt_estimate_speed(qt_arena *arena, const qt_plan *plan, const qt_batch *batches,
                                  size_t count) {
    QT_SCRATCH(scratch);
    const qt_cost_model *costs = qt_cost_model_create(&scratch, plan, batches, count);
    if (!costs) {
        return NULL;
    }
    qt_execution execution = qt_execution_of(&scratch, plan);
    qt_speed *speed = QT_NEW(arena, qt_speed);
    *speed = (qt_speed){.speed_up = 1 / qt_relative_time(costs, &execution),
                        .is_assumed = qt_cost_model_assumes(costs),
                        .layer_times = QT_NEW_ARRAY(arena, double, plan->layers.count),
                        .if_unpacked = speed_if_unpacked(plan, costs, execution),
                        .if_auto = NAN};
    for (qt_cpu cpu = 0; cpu < QT_CPU_COUNT; cpu++) {
        speed->by_cpu[cpu] = qt_cost_model_covers(costs, cpu)
                                 ? qt_estimate_nanoseconds(costs, cpu, NULL) /
                                       qt_estimate_nanoseconds(costs, cpu, &execution)
                                 : NAN;
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        speed->layer_times[index] = qt_relative_layer_time(costs, index, execution.forms[index]) /
                                    qt_relative_layer_time(costs, index, QT_FORM_FLOAT);
    }
    if (qt_starts_with(plan->qconfig->base, "int8") && !plan->qconfig->choices.count) {
        qt_choice_forecast forecast = qt_forecast_choice(plan, costs);
        speed->if_auto = 1 / forecast.time;
        speed->bytes_saved_by_auto = forecast.bytes_saved;
    }
    return speed;
}

const char *qt_speed_text(qt_arena *arena, const qt_speed *speed) {
    qt_strings parts = {0};
    for (qt_cpu cpu = 0; cpu < QT_CPU_COUNT; cpu++) {
        if (!isnan(speed->by_cpu[cpu])) {
            QT_PUSH(arena, parts,
                    qt_format(arena, "%.1f%s on %s", speed->by_cpu[cpu],
                              parts.count ? "" : " times float's", qt_cpu_name(cpu)));
        }
    }
    return qt_format(arena, "estimated at %s%s", qt_join(arena, &parts, ", "),
                     speed->is_assumed ? ", for assumed input sizes" : "");
}

double qt_measured_speed_up(const qt_runtime_trial *trial) {
    return trial ? trial->float_seconds / trial->quantized_seconds : NAN;
}
