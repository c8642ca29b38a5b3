#include "core/report/findings/findings.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/report/findings/draft.h"
#include "core/report/formats/prose.h"

#include <math.h>

enum {
    MAX_WARNED_OUTPUTS = 5,
    SAFE_ACTIVATION = 127,
};

static const char QUANTIZE[] = "{enabled: true}";

static bool is_sensitive(const qt_report *report, const qt_layer_row *row) {
    return qt_task_decibels(report) < QT_AMPLE_DB && row->error_share >= 0.1;
}

static bool has_dominant_channels(const qt_report *report, const qt_layer_row *row) {
    bool has_one_scale = row->match->mode == QT_MODE_STATIC || row->match->mode == QT_MODE_DYNAMIC;
    return has_one_scale && row->activation.channel_imbalance >= QT_DOMINANT_CHANNEL &&
           (is_sensitive(report, row) || row->own_sqnr_db < QT_POOR_DB);
}

static const char *find_dominant_channels(qt_finding_draft *found) {
    if (!qt_pick_where(found, has_dominant_channels)) {
        return NULL;
    }
    double imbalance = 0;
    for (size_t index = 0; index < found->rows.count; index++) {
        imbalance = fmax(imbalance, found->rows.items[index]->activation.channel_imbalance);
        qt_advise_float_input(found, found->rows.items[index], QT_WEIGHTS_ONLY);
    }
    return qt_format(found->arena,
                     "A few channels dominate the input range of %s: the largest is up to "
                     "%.0f times the typical one, which leaves the others few codes. Keep "
                     "that input in float.",
                     qt_picked_names(found), imbalance);
}

/* An observer may clip on purpose, so the test is against all that calibration saw. */
static bool leaves_range(const qt_report *report, const qt_layer_row *row) {
    const qt_activation_quantizer *planned = row->match->layer->input;
    const qt_input_histogram *histogram = &row->figures->input;
    qt_range known = histogram->covered;
    if (planned) {
        known =
            (qt_range){fminf(known.min, planned->seen.min), fmaxf(known.max, planned->seen.max)};
    }
    float slack = (known.max - known.min) / 4;
    return report->source == QT_EVAL_DATA && row->activation.clipped_share >= QT_MUCH_CLIPPED &&
           (histogram->seen.min < known.min - slack || histogram->seen.max > known.max + slack);
}

static const char *find_data_out_of_range(qt_finding_draft *found) {
    qt_pick_where(found, leaves_range);
    const qt_activation_row *worst = NULL;
    for (size_t index = 0; index < found->rows.count; index++) {
        const qt_layer_row *row = found->rows.items[index];
        worst = !worst || row->activation.clipped_share > worst->clipped_share ? &row->activation
                                                                               : worst;
        qt_advise_float_input(found, row, QT_WEIGHTS_ONLY);
    }
    return !worst ? NULL
                  : qt_format(found->arena,
                              "The evaluation data leaves the calibrated range at %s. At worst it "
                              "spans %.3g to %.3g against %.3g to %.3g, and %s of the values are "
                              "clipped. Calibrate on data like it, or keep such inputs in float.",
                              qt_picked_names(found), worst->seen_min + 0.0, worst->seen_max + 0.0,
                              worst->min, worst->max,
                              qt_percent_text(found->arena, worst->clipped_share));
}

static bool is_uncalibrated(const qt_report *report, const qt_layer_row *row) {
    (void)report;
    return row->match->layer->is_uncalibrated;
}

static const char *find_uncalibrated(qt_finding_draft *found) {
    if (!qt_pick_where(found, is_uncalibrated)) {
        return NULL;
    }
    for (size_t index = 0; index < found->rows.count; index++) {
        qt_advise_layer(found, found->rows.items[index], QT_WEIGHTS_ONLY);
    }
    return qt_format(found->arena,
                     "No feed gave %s a number to calibrate on, so only the weights are quantized "
                     "there. Add data that takes its branch and whose tensors are not empty, or "
                     "ask for that with 'activation: null'.",
                     qt_picked_names(found));
}

static bool touches(const qt_values *values, const bool *marked) {
    for (size_t index = 0; index < values->count; index++) {
        if (values->items[index] && marked[values->items[index]->id]) {
            return true;
        }
    }
    return false;
}

