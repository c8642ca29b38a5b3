#include "core/tune/choose_modes.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/graph/decoder.h"
#include "core/ops/traits.h"
#include "core/tensor/cast.h"
#include "core/tune/fastest.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    qt_arena *arena;
    qt_precision_space *space;
    bool has_data;
    bool is_language_model;
    const qt_stats *stats;    /* or NULL */
    qt_precision *precisions; /* by layer */
    bool *in_float;           /* by node id */
    bool has_narrow_groups;
} mode_chooser;

static int ascending(const void *a, const void *b) {
    return QT_COMPARE(*(const double *)a, *(const double *)b);
}

/* The largest peak of an input's channels, which come last, over the median one. */
static double imbalance_of(const qt_stats *stats, size_t input, int64_t channels) {
    QT_SCRATCH(scratch);
    size_t count = 0;
    const qt_batch *batches = qt_stats_retained(stats, &count);
    double *peaks = QT_NEW_ARRAY(&scratch, double, (size_t)channels);
    for (size_t batch = 0; batch < count; batch++) {
        const qt_tensor *tensor = &batches[batch].inputs[input];
        for (int64_t index = 0, end = qt_tensor_count(tensor); index < end; index++) {
            double *peak = &peaks[index % channels];
            *peak = fmax(*peak, fabs(qt_tensor_double(tensor, index)));
        }
    }
    qsort(peaks, (size_t)channels, sizeof *peaks, ascending);
    return peaks[channels - 1] / peaks[channels / 2];
}

/* Features such as a spectrum come unnormalized. No algorithm rescales a recurrent layer's input,
 * and its state keeps the errors, so that the worst batches lie far below the usual ones. */
static bool reads_uneven_features(const mode_chooser *work, const qt_layer *layer) {
    enum {
        DOMINANT = 16 /* which leaves the median channel half of its 8 bits */
    };
    if (!qt_layer_is(layer, QT_RECURRENT) || !work->stats) {
        return false;
    }
    QT_SCRATCH(scratch);
    qt_values inputs = qt_graph_data_inputs(&scratch, work->space->plan->model->graph);
    const qt_value *source = qt_value_behind(layer->node->inputs.items[0], QT_MOVES);
    int64_t channels = layer->stored->constant.shape.dims[layer->reduction_axis];
    for (size_t index = 0; index < inputs.count; index++) {
        if (inputs.items[index] == source) {
            return imbalance_of(work->stats, index, channels) >= DOMINANT;
        }
    }
    return false;
}

/* With no data to check it on, one range for all of a language model's input is too great a risk:
 * a few of its channels are hundreds of times as large as the rest. */
static qt_precision least_precision(const mode_chooser *work, size_t index) {
    const qt_precision_space *space = work->space;
    const qt_layer *layer = &space->plan->layers.items[index];
    bool must_leave = work->has_data ? !layer->weight : layer->mode != QT_MODE_WEIGHT_ONLY;
    if (!must_leave) {
        return QT_PRECISION_NONE;
    }
    bool is_risky = work->is_language_model && !work->has_data;
    is_risky |= reads_uneven_features(work, layer);
    qt_precision least =
        qt_precision_next(space, index, is_risky ? QT_PRECISION_GROUPS : QT_PRECISION_DYNAMIC);
    if (least == QT_PRECISION_ACTIVATIONS_16) {
        least = qt_precision_next(space, index, QT_PRECISION_WEIGHTS_ONLY);
    }
    return least < QT_PRECISION_COUNT ? least : QT_PRECISION_NONE;
}

static const char *reason_for(const mode_chooser *work, size_t index) {
    const qt_precision_space *space = work->space;
    const qt_layer *layer = &space->plan->layers.items[index];
    qt_precision precision = work->precisions[index];
    if (precision == QT_PRECISION_FLOAT) {
        return space->rules[QT_PRECISION_WEIGHTS_ONLY]
                   ? "integers would be no faster, and so few weights are smaller in float"
                   : "the target has no other mode for it";
    }
    if (reads_uneven_features(work, layer)) {
        return "a few channels dominate its input, which one range would not serve";
    }
    if (!space->costs) {
        return "the target has no costs, so it takes the first mode that can run";
    }
    if (precision == QT_PRECISION_WEIGHTS_4) {
        return "fastest in 4 bits, as a token's time goes into reading weights";
    }
    double in_float = qt_relative_layer_time(space->costs, index, QT_FORM_FLOAT);
    if (!(in_float > 0)) {
        return "the feeds do not run it, so it takes the most accurate small form";
    }
    qt_form form = qt_precision_form(space, index, precision);
    bool is_left = precision == QT_PRECISION_WEIGHTS_ONLY;
    if (is_left) {
        qt_precision rival = least_precision(work, index);
        if (rival == precision) {
            return qt_layer_is(layer, QT_CONV) ? "its integer kernel needs data to calibrate on"
                                               : "the target has no integer kernel for it";
        }
        form = qt_precision_form(space, index, rival);
    }
    if (is_left && (form == QT_FORM_DEQUANTIZED || form == QT_FORM_FLOAT)) {
        return "the target has no integer kernel for it";
    }
    double ratio = qt_relative_layer_time(space->costs, index, form) / in_float;
    return qt_format(work->arena, "%s: its integer kernel %s about %.2g times float's time%s",
                     is_left ? "fastest in float" : "fastest on integers",
                     is_left ? "would take" : "takes", ratio,
                     is_left && ratio < 1     ? ", and the work around it the rest"
                     : !is_left && ratio >= 1 ? ", but leaving its region would take longer"
                                              : "");
}

