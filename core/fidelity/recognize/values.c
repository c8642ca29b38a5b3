/* Values, which is also what an output of unsure kind is judged as: its parts and their scales. */
#include "core/fidelity/kinds/values.h"

#include "core/fidelity/recognize/clues.h"
#include "core/graph/attribute.h"
#include "core/ops/traits.h"
#include "core/shapes/shapes.h"

enum {
    MAX_COLUMNS = 32, /* more are features of one thing, and not quantities of their own */
    MAX_COLOURS = 4,
    LEAST_SIDE = 64,  /* of a picture */
    LEAST_FRAME = 64, /* samples of sound */
    LEAST_ROWS = 8,   /* for a mean of each channel */
};

/* Of the variance: a column with this much less than a part's largest starts the next part. */
static const double PART_RATIO = 16;
/* The variance about the channels' means must be this much less for another axis to be taken. */
static const double CLEARLY_LESS = 2;
/* Rows at the edge of a pick come and go. */
static const qt_fidelity_bounds ROW_SET_BOUNDS = {0.9, 0.8};
/* A restored picture or sound is judged by its own small error, to which this one adds. */
static const qt_fidelity_bounds SIGNAL_BOUNDS = {0.997, 0.99};
static const double CONFIDENT = 0.9;

typedef struct {
    double count;
    double sum; /* about `origin`, like the next */
    double squares;
    double origin;
} channel_sums;

static channel_sums *sum_channels(const qt_recognition *work, const qt_output_spec *output) {
    int64_t channels = output->values.channels;
    channel_sums *sums = QT_NEW_ARRAY(work->scratch, channel_sums, (size_t)channels);
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        QT_SCRATCH(scratch);
        qt_results results = qt_results_of(&scratch, work, batch);
        qt_counted_values counted;
        if (!qt_counted_values_of(&scratch, output, &results, &counted)) {
            continue;
        }
        const float *value = counted.values;
        for (int64_t line = 0; line < counted.layout.outer * channels; line++) {
            channel_sums *own = &sums[line % channels];
            for (const float *end = value + counted.layout.inner; value < end; value++) {
                if (!isnan(*value)) {
                    own->origin = own->count++ ? own->origin : *value;
                    own->sum += *value - own->origin;
                    own->squares += (*value - own->origin) * (*value - own->origin);
                }
            }
        }
        qt_tensor_evict(&results.expected[output->index]);
    }
    return sums;
}

static double mean_of(const channel_sums *sums) {
    return sums->origin + sums->sum / QT_MAX(sums->count, 1);
}

/* The sum of squares about a centre. */
static double scatter_of(const channel_sums *sums, double centre) {
    double shift = centre - sums->origin;
    return fmax(sums->squares - 2 * shift * sums->sum + sums->count * shift * shift, 0);
}

static bool has_fixed_size(const qt_recognition *work, size_t output, int axis) {
    const qt_shape *shape = &qt_largest_example(work, output)->shape;
    bool is_fixed = axis < shape->rank && shape->dims[axis] > 0;
    for (size_t batch = 0; is_fixed && batch < work->examples->count; batch++) {
        const qt_shape *other = &qt_example_of(work, batch, output)->shape;
        is_fixed = other->rank == shape->rank && other->dims[axis] == shape->dims[axis];
    }
    return is_fixed;
}

/* The Concat that makes the value, perhaps before Transposes, and the value's axis that it joins.
 */
static const qt_node *concat_behind(const qt_value *value, int rank, int *axis) {
    int places[QT_MAX_RANK];
    for (int index = 0; index < rank; index++) {
        places[index] = index;
    }
    const qt_node *node = qt_maker_of(value);
    for (; qt_node_is(node, "Transpose"); node = qt_maker_of(qt_node_input(node, 0))) {
        qt_ints order = qt_attribute_ints(node, "perm");
        for (int index = 0; index < rank; index++) {
            int64_t from =
                order.count == (size_t)rank ? order.items[places[index]] : rank - 1 - places[index];
            places[index] = (int)QT_CLAMP(from, 0, rank - 1);
        }
    }
    if (!qt_node_is(node, "Concat")) {
        return NULL;
    }
    int64_t joined = qt_attribute_int(node, "axis", 0);
    for (*axis = 1; *axis < rank; ++*axis) {
        if (places[*axis] == joined || places[*axis] == joined + rank) {
            return node;
        }
    }
    return NULL;
}

