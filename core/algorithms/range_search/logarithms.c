/* Ahead of a logarithm, as in a spectrogram, small values count as much as large ones, and what is
 * rounded to zero is lost altogether. No error at a layer shows that. So all those ranges are
 * halved together while the model's outputs gain. */
#include "core/algorithms/range_search/logarithms.h"

#include "core/calib/choose.h"
#include "core/sim/liveness.h"
#include "core/sim/snapshot.h"

enum {
    MOST_HALVINGS = 4
};

/* The scale owners whose values reach a Log with no layer on the way. */
static qt_activation_quantizers find_ranges(qt_arena *arena, const qt_plan *plan) {
    bool *reaches_log = QT_NEW_ARRAY(arena, bool, plan->model->values.count);
    for (const qt_node *node = plan->model->graph->last; node; node = node->previous) {
        const qt_value *output = qt_node_output(node, 0);
        if (qt_node_is(node, "Log") ||
            (output && reaches_log[output->id] && !plan->steps[node->id].layer)) {
            qt_mark_values(reaches_log, &node->inputs);
        }
    }
    qt_activation_quantizers found = {0};
    for (size_t index = 0; index < plan->activations.count; index++) {
        qt_activation_quantizer *activation = plan->activations.items[index];
        if (activation->scale_owner == activation && reaches_log[activation->value->id] &&
            qt_activation_needs_data(activation)) {
            QT_PUSH(arena, found, activation);
        }
    }
    return found;
}

qt_status qt_narrow_before_logarithms(const qt_sim_state *sim, qt_error *error) {
    QT_SCRATCH(arena);
    qt_activation_quantizers ranges = find_ranges(&arena, sim->plan);
    qt_evaluation best = sim->evaluation;
    for (int halvings = 0; ranges.count && halvings < MOST_HALVINGS; halvings++) {
        qt_snapshot before = qt_snapshot_take(&arena, sim->plan);
        for (size_t index = 0; index < ranges.count; index++) {
            qt_range range = ranges.items[index]->range;
            qt_set_range(sim->plan, ranges.items[index], (qt_range){range.min / 2, range.max / 2});
        }
        qt_plan_share_scales(sim->plan);
        qt_evaluation narrower = {best.evaluator};
        QT_TRY(qt_evaluate_plan(&arena, sim->plan, best.count, &narrower, error));
        if (!qt_evaluation_improves(&narrower, &best)) {
            qt_snapshot_restore(&before);
            break;
        }
        best = narrower;
    }
    return QT_OK;
}