/* Groups of 64 decode as fast as larger ones, and divide the usual widths. On a small model those
 * of 32 are worth their sixteenth more of bytes: it has the most to lose. */
static const char *narrow_rule(qt_arena *arena, const qt_precision_space *space) {
    static const double SMALL_MODEL = 5e8;
    return qt_format(arena,
                     "{activation: null, weight: {bits: 4, group_size: %d}, integer_nbits: true, "
                     "unpack_at_load: false}",
                     space->weights < SMALL_MODEL ? 32 : 64);
}

static bool is_output_layer(const qt_precision_space *space, size_t index) {
    return space->plan->layers.items[index].tied || index + 1 == space->count;
}

/* On one token, groups are as fast as dynamic, which in t5-small's output layer made nine tenths
 * of the model's error. */
static void group_output_layer(mode_chooser *work) {
    const qt_precision_space *space = work->space;
    bool gives_cache = qt_decoder_traits_of(space->plan->model->graph).gives_cache;
    for (size_t index = 0; gives_cache && index < space->count; index++) {
        if (space->costs && is_output_layer(space, index) &&
            qt_precision_allows(space, index, QT_PRECISION_GROUPS)) {
            work->precisions[index] = QT_PRECISION_GROUPS;
        }
    }
}

/* A decoder starts from 4 bits if there is a budget to hold it to, and the tuner widens what that
 * needs. */
static void narrow_decoder(qt_arena *scratch, mode_chooser *work) {
    qt_precision_space *space = work->space;
    if (!work->has_data || !space->costs || !qt_continues_text(space->plan) ||
        !space->plan->qconfig->target.microsoft_ops ||
        !qt_budget_bounds_accuracy(&space->plan->qconfig->tune)) {
        return;
    }
    qt_precision *narrow = qt_arena_copy(scratch, work->precisions, space->count, sizeof *narrow);
    for (size_t index = 0; index < space->count; index++) {
        if (qt_precision_allows(space, index, QT_PRECISION_GROUPS) &&
            !is_output_layer(space, index)) {
            narrow[index] = QT_PRECISION_WEIGHTS_4;
        }
    }
    qt_precision_offer(scratch, space, QT_PRECISION_WEIGHTS_4, narrow_rule(scratch, space));
    /* Past the caches a token waits for memory, which the cost model underrates: on AVX2 it puts
     * dynamic ahead for SmolLM2-135M, where that takes a quarter longer. */
    bool is_faster = space->weights > QT_LAST_CACHE_BYTES ||
                     qt_precision_time(space, narrow) < qt_precision_time(space, work->precisions);
    work->has_narrow_groups = space->rules[QT_PRECISION_WEIGHTS_4] && is_faster;
    work->precisions = work->has_narrow_groups ? narrow : work->precisions;
}

/* Algorithms that serve activations give way to those of the preset for 4 bits. */
static qt_status take_narrow_recipe(qt_arena *arena, qt_qconfig *qconfig, qt_error *error) {
    const qt_qconfig *best = NULL;
    QT_TRY(qt_qconfig_load(arena, "w4-best", &best, error));
    qconfig->scale_type = best->scale_type;
    qconfig->signed_scales = best->signed_scales;
    if (qt_lists_algorithm(&qconfig->algorithms, QT_SMOOTHQUANT)) {
        qconfig->algorithms = best->algorithms;
    }
    return QT_OK;
}