/* Each input of the Concat that makes the output is a part, where their sizes are known. */
static bool divide_by_concat(const qt_recognition *work, qt_output_spec *output) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    int axis = 0;
    const qt_node *concat = concat_behind(output->value, shape->rank, &axis);
    if (!concat || concat->inputs.count > QT_MAX_PARTS ||
        !has_fixed_size(work, output->index, axis)) {
        return false;
    }
    int joined = (int)qt_attribute_int(concat, "axis", 0);
    joined += joined < 0 ? shape->rank : 0;
    uint8_t *parts = QT_NEW_ARRAY(work->arena, uint8_t, (size_t)shape->dims[axis]);
    int64_t end = 0;
    qt_shapes shapes = {work->scratch};
    qt_nodes nodes = qt_graph_all_nodes(work->scratch, work->examples->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        qt_infer_shapes(&shapes, nodes.items[index]);
    }
    for (size_t index = 0; index < concat->inputs.count; index++) {
        qt_shape own = qt_inferred_of(&shapes, concat->inputs.items[index]).shape;
        int64_t size = joined < own.rank ? own.dims[joined] : QT_UNKNOWN;
        if (size < 0 || size > shape->dims[axis] - end) {
            return false;
        }
        memset(parts + end, (int)index, (size_t)size);
        end += size;
    }
    output->values.axis = axis;
    output->values.parts = parts;
    output->values.part_count = (int)concat->inputs.count;
    return end == shape->dims[axis];
}

/* For a detector that found nothing in the examples: its pixels must not swamp its scores. */
static bool divide_as_detections(const qt_recognition *work, qt_output_spec *output) {
    const qt_detection_layout *columns = &output->detections;
    if (output->guess != QT_OUTPUT_DETECTIONS || columns->scores.output != output->index) {
        return false;
    }
    const qt_output_columns groups[] = {columns->boxes, columns->objectness, columns->scores,
                                        columns->extras};
    int last = qt_largest_example(work, output->index)->shape.rank - 1;
    qt_value_layout *layout = &output->values;
    layout->axis = columns->boxes.is_transposed ? 1 : last;
    layout->parts = QT_NEW_ARRAY(work->arena, uint8_t, (size_t)columns->boxes.width);
    layout->part_count = 1; /* for columns of no group */
    for (size_t index = 0; index < QT_LENGTH(groups); index++) {
        memset(layout->parts + groups[index].first, layout->part_count++,
               (size_t)groups[index].count);
    }
    return true;
}

static double variance_of(const channel_sums *sums) {
    return scatter_of(sums, mean_of(sums)) / QT_MAX(sums->count, 1);
}

static const channel_sums *take_axis(const qt_recognition *work, qt_output_spec *output, int axis) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    output->values.axis = axis;
    output->values.channels = axis == QT_NO_AXIS ? 1 : shape->dims[axis];
    return sum_channels(work, output);
}

/* The geometric mean, over the channels that vary. NAN if there are too few numbers to tell. */
static double typical_variance(const qt_recognition *work, qt_output_spec *output, int axis) {
    const channel_sums *sums = take_axis(work, output, axis);
    double logarithms = 0;
    double count = 0;
    for (const channel_sums *own = sums; own < sums + output->values.channels; own++) {
        if (own->count >= LEAST_ROWS && variance_of(own) > 0) {
            logarithms += log(variance_of(own));
            count++;
        }
    }
    return count ? exp(logarithms / count) : NAN;
}

/* A map's channels come first and a table's last, unless the quantities clearly lie along the other
 * axis, as in a forecast of [batch, variables, steps]. */
