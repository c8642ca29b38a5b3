#include "core/report/findings.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/graph/attribute.h"
#include "core/report/advice.h"
#include "core/report/prose.h"

#include <math.h>

enum {
    NAMED_LAYERS = 3,
    AMPLE_DB = 40, /* above it, no layer is worth a word for its share alone */
    MOST_CULPRITS = 8,
    MOST_WARNED_OUTPUTS = 5,
    DOMINANT_CHANNEL = 16, /* times the median one, which is then left with half of its 8 bits */
    SAFE_ACTIVATION = 127,
};

static const double MUCH_CLIPPED = 0.001;
static const double POOR_EQUAL_SHARE = 0.9;

static const char STAY_FLOAT[] = "null";
static const char WEIGHTS_ONLY[] = "{activation: null}";
static const char WIDER_WEIGHTS[] =
    "{weight: {observer: minmax, bits: 8, granularity: per_channel}}";
static const char QUANTIZE[] = "{enabled: true}";

/* A finding in the making. */
typedef struct {
    const qt_report *report;
    qt_arena *arena;
    QT_VEC(const qt_layer_row *) rows;
    qt_advice advice;
} draft;

/* Picks layers and advises on them. Gives the message, or NULL if there is nothing to say. */
typedef const char *finder(draft *found);

static void pick_where(draft *found, bool (*applies)(const qt_report *, const qt_layer_row *)) {
    for (size_t index = 0; index < found->report->layers.count; index++) {
        if (applies(found->report, &found->report->layers.items[index])) {
            QT_PUSH(found->arena, found->rows, &found->report->layers.items[index]);
        }
    }
}

static const char *picked_names(const draft *found) {
    qt_text text = {.arena = found->arena};
    size_t count = found->rows.count;
    size_t named = count > NAMED_LAYERS ? NAMED_LAYERS - 1 : count;
    for (size_t index = 0; index < named; index++) {
        qt_text_print(&text, "%s'%s'",
                      !index               ? ""
                      : index + 1 == count ? " and "
                                           : ", ",
                      found->rows.items[index]->name);
    }
    if (named < count) {
        qt_text_print(&text, " and %zu more layers", count - named);
    }
    return qt_text_string(&text);
}

static void advise(draft *found, const qt_layer_row *row, const char *rule) {
    qt_advise(found->arena, &found->advice, (qt_advised_rule){row->name, rule});
}

/* The layer before would go on rounding the same value if its kernel needs that, so it goes too. */
static void advise_exact_input(draft *found, const qt_layer_row *row, const char *rule) {
    const qt_qconfig *qconfig = found->report->qconfig;
    const qt_twin *source = row->twin->source;
    advise(found, row, rule);
    if (source && (!qconfig || qt_lists_node(&qconfig->target.needs_output, source->layer->node))) {
        qt_advise(
            found->arena, &found->advice,
            (qt_advised_rule){source->layer->node->name, WEIGHTS_ONLY, .is_incidental = true});
    }
}

static double worst_sqnr(const qt_report *report) {
    const qt_output_row *worst = qt_worst_output(report);
    return worst ? worst->sqnr_db : NAN;
}

/* Of the outputs' noise, the part that the layers, taken one at a time, account for. */
static double explained_part(const qt_report *report) {
    double layers = 0;
    double outputs = 0;
    for (size_t index = 0; index < report->ranking.count; index++) {
        layers += report->ranking.items[index]->figures->damage;
    }
    for (size_t index = 0; index < report->outputs.count; index++) {
        outputs += fmax(pow(10, -report->outputs.items[index].sqnr_db / 10), 0);
    }
    return layers / outputs;
}

static bool uses_few_codes(const qt_layer_row *row) {
    const qt_activation_row *input = &row->activation;
    return input->seen_max - input->seen_min < (input->max - input->min) / DOMINANT_CHANNEL;
}

/* Its input's range does not fit, or else neither its weights nor its output can explain its error.
 */
static bool suffers_from_input(const qt_layer_row *row) {
    const qt_twin *twin = row->twin;
    bool rounds_output = qt_site_has_codes(&twin->own_output.site) && !twin->rounds_for_next;
    return row->own_sqnr_db < row->weight.sqnr_db - 3 &&
           (!rounds_output || row->activation.clipped_share >= MUCH_CLIPPED || uses_few_codes(row));
}

