/* Classes, tokens and masks: scores along an axis, independent probabilities, or the labels that
 * were picked from those. */
#include "core/fidelity/recognize/clues.h"
#include "core/kernels/functions.h"
#include "core/kernels/rows.h"
#include "core/tensor/cast.h"

#include <float.h>

enum {
    MANY_ROWS = 64,       /* in a batch: enough for one class to be the background */
    LEAST_CLASSES = 5,    /* for a winner to stand out from the others */
    MAX_LABELS = 1 << 16, /* that are read from each example */
};

/* The median margin between the two best logits is brought within these. Flatter scores would
 * overlap whichever class wins, and on a few surer ones no error would show. */
static const double LEAST_MARGIN = 2;
static const double MOST_MARGIN = 4;
/* A generator's next token is drawn from a wide distribution, so it bears far more. */
static const qt_fidelity_bounds GENERATOR_BOUNDS = {0.8, 0.74};
/* Picks at the edge come and go. */
static const qt_fidelity_bounds TOP_K_BOUNDS = {0.85, 0.75};

typedef struct {
    bool sums_to_one;
    bool has_log_probabilities;
    double median_margin;
    double standing; /* the mean margin over that of normal noise with the row's spread */
    double mean_sum; /* of the size of a row's sum, over that of its elements */
    bool winners_differ;
    bool has_majority;
    int64_t majority;
} score_traits;

static int by_size(const void *a, const void *b) {
    return QT_COMPARE(*(const float *)a, *(const float *)b);
}

static float margin_of(const float *row, int64_t width, int64_t top) {
    return row[top] - QT_MAX(qt_row_max(row, top), qt_row_max(row + top + 1, width - top - 1));
}

static score_traits traits_of(qt_arena *arena, qt_row_sample rows, qt_score_form form) {
    score_traits traits = {.sums_to_one = rows.min >= 0, .has_log_probabilities = rows.max <= 0};
    float *margins = QT_NEW_ARRAY(arena, float, (size_t)rows.count);
    int64_t *winners = QT_NEW_ARRAY(arena, int64_t, (size_t)rows.count);
    float *copy = qt_arena_buffer(arena, (size_t)rows.width, sizeof *copy);
    double width = (double)rows.width;
    for (int64_t index = 0; index < rows.count; index++) {
        const float *row = rows.values + index * rows.width;
        double sum = qt_row_sum(row, rows.width);
        double spread = sqrt(qt_row_squares(row, (float)(sum / width), rows.width) / width);
        int64_t top = winners[index] = qt_top_of(row, rows.width);
        float margin = margin_of(row, rows.width, top);
        margins[index] = form == QT_LOGITS ? margin : -logf(QT_MAX(1 - margin / row[top], FLT_MIN));
        margins[index] = isnan(margins[index]) ? 0 : margins[index];
        qt_exp(row, copy, rows.width);
        traits.sums_to_one &= fabs(sum - 1) < 0.02;
        traits.has_log_probabilities &= fabs(qt_row_sum(copy, rows.width) - 1) < 0.02;
        traits.standing += spread > 0 ? margin / spread * sqrt(2 * log(width)) / 1.18 : 0;
        traits.mean_sum += fabs(sum) / sqrt(width * qt_row_squares(row, 0, rows.width) + FLT_MIN);
        traits.winners_differ |= top != winners[0];
    }
    traits.standing /= (double)rows.count;
    traits.mean_sum /= (double)rows.count;
    qt_sort(margins, (size_t)rows.count, sizeof *margins, by_size);
    traits.median_margin = margins[rows.count / 2];
    traits.has_majority = qt_majority_of(winners, rows.count, &traits.majority);
    return traits;
}

/* By the number of axes along which there are several rows, the batch's aside. */
static qt_output_kind kind_for(const qt_shape *shape, int axis) {
    int spread = 0;
    for (int other = 1; other < shape->rank; other++) {
        spread += other != axis && shape->dims[other] > 1;
    }
    if (spread > 1) {
        return QT_OUTPUT_MASK;
    }
    return spread || (shape->rank == 3 && (axis == 2 || shape->dims[0] > MANY_ROWS))
               ? QT_OUTPUT_TOKENS
               : QT_OUTPUT_CLASSES;
}

static bool is_of_classes(qt_output_kind kind) {
    return kind == QT_OUTPUT_CLASSES || kind == QT_OUTPUT_TOKENS || kind == QT_OUTPUT_MASK;
}