static int channel_axis_of(const qt_recognition *work, qt_output_spec *output, bool is_picked) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    int last = shape->rank - 1;
    int usual = last > 2 && shape->dims[last] > MAX_COLOURS && !is_picked ? 1 : last;
    int other = usual == 1 ? last : 1;
    bool has_choice = last > 1 && !is_picked && output->feeds == QT_NO_INDEX &&
                      shape->dims[other] > 1 && shape->dims[other] <= MAX_COLUMNS &&
                      has_fixed_size(work, output->index, other);
    usual = usual > 0 && has_fixed_size(work, output->index, usual) ? usual : QT_NO_AXIS;
    if (!has_choice) {
        return usual;
    }
    double at_usual = typical_variance(work, output, usual);
    return CLEARLY_LESS * typical_variance(work, output, other) < at_usual ? other : usual;
}

static void divide_by_scale(qt_value_layout *layout, const channel_sums *sums) {
    double largest = 0;
    double variances[MAX_COLUMNS];
    for (int64_t channel = 0; channel < layout->channels; channel++) {
        variances[channel] = variance_of(&sums[channel]);
        largest = fmax(largest, variances[channel]);
    }
    for (int64_t channel = 0; channel < layout->channels; channel++) {
        int part = 0;
        for (double limit = largest / PART_RATIO;
             variances[channel] > 0 && variances[channel] < limit && part + 1 < QT_MAX_PARTS;
             limit /= PART_RATIO) {
            part++;
        }
        layout->parts[channel] = (uint8_t)part;
        layout->part_count = QT_MAX(layout->part_count, part + 1);
    }
}

/* A part that never varies is held against its size. */
static void find_variances(qt_value_layout *layout, const channel_sums *sums) {
    for (int part = 0; part < layout->part_count; part++) {
        double count = 0;
        double total = 0;
        for (int64_t channel = 0; channel < layout->channels; channel++) {
            count += layout->parts[channel] == part ? sums[channel].count : 0;
            total +=
                layout->parts[channel] == part ? sums[channel].count * mean_of(&sums[channel]) : 0;
        }
        double scatter = 0;
        double power = 0;
        for (int64_t channel = 0; count && channel < layout->channels; channel++) {
            const channel_sums *own = &sums[channel];
            if (layout->parts[channel] == part) {
                scatter += scatter_of(own, own->count >= LEAST_ROWS ? mean_of(own) : total / count);
                power += scatter_of(own, 0);
            }
        }
        layout->variances[part] = (scatter > 0 ? scatter : power) / QT_MAX(count, 1);
    }
}

/* The rule's, or else an output of the same shape that is named as a confidence. */
static void find_condition(const qt_recognition *work, qt_output_spec *output) {
    const qt_output_rule *rule = work->rules[output->index];
    const qt_task_spec *task = work->task;
    for (const qt_output_spec *other = task->outputs; other < task->outputs + task->count;
         other++) {
        const qt_tensor *levels = qt_largest_example(work, other->index);
        bool is_named = rule->where.output && qt_equal(rule->where.output, other->value->name);
        bool is_confidence = !rule->kind && other != output && output->feeds == QT_NO_INDEX &&
                             QT_NAME_HAS(other->value, "confidence", "voic", "periodicity") &&
                             qt_is_comparable(levels, qt_largest_example(work, output->index));
        if (is_confidence) {
            qt_row_sample rows = qt_sample_rows(work, other->index, 0);
            is_confidence = rows.count && rows.min >= 0 && rows.max <= 1 && rows.max > CONFIDENT;
        }
        if ((is_named && qt_is_comparable(levels, levels)) || is_confidence) {
            output->values.where = other;
            output->values.above = is_named ? rule->where.above : CONFIDENT;
        }
    }
}

static bool is_picture(const qt_shape *shape) {
    if (shape->rank != 4) {
        return false;
    }
    bool is_nhwc = shape->dims[3] < LEAST_SIDE;
    int64_t channels = shape->dims[is_nhwc ? 3 : 1];
    return (channels == 1 || channels == 3) &&
           QT_MIN(shape->dims[2], shape->dims[is_nhwc ? 1 : 3]) >= LEAST_SIDE;
}