static bool has_narrow_weights(const qt_layer_row *row) {
    qt_dtype dtype = row->figures->weight.dtype;
    return dtype && qt_traits(dtype)->bits < 8 && !suffers_from_input(row);
}

static void advise_culprit(draft *found, const qt_layer_row *row) {
    if (has_narrow_weights(row)) {
        advise(found, row, WIDER_WEIGHTS);
    } else if (suffers_from_input(row)) {
        advise_exact_input(found, row, STAY_FLOAT);
    } else {
        advise(found, row, STAY_FLOAT);
    }
}

static const char *advise_whole_model(draft *found) {
    const qt_layer_row *worst = found->report->ranking.items[0];
    bool rounds_input = worst->twin->mode != QT_MODE_WEIGHT_ONLY;
    const char *rule = has_narrow_weights(worst) ? WIDER_WEIGHTS : WEIGHTS_ONLY;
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
    double now = worst_sqnr(report);
    bool has_culprit = report->ranking.count && report->ranking.items[0]->error_share > 0.6;
    if (has_culprit && now >= QT_GOOD_DB && now < AMPLE_DB) {
        return now + 1;
    }
    return now < QT_POOR_DB ? QT_POOR_DB + 3 : QT_GOOD_DB;
}

/* The fewest layers that reach the goal, as long as each makes a difference. */
static const char *find_culprits(draft *found) {
    const qt_report *report = found->report;
    double goal = goal_for(report);
    double allowed = pow(10, (worst_sqnr(report) - goal) / 10);
    double left = 1;
    for (size_t rank = 0; rank < QT_MIN(report->ranking.count, MOST_CULPRITS); rank++) {
        const qt_layer_row *row = report->ranking.items[rank];
        if (!(left > allowed) || row->error_share < left / 10) {
            break;
        }
        left -= row->error_share;
        QT_PUSH(found->arena, found->rows, row);
        advise_culprit(found, row);
    }
    if (!found->rows.count) {
        return allowed < 1 && report->ranking.count ? advise_whole_model(found) : NULL;
    }
    return qt_format(found->arena,
                     "%.0f%% of the layers' error comes from %s. More precision there should help "
                     "most.",
                     100 * (1 - left), picked_names(found));
}

static const char *find_error_between_layers(draft *found) {
    const qt_report *report = found->report;
    if (!(worst_sqnr(report) < QT_GOOD_DB && explained_part(report) < 0.1) ||
        !report->ranking.count) {
        return NULL;
    }
    return "Taken one at a time, the layers explain little of the error. It arises in the "
           "quantized operators between them, or on a few feeds only.";
}

static bool does_harm(const qt_report *report, const qt_layer_row *row) {
    return worst_sqnr(report) < AMPLE_DB && row->error_share >= 0.1;
}

static bool has_dominant_channels(const qt_report *report, const qt_layer_row *row) {
    bool has_one_scale = row->twin->mode == QT_MODE_STATIC || row->twin->mode == QT_MODE_DYNAMIC;
    return has_one_scale && row->activation.channel_imbalance >= DOMINANT_CHANNEL &&
           (does_harm(report, row) || row->own_sqnr_db < QT_POOR_DB);
}

static const char *find_dominant_channels(draft *found) {
    pick_where(found, has_dominant_channels);
    double imbalance = 0;
    for (size_t index = 0; index < found->rows.count; index++) {
        imbalance = fmax(imbalance, found->rows.items[index]->activation.channel_imbalance);
        advise_exact_input(found, found->rows.items[index], WEIGHTS_ONLY);
    }
    return !found->rows.count
               ? NULL
               : qt_format(found->arena,
                           "A few channels dominate the input range of %s: the largest is up to "
                           "%.0f times the typical one, which leaves the others few codes. Keep "
                           "that input in float.",
                           picked_names(found), imbalance);
}