/* The integer input whose ids the logits score, if they predict the next rather than their own. */
static const char *generator_input(const qt_recognition *work, const qt_output_spec *output) {
    qt_values inputs = qt_graph_data_inputs(work->scratch, work->examples->graph);
    const qt_batch *batch = work->examples->batches;
    const qt_tensor *logits = &batch->outputs[output->index];
    int64_t size = logits->shape.dims[2];
    float *row = qt_arena_buffer(work->scratch, (size_t)size, sizeof *row);
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_tensor *ids = &batch->inputs[index];
        int64_t count = qt_tensor_count(ids);
        int64_t rows = qt_tensor_count(logits) / size;
        if (!qt_is_integer(ids->dtype) || ids->shape.rank != 2 || (rows != count && rows != 1) ||
            QT_NAME_HAS(inputs.items[index], "mask", "position", "type")) {
            continue;
        }
        int64_t own = 0;
        bool fits = true;
        for (int64_t place = 0; place < QT_MIN(count, MANY_ROWS); place++) {
            int64_t id = qt_tensor_integer(ids, place);
            fits &= id >= 0 && id < size;
            qt_load_floats(logits, QT_MIN(place, rows - 1) * size, size, row);
            own += qt_top_of(row, size) == id;
        }
        if (fits && 2 * own <= QT_MIN(count, MANY_ROWS)) {
            return inputs.items[index]->name;
        }
    }
    return NULL;
}

static const char *reason_for_logits(const qt_output_spec *output, qt_row_sample rows,
                                     const score_traits *traits) {
    if (traits->has_log_probabilities) {
        return "it holds log-probabilities";
    }
    if (QT_NAME_HAS(output->value, "logit")) {
        return "it is named as logits";
    }
    /* Two classes are trained to be each other's negative. */
    bool stands_out = rows.width >= LEAST_CLASSES
                          ? traits->standing > 1.5
                          : traits->mean_sum < 0.25 && traits->median_margin > 2;
    bool is_sure =
        stands_out && traits->median_margin > 1 && traits->winners_differ && rows.min < 0;
    return is_sure && rows.count >= 8 ? "one score of each row stands out, as with logits" : NULL;
}

static bool take_distributions(const qt_recognition *work, qt_output_spec *output, int axis,
                               bool is_forced) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    qt_row_sample rows = qt_sample_rows(work, output->index, axis);
    if (!rows.count || rows.width < 2) {
        return false;
    }
    score_traits traits = traits_of(work->scratch, rows, QT_LOGITS);
    qt_score_form form = traits.sums_to_one ? QT_PROBABILITIES : QT_LOGITS;
    const char *reason = traits.sums_to_one ? "it holds probabilities that sum to 1"
                                            : reason_for_logits(output, rows, &traits);
    if (!reason && !is_forced) {
        return false;
    }
    double margin = fmax(traits_of(work->scratch, rows, form).median_margin, 0.01);
    qt_output_kind asked = work->rules[output->index]->kind;
    qt_give_kind(output, asked ? asked : kind_for(shape, axis), &qt_distribution_metric, reason);
    bool has_positions = output->kind != QT_OUTPUT_CLASSES;
    output->classes = (qt_class_layout){
        form, axis,
        (float)(QT_CLAMP(margin, LEAST_MARGIN, has_positions ? INFINITY : MOST_MARGIN) / margin),
        has_positions && traits.has_majority && traits.winners_differ, traits.majority};
    if (output->kind == QT_OUTPUT_TOKENS && shape->rank == 3 && axis == 2 &&
        (output->classes.ids = generator_input(work, output))) {
        output->classes.sharpness = 1;
        output->classes.has_background = false;
        output->bounds = GENERATOR_BOUNDS;
    }
    return true;
}

/* A map is a mask if most of its weight lies where it is sure. A picture's does not. */
static bool is_two_valued(qt_row_sample rows) {
    double weight = 0;
    double unsure = 0;
    for (int64_t index = 0; index < rows.count * rows.width; index++) {
        weight += rows.values[index];
        unsure += rows.values[index] * (1 - rows.values[index]);
    }
    return unsure < 0.15 * weight;
}