/* Marks, by id, the values that a static layer lies before, or after, with no layer between. */
static const bool *next_to_static(const qt_finding_draft *found, const qt_nodes *nodes,
                                  const qt_layer_match *const *matches, bool forwards) {
    const qt_model *model = found->report->measurement->pair->reference;
    bool *marked = QT_NEW_ARRAY(found->arena, bool, model->values.count);
    for (size_t step = 0; step < nodes->count; step++) {
        const qt_node *node = nodes->items[forwards ? step : nodes->count - 1 - step];
        const qt_values *from = forwards ? &node->inputs : &node->outputs;
        const qt_values *to = forwards ? &node->outputs : &node->inputs;
        const qt_layer_match *match = matches[node->id];
        bool passes = match ? match->mode == QT_MODE_STATIC : touches(from, marked);
        for (size_t index = 0; passes && index < to->count; index++) {
            if (to->items[index]) {
                marked[to->items[index]->id] = true;
            }
        }
    }
    return marked;
}

static const char *find_split_regions(qt_finding_draft *found) {
    const qt_report *report = found->report;
    const qt_model_pair *pair = report->measurement->pair;
    qt_nodes nodes = qt_graph_all_nodes(found->arena, pair->reference->graph);
    const qt_layer_match **matches =
        QT_NEW_ARRAY(found->arena, const qt_layer_match *, pair->reference->node_count);
    for (size_t index = 0; index < pair->count; index++) {
        matches[pair->matches[index].layer->node->id] = &pair->matches[index];
    }
    const bool *follows = next_to_static(found, &nodes, matches, true);
    const bool *precedes = next_to_static(found, &nodes, matches, false);
    for (size_t index = 0; index < pair->count; index++) {
        const qt_layer_match *match = &pair->matches[index];
        const qt_scheme *scheme = match->layer->scheme;
        bool is_needed = scheme && (scheme->choice || qt_equal(scheme->rule, QT_TUNED_RULE));
        if (match->node && !is_needed &&
            (match->mode == QT_MODE_FLOAT || match->mode == QT_MODE_WEIGHT_ONLY) &&
            follows[match->input.reference->id] && precedes[match->layer->result->id]) {
            QT_PUSH(found->arena, found->rows, &report->layers.items[index]);
            if (scheme && !scheme->activation.enabled) {
                qt_advise_layer(found, &report->layers.items[index], QUANTIZE);
            }
        }
    }
    return !found->rows.count
               ? NULL
               : qt_format(found->arena,
                           "Computing in float splits an integer region at %s. Converting there "
                           "and back takes time, so quantize that too if accuracy allows.",
                           qt_picked_names(found));
}

static bool ranges_over_non_finite(const qt_report *report, const qt_layer_row *row) {
    (void)report;
    return row->match->mode == QT_MODE_DYNAMIC && row->figures->input.others;
}

/* The interpreter's range passes over NaN, so the figures do not show this error. */
static const char *find_non_finite_input(qt_finding_draft *found) {
    if (!qt_pick_where(found, ranges_over_non_finite)) {
        return NULL;
    }
    for (size_t index = 0; index < found->rows.count; index++) {
        qt_advise_float_input(found, found->rows.items[index], QT_WEIGHTS_ONLY);
    }
    const char *text =
        qt_format(found->arena,
                  "NaN, infinity or a mask reaches %s, and spoils a range that is taken at run "
                  "time: the error can be far larger than measured here. Keep that input in float.",
                  qt_picked_names(found));
    qt_warn("%s", text);
    return text;
}

/* A target that knows of saturation has had the plan avoid it, and only ONNX Runtime's, the ones
 * with its operators, may end up on such a CPU. */
static bool would_saturate(const qt_report *report, const qt_layer_row *row) {
    const qt_qconfig *qconfig = report->qconfig;
    const qt_layer *layer = row->match->layer;
    if (qconfig &&
        (qconfig->target.saturates || qconfig->cpu == QT_CPU_VNNI || qconfig->cpu == QT_CPU_ARM ||
         !qconfig->target.microsoft_ops || !layer->has_integer_kernel)) {
        return false;
    }
    if (layer->input && layer->input->spec.dtype == QT_UINT8 &&
        qt_grid_of(&layer->input->spec).highest <= SAFE_ACTIVATION) {
        return false;
    }
    const qt_quantized_value *input = &row->match->input.quantized;
    bool has_bytes =
        row->match->mode == QT_MODE_DYNAMIC ||
        (qt_quantized_value_has_codes(input) && qt_traits(input->encoding.dtype)->bits == 8);
    return has_bytes && row->figures->weight.has_large_codes && !qt_layer_is_depthwise(layer) &&
           !qt_layer_is(layer, QT_CONV_TRANSPOSE);
}