/* An observer may clip on purpose, so the test is against all that calibration saw. */
static bool leaves_range(const qt_report *report, const qt_layer_row *row) {
    const qt_activation *planned = row->twin->layer->input;
    const qt_spread *spread = &row->figures->input;
    qt_range known = spread->covered;
    if (planned) {
        known =
            (qt_range){fminf(known.min, planned->seen.min), fmaxf(known.max, planned->seen.max)};
    }
    float slack = (known.max - known.min) / 4;
    return report->source == QT_EVAL_DATA && row->activation.clipped_share >= MUCH_CLIPPED &&
           (spread->seen.min < known.min - slack || spread->seen.max > known.max + slack);
}

static const char *find_data_out_of_range(draft *found) {
    pick_where(found, leaves_range);
    const qt_activation_row *worst = NULL;
    for (size_t index = 0; index < found->rows.count; index++) {
        const qt_layer_row *row = found->rows.items[index];
        worst = !worst || row->activation.clipped_share > worst->clipped_share ? &row->activation
                                                                               : worst;
        advise_exact_input(found, row, WEIGHTS_ONLY);
    }
    return !worst ? NULL
                  : qt_format(found->arena,
                              "The evaluation data leaves the calibrated range at %s. At worst it "
                              "spans %.3g to %.3g against %.3g to %.3g, and %s of the values are "
                              "clipped. Calibrate on data like it, or keep such inputs in float.",
                              picked_names(found), worst->seen_min + 0.0, worst->seen_max + 0.0,
                              worst->min, worst->max,
                              qt_percent_text(found->arena, worst->clipped_share));
}

static bool is_uncalibrated(const qt_report *report, const qt_layer_row *row) {
    (void)report;
    return row->twin->layer->is_uncalibrated;
}