static bool take_probabilities(const qt_recognition *work, qt_output_spec *output) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    qt_output_kind asked = work->rules[output->index]->kind;
    int64_t each = qt_shape_product(shape, QT_MIN(shape->rank, 1), shape->rank);
    qt_row_sample rows = qt_sample_rows(work, output->index, 0);
    rows = rows.count ? rows : qt_sample_rows(work, output->index, qt_last_axis(shape));
    bool is_within = rows.count && rows.min >= 0 && rows.max <= 1;
    bool is_map = kind_for(shape, QT_NO_AXIS) == QT_OUTPUT_MASK;
    const char *origin = qt_origin_of(output->value);
    bool is_sigmoid =
        is_within &&
        (qt_equal(origin, "Sigmoid") ||
         (each == 1 && qt_is_one_of(origin, (const char *[]){"If", "ReduceMean", NULL})));
    qt_output_kind kind = asked                                        ? asked
                          : is_map && is_within && is_two_valued(rows) ? QT_OUTPUT_MASK
                          : is_map && !is_within && shape->dims[1] == 1 && rows.min < -1 &&
                                  QT_NAME_HAS(output->value, "mask", "logit")
                              ? QT_OUTPUT_MASK
                          : is_sigmoid && (each == 1 || shape->rank == 2) && is_two_valued(rows)
                              ? QT_OUTPUT_CLASSES
                              : 0;
    if (!kind || (asked && !is_within && each > 1 &&
                  !(is_map && (shape->rank < 4 || shape->dims[1] == 1)))) {
        return false;
    }
    output->classes.form = is_within ? QT_PROBABILITIES : QT_LOGITS;
    qt_give_kind(output, kind, &qt_overlap_metric,
                 is_within ? "it holds probabilities that are mostly near 0 or 1"
                           : "it is named as a mask");
    return true;
}

bool qt_recognize_classes(const qt_recognition *work, qt_output_spec *output) {
    qt_output_kind asked = work->rules[output->index]->kind;
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    if ((asked && !is_of_classes(asked)) || (!asked && work->is_picked[output->value->id])) {
        return false;
    }
    int last = qt_last_axis(shape);
    int first = shape->rank > 3 ? 1 : last; /* a picture's classes come before its pixels */
    int second = shape->rank > 3 ? last : 1;
    bool is_sigmoid = qt_equal(qt_origin_of(output->value), "Sigmoid");
    if (!is_sigmoid && take_distributions(work, output, first, false)) {
        return true;
    }
    qt_output_spec other = *output;
    if (!is_sigmoid && second != first && take_distributions(work, &other, second, false) &&
        other.classes.form == QT_PROBABILITIES) {
        *output = other;
        return true;
    }
    return take_probabilities(work, output) ||
           (asked && take_distributions(work, output, first, true));
}

static void find_background(const qt_recognition *work, qt_output_spec *output) {
    QT_VEC(int64_t) labels = {0};
    bool differ = false;
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        const qt_tensor *tensor = qt_example_of(work, batch, output->index);
        int64_t count = qt_tensor_count(tensor);
        for (int64_t index = 0; index < count; index += count / MAX_LABELS + 1) {
            QT_PUSH(work->scratch, labels, qt_tensor_integer(tensor, index));
            differ |= labels.items[labels.count - 1] != labels.items[0];
        }
    }
    output->classes.has_background =
        qt_majority_of(labels.items, (int64_t)labels.count, &output->classes.background) && differ;
}

bool qt_recognize_labels(const qt_recognition *work, qt_output_spec *output) {
    const qt_tensor *example = qt_largest_example(work, output->index);
    qt_output_kind asked = work->rules[output->index]->kind;
    const char *origin = qt_origin_of(output->value);
    size_t id = output->value->id;
    /* Narrow integers that no decision made are pixels or samples. */
    bool holds_labels = qt_is_float(example->dtype)
                            ? qt_equal(origin, "ArgMax")
                            : work->is_decided[id] || work->is_picked[id] ||
                                  example->dtype == QT_BOOL || qt_traits(example->dtype)->bits > 16;
    if (!(asked ? is_of_classes(asked) && (holds_labels || !qt_is_float(example->dtype))
                : holds_labels)) {
        return false;
    }
    qt_output_kind kind = asked ? asked : kind_for(&example->shape, QT_NO_AXIS);
    if (qt_equal(origin, "TopK")) {
        qt_give_kind(output, asked ? asked : QT_OUTPUT_CLASSES, &qt_top_k_metric, "TopK picks it");
        output->bounds = TOP_K_BOUNDS;
    } else if (work->is_picked[id] && !asked) {
        return false;
    } else {
        qt_give_kind(output, kind, &qt_label_metric, "it holds labels");
    }
    if (output->kind != QT_OUTPUT_CLASSES) {
        find_background(work, output);
    }
    return true;
}