/* NULL if it is neither a picture nor a piece of sound. */
static const char *signal_reason(const qt_recognition *work, const qt_output_spec *output) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    if (is_picture(shape)) {
        return "it is shaped like a picture";
    }
    bool is_frame = shape->rank && qt_shape_product(shape, 1, shape->rank - 1) == 1 &&
                    shape->dims[shape->rank - 1] >= LEAST_FRAME;
    return is_frame && qt_is_waveform(work, output->index)
               ? "it is a piece of a waveform, whose phase counts"
               : NULL;
}

/* What else the output may be. A single column or a few maps are plainly values. */
static qt_output_kind guess_for(const qt_shape *shape, const qt_value_layout *layout) {
    int axis = qt_last_axis(shape);
    int64_t width = shape->rank > 1 ? shape->dims[axis] : 1;
    if (layout->where || width < 2) {
        return 0;
    }
    if (layout->part_count > 1) {
        return QT_OUTPUT_VALUES;
    }
    if (axis > 2) {
        return shape->dims[1] > MAX_COLOURS ? QT_OUTPUT_MASK : 0;
    }
    return axis == 1 ? QT_OUTPUT_CLASSES : QT_OUTPUT_TOKENS;
}

/* Whether each sample of a batch has picked rows of its own, along the second axis. */
static bool picks_by_sample(const qt_recognition *work, size_t output) {
    const qt_tensor *example = qt_largest_example(work, output);
    bool is_single = example->shape.rank > 1;
    bool is_as_input = example->shape.rank > (qt_is_float(example->dtype) ? 2 : 1);
    for (size_t index = 0; index < work->examples->count; index++) {
        const qt_batch *batch = &work->examples->batches[index];
        int64_t size = batch->outputs[output].shape.dims[0];
        is_single &= size == 1;
        is_as_input &= batch->input_count && size == batch->inputs->shape.dims[0];
    }
    return is_single || is_as_input;
}

void qt_recognize_values(const qt_recognition *work, qt_output_spec *output) {
    const qt_tensor *example = qt_largest_example(work, output->index);
    const qt_shape *shape = &example->shape;
    qt_value_layout *layout = &output->values;
    bool is_picked = work->is_picked[output->value->id] && output->feeds == QT_NO_INDEX &&
                     !qt_equal(qt_origin_of(output->value), "TopK") && shape->rank;
    find_condition(work, output);
    bool is_divided =
        !is_picked && (divide_as_detections(work, output) || divide_by_concat(work, output));
    const channel_sums *sums = take_axis(
        work, output, is_divided ? layout->axis : channel_axis_of(work, output, is_picked));
    if (!is_divided) {
        layout->parts = QT_NEW_ARRAY(work->arena, uint8_t, (size_t)layout->channels);
        layout->part_count = 1;
    }
    /* A rectified or squashed column that is nearly always 0 has no scale of its own, and neither
     * has a place in a ranking. */
    static const char *const alike[] = {"Relu", "Sigmoid", "Softmax", "Clip", "TopK", NULL};
    if (!is_divided && layout->channels <= MAX_COLUMNS && sums->count >= LEAST_ROWS &&
        !qt_is_one_of(qt_origin_of(output->value), alike)) {
        divide_by_scale(layout, sums);
    }
    find_variances(layout, sums);
    if (is_picked) {
        qt_give_kind(output, QT_OUTPUT_VALUES, &qt_row_set_metric,
                     "its rows are picked, in any order");
        output->bounds = ROW_SET_BOUNDS;
        layout->picks_by_sample = picks_by_sample(work, output->index);
        layout->parts = qt_is_float(example->dtype) ? layout->parts : NULL;
        return;
    }
    const char *signal = signal_reason(work, output);
    if (signal) {
        qt_give_kind(output, QT_OUTPUT_VALUES, &qt_variance_metric, signal);
        output->bounds = SIGNAL_BOUNDS;
        return;
    }
    output->guess = output->guess ? output->guess : guess_for(shape, layout);
    qt_give_kind(output, QT_OUTPUT_VALUES, &qt_variance_metric,
                 layout->where ? qt_format(work->arena, "it counts where '%s' is above %g",
                                           layout->where->value->name, layout->above)
                               : "nothing shows it to be of another kind");
}