static mode_chooser choose(qt_arena *scratch, const qt_plan *plan, const qt_cost_model *costs,
                           bool has_data, const qt_stats *stats) {
    mode_chooser work = {.arena = plan->arena,
                         .space = qt_precision_space_create(scratch, plan),
                         .has_data = has_data,
                         .stats = stats,
                         .is_language_model = qt_is_language_model(plan),
                         .precisions = QT_NEW_ARRAY(scratch, qt_precision, plan->layers.count),
                         .in_float = QT_NEW_ARRAY(scratch, bool, plan->model->node_count)};
    qt_attach_costs(scratch, work.space, costs);
    for (size_t index = 0; index < plan->layers.count; index++) {
        work.precisions[index] = least_precision(&work, index);
    }
    if (costs) {
        qt_raise_for_speed(work.space, work.precisions, work.in_float);
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (work.precisions[index] == QT_PRECISION_WEIGHTS_ONLY &&
            !qt_layer_is(&plan->layers.items[index], QT_RECURRENT) &&
            !qt_precision_saves_bytes(&plan->layers.items[index], 8)) {
            work.precisions[index] = QT_PRECISION_FLOAT;
        }
    }
    group_output_layer(&work);
    narrow_decoder(scratch, &work);
    return work;
}

/* Adds the reasons, and the rules that are not a layer's. */
static qt_status finish_qconfig(const mode_chooser *work, qt_qconfig *chosen, qt_qconfig **qconfig,
                                qt_error *error) {
    const qt_precision_space *space = work->space;
    const qt_plan *plan = space->plan;
    qt_text rules = {.arena = work->arena};
    /* For the layers that have a rule of the user's, or no name of their own. */
    qt_text_print(&rules, "{%s", work->has_data ? "" : "\"\": {activation: null},\n");
    for (size_t position = 0; position < plan->nodes.count; position++) {
        const qt_node *node = plan->nodes.items[position];
        const qt_layer *layer = plan->steps[node->id].layer;
        size_t index = layer ? (size_t)(layer - plan->layers.items) : 0;
        const char *reason = NULL;
        if (layer && space->layers[index].key && layer->mode != QT_MODE_WEIGHT_ONLY) {
            reason = reason_for(work, index);
        } else if (work->in_float[node->id]) {
            reason = "faster in float than on integers";
            qt_text_print(&rules, "? ");
            qt_yaml_quote(&rules, node->name);
            qt_text_print(&rules, " : null,\n");
        }
        if (reason) {
            qt_map_put(&chosen->choices, work->arena, node->name, (void *)reason);
        }
    }
    qt_text_print(&rules, "}");
    chosen->tune = plan->qconfig->tune;
    chosen->choose_modes = true;
    QT_TRY(work->has_narrow_groups ? take_narrow_recipe(work->arena, chosen, error) : QT_OK);
    return qt_qconfig_amend(work->arena, chosen, rules.data, qconfig, error);
}

qt_status qt_choose_modes(qt_plan **plan, bool has_data, const qt_stats *stats, qt_error *error) {
    const qt_plan *given = *plan;
    if (!given->qconfig->choose_modes || given->qconfig->choices.count) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    size_t count = 0;
    const qt_batch *batches = qt_stats_retained(stats, &count);
    const qt_cost_model *costs = qt_cost_model_create(&scratch, given, batches, count);
    if (!costs) {
        qt_note("the target %s has no costs for this CPU, so modes are not chosen for speed",
                given->qconfig->target.name);
    }
    mode_chooser work = choose(&scratch, given, costs, has_data, stats);
    qt_qconfig *qconfig = NULL;
    QT_TRY(qt_precision_qconfig(given->arena, work.space, given->qconfig, work.precisions, &qconfig,
                                error));
    QT_TRY(finish_qconfig(&work, qconfig, &qconfig, error));
    return qt_plan_create(given->arena, given->model, qconfig, plan, error);
}

qt_choice_forecast qt_forecast_choice(const qt_plan *plan, const qt_cost_model *costs) {
    QT_SCRATCH(scratch);
    qt_qconfig qconfig = *plan->qconfig;
    qt_plan choosing = *plan;
    qconfig.choose_modes = qconfig.unpack_at_load = true;
    choosing.qconfig = &qconfig;
    choosing.arena = &scratch;
    mode_chooser work = choose(&scratch, &choosing, costs, true, NULL);
    qt_choice_forecast forecast = {qt_precision_time(work.space, work.precisions)};
    for (size_t index = 0; index < plan->layers.count; index++) {
        if (!plan->layers.items[index].weight && work.precisions[index]) {
            forecast.bytes_saved += qt_precision_bytes(work.space, index, QT_PRECISION_FLOAT);
        }
    }
    return forecast;
}