static const char *find_saturation(qt_finding_draft *found) {
    if (!qt_pick_where(found, would_saturate)) {
        return NULL;
    }
    found->advice.target = "onnxruntime";
    return qt_format(found->arena,
                     "Full-range int8 weights in %s would saturate on x86 CPUs without VNNI, where "
                     "the error can be far larger than measured here. %s is right on every CPU.",
                     qt_counted(found->arena, found->rows.count, "layer"),
                     found->report->qconfig ? "'target: onnxruntime'"
                                            : "Quantizing with 7-bit weights (reduce_range)");
}

static const char *find_unused_remedies(qt_finding_draft *found) {
    const qt_report *report = found->report;
    const qt_plan *plan = report->measurement->pair->plan;
    double now = qt_task_decibels(report);
    if (!plan || !(now < QT_GOOD_DB) || (plan->qconfig->algorithms.count && plan->tuning)) {
        return NULL;
    }
    qt_text lines = {.arena = found->arena};
    qt_strings sentences = {0};
    if (!plan->qconfig->algorithms.count) {
        qt_text_print(&lines, "algorithms: [%s]\n",
                      plan->activations.count ? "equalize, gptq, bias_correction" : "gptq");
        QT_PUSH(found->arena, sentences,
                "No 'algorithms' are on; they may lessen the error and keep every layer's type.");
    }
    if (!plan->tuning && now < QT_POOR_DB) {
        qt_text_print(&lines, "tune: {min_fidelity: default}\n");
        QT_PUSH(found->arena, sentences,
                "A 'tune' budget would find the layers that need more precision, and raise them.");
    }
    found->advice.recipe = lines.data;
    return sentences.count ? qt_join(found->arena, &sentences, " ") : NULL;
}

static const struct {
    const char *kind;
    qt_finder *find;
    bool is_suggested; /* its lines lessen the error, and go into the suggested qconfig */
} FINDERS[] = {
    {"worst_layers", qt_find_worst_layers, true},
    {"error_between_layers", qt_find_error_between_layers, false},
    {"dominant_channels", find_dominant_channels, true},
    {"non_finite_input", find_non_finite_input, true},
    {"unused_remedies", find_unused_remedies, false},
    {"out_of_range", find_data_out_of_range, false},
    {"never_calibrated", find_uncalibrated, false},
    {"split_region", find_split_regions, false},
    {"cpu_fallback", qt_find_cpu_fallback, false},
    {"open_shapes", qt_find_open_shapes, false},
    {"slower_than_float", qt_find_slowness, false},
    {"better_with_auto", qt_find_gain_from_auto, false},
    {"faster_unpacked", qt_find_gain_from_unpacking, false},
    {"saturation", find_saturation, false},
};

static void warn_of_problems(const qt_report *report) {
    size_t warned = 0;
    for (size_t index = 0; index < report->outputs.count && warned < MAX_WARNED_OUTPUTS; index++) {
        const qt_output_row *output = &report->outputs.items[index];
        const qt_error_stats *errors = &output->figures->error_stats;
        if (*output->problem && output->spec->kind != QT_OUTPUT_IGNORE &&
            (qt_sqnr_applies(output->spec) || errors->non_finite || !errors->shape_mismatches)) {
            qt_warn("output '%s': %s", output->name, output->problem);
            warned++;
        }
    }
}

void qt_add_findings(qt_report *report) {
    qt_arena *arena = report->arena;
    qt_advice suggested = {0};
    for (size_t index = 0; index < QT_LENGTH(FINDERS); index++) {
        qt_finding_draft found = {.report = report, .arena = arena};
        qt_finding finding = {FINDERS[index].kind, FINDERS[index].find(&found)};
        if (!finding.message) {
            continue;
        }
        finding.layers = found.nodes;
        for (size_t row = 0; row < found.rows.count; row++) {
            QT_PUSH(arena, finding.layers, found.rows.items[row]->name);
        }
        finding.qconfig = qt_advice_text(arena, &found.advice, NULL);
        QT_PUSH(arena, report->findings, finding);
        if (FINDERS[index].is_suggested) {
            qt_advice_merge(arena, &suggested, &found.advice);
        }
    }
    report->suggested_qconfig = qt_advice_text(arena, &suggested, report->qconfig);
    warn_of_problems(report);
}
