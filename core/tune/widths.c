/* The planner is asked what becomes of each layer at each width, since kernels have a say in groups
 * and types. Noise goes with the square of the step between codes, so with that of the scales. */
#include "core/tune/widths.h"

#include "core/base/checked.h"
#include "core/calib/choose.h"
#include "core/kernels/rows.h"

enum {
    DEFAULT_GROUP = 32 /* where the qconfig has none */
};

static const struct {
    qt_precision precision;
    int bits;
} WIDTHS[] = {
    {QT_PRECISION_WEIGHTS_2, 2}, {QT_PRECISION_WEIGHTS_4, 4}, {QT_PRECISION_WEIGHTS_8, 8}};

static int bits_of(const qt_weight *weight) {
    return qt_traits(weight->grid.dtype)->bits;
}

static double elements_of(const qt_weight *weight) {
    return (double)qt_tensor_count(&weight->value->constant);
}

static double bytes_of(const qt_weight *weight) {
    double scales = (double)qt_tensor_count(&weight->encoding.scales);
    double codes = QT_MAX(elements_of(weight), scales * (double)weight->encoding.block);
    codes += weight->grid.symmetric ? 0 : scales;
    return codes * bits_of(weight) / 8 + scales * (weight->grid.has_half_scales ? 2 : 4);
}

static double mean_squared_step(const qt_weight *weight) {
    int64_t count = qt_tensor_count(&weight->encoding.scales);
    return qt_row_squares(weight->encoding.scales.data, 0, count) / (double)count;
}

double qt_bytes_to_reach(const qt_plan *plan, double bits_per_weight) {
    double bytes = 0;
    for (size_t index = 0; index < plan->weights.count; index++) {
        const qt_weight *weight = plan->weights.items[index];
        bytes += elements_of(weight) * bits_per_weight / 8 - bytes_of(weight);
    }
    return bytes;
}

/* How many layers have to change for the weight to; 0 if one of them cannot. A tied table follows
 * its output layer, unless a rule names it. */
static size_t count_readers(const qt_precision_space *space, const qt_layer *layer) {
    size_t count = 0;
    for (size_t index = 0; index < layer->stored->uses.count; index++) {
        const qt_node *node = layer->stored->uses.items[index].node;
        const qt_layer *reader = node ? space->plan->steps[node->id].layer : NULL;
        if (!reader || reader->weight != layer->weight) {
            continue;
        }
        bool follows = qt_follows_output_layer(reader);
        if (follows ? reader->scheme->strength > 1
                    : !space->layers[reader - space->plan->layers.items].key) {
            return 0;
        }
        count += !follows;
    }
    return count;
}

/* `readers` are by layer, and 0 for one that stays as it is. */
static qt_status offer_width(qt_precision_space *space, const size_t *readers, size_t width,
                             qt_error *error) {
    QT_SCRATCH(scratch);
    qt_precision precision = WIDTHS[width].precision;
    qt_precision *precisions = QT_NEW_ARRAY(&scratch, qt_precision, space->count);
    for (size_t index = 0; index < space->count; index++) {
        const qt_weight *weight = space->plan->layers.items[index].weight;
        bool changes = readers[index] && bits_of(weight) != WIDTHS[width].bits;
        precisions[index] = changes && space->rules[precision] ? precision : QT_PRECISION_NONE;
    }
    qt_qconfig *qconfig = NULL;
    qt_plan *plan = NULL;
    QT_TRY(
        qt_precision_qconfig(&scratch, space, space->plan->qconfig, precisions, &qconfig, error));
    QT_TRY(qt_plan_create(&scratch, space->plan->model, qconfig, &plan, error));
    QT_TRY(qt_choose_weight_scales(plan, error));
    for (size_t index = 0; index < space->count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        const qt_weight *before = space->plan->layers.items[index].weight;
        qt_layer_options *options = &space->layers[index];
        if (!readers[index] || !layer->weight || bits_of(layer->weight) != WIDTHS[width].bits ||
            qt_layer_opset(layer) > qconfig->release.newest_opset) {
            continue;
        }
        options->precisions |= 1U << precision;
        options->own_width = precisions[index] ? options->own_width : precision;
        options->added_bytes[precision] =
            (bytes_of(layer->weight) - bytes_of(before)) / (double)readers[index];
        options->noise_factors[precision] =
            precisions[index] ? mean_squared_step(layer->weight) / mean_squared_step(before) : 1;
    }
    return QT_OK;
}

static void write_rules(qt_arena *arena, qt_precision_space *space, const qt_spec *spec) {
    int group = spec->granularity == QT_PER_GROUP ? (int)spec->group_size : DEFAULT_GROUP;
    for (size_t width = 0; width < QT_LENGTH(WIDTHS); width++) {
        int bits = WIDTHS[width].bits;
        qt_precision_offer(
            arena, space, WIDTHS[width].precision,
            bits == 8 ? "{weight: {bits: 8, granularity: per_channel}}"
                      : qt_format(arena, "{weight: {bits: %d, group_size: %d}}", bits, group));
    }
}

qt_status qt_offer_widths(qt_arena *arena, qt_precision_space *space, qt_error *error) {
    const qt_plan *plan = space->plan;
    size_t *readers = QT_NEW_ARRAY(arena, size_t, space->count);
    const qt_spec *spec = NULL;
    for (size_t index = 0; index < space->count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (layer->weight && (layer->mode != QT_MODE_WEIGHT_ONLY || plan->qconfig->choose_modes)) {
            return QT_OK;
        }
        if (layer->weight && !layer->recurrent_weight && !qt_follows_output_layer(layer) &&
            qt_is_integer(layer->weight->grid.dtype) && bits_of(layer->weight) <= 8) {
            readers[index] = count_readers(space, layer);
            spec = readers[index] ? &layer->scheme->weight : spec;
        }
    }
    if (!spec) {
        return QT_OK;
    }
    space->mixes_widths = true;
    write_rules(arena, space, spec);
    for (size_t index = 0; index < space->count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        qt_layer_options *options = &space->layers[index];
        bool may_be_float = readers[index] && !layer->tied;
        options->precisions &= 1U << QT_PRECISION_NONE | (unsigned)may_be_float
                                                             << QT_PRECISION_FLOAT;
        options->noise_factors[QT_PRECISION_NONE] = 1;
        if (may_be_float) {
            options->added_bytes[QT_PRECISION_FLOAT] =
                ((double)qt_tensor_bytes(&layer->stored->constant) - bytes_of(layer->weight)) /
                (double)readers[index];
        }
    }
    for (size_t width = 0; width < QT_LENGTH(WIDTHS); width++) {
        QT_TRY(offer_width(space, readers, width, error));
    }
    return QT_OK;
}
