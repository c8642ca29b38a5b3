/* The findings on where the error comes from, and which layers should get more precision. */
#include "core/base/checked.h"
#include "core/report/findings/draft.h"

#include <math.h>

enum {
    MAX_WORST_LAYERS = 8
};

static const char STAY_FLOAT[] = "null";
static const char WIDER_WEIGHTS[] =
    "{weight: {observer: minmax, bits: 8, granularity: per_channel}}";

/* Of the outputs' noise, the part that the layers, taken one at a time, account for. */
static double explained_part(const qt_report *report) {
    double layers = 0;
    double outputs = 0;
    for (size_t index = 0; index < report->ranking.count; index++) {
        layers += report->ranking.items[index]->figures->sensitivity;
    }
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *row = &report->outputs.items[index];
        outputs += row->spec ? fmax(qt_score_noise(row->spec, &row->figures->estimate.sum), 0) : 0;
    }
    return layers / outputs;
}

static bool uses_few_codes(const qt_layer_row *row) {
    const qt_activation_row *input = &row->activation;
    return input->seen_max - input->seen_min < (input->max - input->min) / QT_DOMINANT_CHANNEL;
}

/* Its input's range does not fit, or neither its weights nor its output explain its error. */
static bool suffers_from_input(const qt_layer_row *row) {
    const qt_layer_match *match = row->match;
    bool rounds_output =
        qt_quantized_value_has_codes(&match->local_output.quantized) && !match->rounds_for_next;
    return row->own_sqnr_db < row->weight.sqnr_db - 3 &&
           (!rounds_output || row->activation.clipped_share >= QT_MUCH_CLIPPED ||
            uses_few_codes(row));
}

static bool has_narrow_weights(const qt_layer_row *row) {
    qt_dtype dtype = row->figures->weight.dtype;
    return dtype && qt_traits(dtype)->bits < 8 && !suffers_from_input(row);
}

static void advise_worst_layer(qt_finding_draft *found, const qt_layer_row *row) {
    if (has_narrow_weights(row)) {
        qt_advise_layer(found, row, WIDER_WEIGHTS);
    } else if (suffers_from_input(row)) {
        qt_advise_float_input(found, row, STAY_FLOAT);
    } else {
        qt_advise_layer(found, row, STAY_FLOAT);
    }
}

static const char *advise_whole_model(qt_finding_draft *found) {
    const qt_layer_row *worst = found->report->ranking.items[0];
    bool rounds_input = worst->match->mode != QT_MODE_WEIGHT_ONLY;
    const char *rule = has_narrow_weights(worst) ? WIDER_WEIGHTS : QT_WEIGHTS_ONLY;
    if (rounds_input || has_narrow_weights(worst)) {
        qt_advise(found->arena, &found->advice, (qt_advised_rule){"", rule});
    }
    return qt_format(
        found->arena, "No layer stands out: the error is spread over many. %s",
        has_narrow_weights(worst) ? "Weights of 8 bits would lessen it, for a larger file."
        : rounds_input
            ? "Quantizing only the weights would lessen it, but lose the integer kernels."
            : "Only float weights would lessen it.");
}

/* One step up: clear of poor, to good, or a little further if one layer makes most of the error. */
static double goal_for(const qt_report *report) {
    double now = qt_task_decibels(report);
    bool has_dominant_layer = report->ranking.count && report->ranking.items[0]->error_share > 0.6;
    if (has_dominant_layer && now >= QT_GOOD_DB && now < QT_AMPLE_DB) {
        return now + 1;
    }
    return now < QT_POOR_DB ? QT_POOR_DB + 3 : QT_GOOD_DB;
}

/* The fewest layers that reach the goal, as long as each makes a difference. */
const char *qt_find_worst_layers(qt_finding_draft *found) {
    const qt_report *report = found->report;
    double goal = goal_for(report);
    double allowed = pow(10, (qt_task_decibels(report) - goal) / 10);
    double left = 1;
    for (size_t rank = 0; rank < QT_MIN(report->ranking.count, MAX_WORST_LAYERS); rank++) {
        const qt_layer_row *row = report->ranking.items[rank];
        if (!(left > allowed) || row->error_share < left / 10) {
            break;
        }
        left -= row->error_share;
        QT_PUSH(found->arena, found->rows, row);
        advise_worst_layer(found, row);
    }
    if (!found->rows.count) {
        return allowed < 1 && report->ranking.count ? advise_whole_model(found) : NULL;
    }
    return qt_format(found->arena,
                     "%.0f%% of the layers' error comes from %s. More precision there should help "
                     "most.",
                     100 * (1 - left), qt_picked_names(found));
}

const char *qt_find_error_between_layers(qt_finding_draft *found) {
    const qt_report *report = found->report;
    if (!(qt_task_decibels(report) < QT_GOOD_DB && explained_part(report) < 0.1) ||
        !report->ranking.count) {
        return NULL;
    }
    return "Taken one at a time, the layers explain little of the error. It arises in the "
           "quantized operators between them, or on a few feeds only.";
}