static const char *find_uncalibrated(draft *found) {
    pick_where(found, is_uncalibrated);
    for (size_t index = 0; index < found->rows.count; index++) {
        advise(found, found->rows.items[index], WEIGHTS_ONLY);
    }
    return !found->rows.count
               ? NULL
               : qt_format(found->arena,
                           "A branch was never calibrated: no feed reached %s, so only the weights "
                           "are quantized there. Add data that takes the branch, or ask for that "
                           "with 'activation: null'.",
                           picked_names(found));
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
static const bool *next_to_static(const draft *found, const qt_nodes *nodes,
                                  const qt_twin *const *twins, bool forwards) {
    const qt_model *model = found->report->measurement->pair->reference;
    bool *marked = QT_NEW_ARRAY(found->arena, bool, model->values.count);
    for (size_t step = 0; step < nodes->count; step++) {
        const qt_node *node = nodes->items[forwards ? step : nodes->count - 1 - step];
        const qt_values *from = forwards ? &node->inputs : &node->outputs;
        const qt_values *to = forwards ? &node->outputs : &node->inputs;
        const qt_twin *twin = twins[node->id];
        bool passes = twin ? twin->mode == QT_MODE_STATIC : touches(from, marked);
        for (size_t index = 0; passes && index < to->count; index++) {
            if (to->items[index]) {
                marked[to->items[index]->id] = true;
            }
        }
    }
    return marked;
}

static const char *find_split_regions(draft *found) {
    const qt_report *report = found->report;
    const qt_pair *pair = report->measurement->pair;
    qt_nodes nodes = qt_graph_all_nodes(found->arena, pair->reference->graph);
    const qt_twin **twins =
        QT_NEW_ARRAY(found->arena, const qt_twin *, pair->reference->node_count);
    for (size_t index = 0; index < pair->count; index++) {
        twins[pair->twins[index].layer->node->id] = &pair->twins[index];
    }
    const bool *follows = next_to_static(found, &nodes, twins, true);
    const bool *precedes = next_to_static(found, &nodes, twins, false);
    for (size_t index = 0; index < pair->count; index++) {
        const qt_twin *twin = &pair->twins[index];
        const qt_scheme *scheme = twin->layer->scheme;
        if (twin->node && (twin->mode == QT_MODE_FLOAT || twin->mode == QT_MODE_WEIGHT_ONLY) &&
            follows[twin->input.reference->id] && precedes[twin->layer->result->id]) {
            QT_PUSH(found->arena, found->rows, &report->layers.items[index]);
            if (scheme && !scheme->activation.enabled) {
                advise(found, &report->layers.items[index], QUANTIZE);
            }
        }
    }
    return !found->rows.count
               ? NULL
               : qt_format(found->arena,
                           "Computing in float splits an integer region at %s. Converting there "
                           "and back takes time, so quantize that too if accuracy allows.",
                           picked_names(found));
}

static bool is_depthwise(const qt_layer *layer) {
    return qt_node_is(layer->node, "Conv") && layer->stored->constant.shape.dims[1] == 1 &&
           qt_attribute_int(layer->node, "group", 1) == layer->stored->constant.shape.dims[0];
}

/* A target that knows of saturation has had the plan avoid it, and only ONNX Runtime's, the ones
 * with its operators, may end up on such a CPU. */
static bool would_saturate(const qt_report *report, const qt_layer_row *row) {
    const qt_qconfig *qconfig = report->qconfig;
    const qt_layer *layer = row->twin->layer;
    if (qconfig && (qconfig->target.saturates || !qconfig->target.microsoft_ops ||
                    !layer->has_integer_kernel)) {
        return false;
    }
    if (layer->input && layer->input->spec.dtype == QT_UINT8 &&
        qt_grid_of(&layer->input->spec).highest <= SAFE_ACTIVATION) {
        return false;
    }
    const qt_site *input = &row->twin->input.site;
    bool has_bytes = row->twin->mode == QT_MODE_DYNAMIC ||
                     (qt_site_has_codes(input) && qt_traits(input->encoding.dtype)->bits == 8);
    return has_bytes && row->figures->weight.has_large_codes && !is_depthwise(layer) &&
           !qt_node_is(layer->node, "ConvTranspose");
}

static const char *find_saturation(draft *found) {
    pick_where(found, would_saturate);
    if (!found->rows.count) {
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

static const struct {
    const char *kind;
    finder *find;
    bool is_suggested; /* its lines lessen the error, and go into the suggested qconfig */
} FINDERS[] = {
    {"worst_layers", find_culprits, true},
    {"error_between_layers", find_error_between_layers, false},
    {"dominant_channels", find_dominant_channels, true},
    {"out_of_range", find_data_out_of_range, false},
    {"never_calibrated", find_uncalibrated, false},
    {"split_region", find_split_regions, false},
    {"saturation", find_saturation, false},
};

static void warn_of_poor_sqnr(const qt_report *report) {
    const qt_output_row *worst = qt_worst_output(report);
    size_t poor = 0;
    for (size_t index = 0; index < report->outputs.count; index++) {
        poor += report->outputs.items[index].sqnr_db < QT_POOR_DB;
    }
    if (poor) {
        const char *others =
            qt_format(report->arena, " (%zu outputs are under %d dB)", poor, QT_POOR_DB);
        qt_warn("POOR ACCURACY: output '%s' has an SQNR of only %.1f dB%s, so the quantized model "
                "may behave differently; the report's findings say what to try",
                worst->name, worst->sqnr_db, poor > 1 ? others : "");
    }
}

static void warn_of_other_faults(const qt_report *report) {
    size_t warned = 0;
    for (size_t index = 0; index < report->outputs.count && warned < MOST_WARNED_OUTPUTS; index++) {
        const qt_output_row *output = &report->outputs.items[index];
        if (*output->problem) {
            qt_warn("output '%s': %s", output->name, output->problem);
            warned++;
        } else if (output->equal_share < POOR_EQUAL_SHARE) {
            qt_warn("POOR ACCURACY: only %.1f%% of output '%s' equals the float model's",
                    100 * output->equal_share, output->name);
            warned++;
        }
    }
}

void qt_add_findings(qt_report *report) {
    qt_arena *arena = report->arena;
    qt_advice suggested = {0};
    for (size_t index = 0; index < QT_LENGTH(FINDERS); index++) {
        draft found = {report, arena};
        qt_finding finding = {FINDERS[index].kind, FINDERS[index].find(&found)};
        if (!finding.message) {
            continue;
        }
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
    warn_of_other_faults(report); warn_of_poor_sqnr(report);
}
