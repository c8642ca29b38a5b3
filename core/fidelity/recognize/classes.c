/* Classes, tokens and masks: scores along an axis, independent probabilities, or the labels that
 * were picked from those. */
#include "core/fidelity/kinds/boxes.h"
#include "core/fidelity/recognize/clues.h"
#include "core/graph/decoder.h"
#include "core/kernels/functions.h"
#include "core/kernels/rows.h"
#include "core/ops/traits.h"
#include "core/tensor/cast.h"

#include <float.h>

enum {
    MANY_ROWS = 64,       /* in a batch: enough for one class to be the background */
    LEAST_CLASSES = 5,    /* for a winner to stand out from the others */
    LEAST_ROWS = 8,       /* for the same */
    MAX_LABELS = 1 << 16, /* that are read from each example */
};

/* The median margin between the two best logits is brought within these. Flatter scores would
 * overlap whichever class wins, and on a few surer ones no error would show. */
static const double LEAST_MARGIN = 2;
static const double MOST_MARGIN = 4;
/* Of a row of probabilities, from 1. It allows for float16. */
static const double SUM_TOLERANCE = 0.02;
/* The mean margin of n normal numbers is about this over sqrt(2 ln n), in deviations. */
static const double MARGIN_OF_NOISE = 1.18;
static const double CLEAR_STANDING = 1.5;
/* Of a mask's weight, which lies at its edges. */
static const double MOST_UNSURE = 0.15;
/* Between the logarithms of two maps' proportions that count as the same. */
static const double ASPECT_TOLERANCE = 0.1;
/* A generator's next token is drawn from a wide distribution, so it bears far more. */
static const qt_fidelity_bounds GENERATOR_BOUNDS = {0.8, 0.74};
/* A translation or a transcript is not: there a token that changes is an error. */
static const qt_fidelity_bounds ANSWER_BOUNDS = {0.97, 0.9};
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
        traits.sums_to_one &= fabs(sum - 1) < SUM_TOLERANCE;
        traits.has_log_probabilities &= fabs(qt_row_sum(copy, rows.width) - 1) < SUM_TOLERANCE;
        traits.standing +=
            spread > 0 ? margin / spread * sqrt(2 * log(width)) / MARGIN_OF_NOISE : 0;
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
    bool is_time_first = shape->rank == 3 && (axis == 2 || shape->dims[0] > MANY_ROWS);
    return spread || is_time_first ? QT_OUTPUT_TOKENS : QT_OUTPUT_CLASSES;
}

static bool is_of_classes(qt_output_kind kind) {
    return kind == QT_OUTPUT_CLASSES || kind == QT_OUTPUT_TOKENS || kind == QT_OUTPUT_MASK;
}

qt_fidelity_bounds qt_generator_bounds(const qt_graph *graph) {
    return qt_decoder_traits_of(graph).takes_encoding ? ANSWER_BOUNDS : GENERATOR_BOUNDS;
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
    if (qt_embedding_reason(output->value)) { /* whose outlier channels stand out too */
        return NULL;
    }
    /* Two classes are trained to be each other's negative. */
    bool stands_out = rows.width >= LEAST_CLASSES
                          ? traits->standing > CLEAR_STANDING
                          : traits->mean_sum < 0.25 && traits->median_margin > 2;
    bool is_sure =
        stands_out && traits->median_margin > 1 && traits->winners_differ && rows.min < 0;
    return is_sure && rows.count >= LEAST_ROWS ? "one score of each row stands out, as with logits"
                                               : NULL;
}

/* What it takes for rows to count as scores of classes. */
typedef enum {
    IF_NORMALIZED,
    IF_LIKE_LOGITS,
    ALWAYS,
} score_proof;

static bool take_distributions(const qt_recognition *work, qt_output_spec *output, int axis,
                               score_proof proof) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    /* In question answering, the classes are the positions of a text. */
    bool may_vary = proof == ALWAYS || QT_NAME_HAS(output->value, "start_logits", "end_logits");
    qt_row_sample rows =
        (may_vary ? qt_sample_ragged_rows : qt_sample_rows)(work, output->index, axis);
    if (!rows.count || rows.width < 2) {
        return false;
    }
    score_traits traits = traits_of(work->scratch, rows, QT_LOGITS);
    qt_score_form form = traits.sums_to_one ? QT_PROBABILITIES : QT_LOGITS;
    const char *reason = traits.sums_to_one ? "it holds probabilities that sum to 1"
                                            : reason_for_logits(output, rows, &traits);
    bool is_normalized = traits.sums_to_one || traits.has_log_probabilities;
    if ((proof == IF_NORMALIZED && !is_normalized) || (proof == IF_LIKE_LOGITS && !reason)) {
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
        output->bounds = qt_generator_bounds(output->value->graph);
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
    return unsure < MOST_UNSURE * weight;
}

/* A picture's classes come before its pixels, unless only the other axes have the input's
 * proportions. So do those that a convolution gives. */
static int likely_class_axis(const qt_recognition *work, const qt_output_spec *output) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    const qt_node *maker = qt_maker_of(output->value);
    if (shape->rank > 2 && maker && qt_layer_kind_of(maker) & QT_CONVOLUTION) {
        return 1;
    }
    if (shape->rank != 4) {
        return shape->rank > 4 ? 1 : qt_last_axis(shape);
    }
    const qt_shape *first = &qt_example_of(work, 0, output->index)->shape;
    int64_t height = 1;
    int64_t width = 1;
    qt_picture_size(work->examples->batches, &height, &width);
    bool fits[2];
    for (int axis = 1; axis <= 2; axis++) {
        double aspect = (double)first->dims[axis] / (double)first->dims[axis + 1];
        fits[axis - 1] = fabs(log(aspect * (double)width / (double)height)) < ASPECT_TOLERANCE;
    }
    return fits[0] && !fits[1] ? 3 : 1;
}

bool qt_is_best_of_scores(const qt_value *value) {
    const qt_value *best = qt_value_behind((qt_value *)value, QT_MOVES | QT_CASTS);
    return best && !best->output_index &&
           qt_is_one_of(qt_origin_of(best), (const char *[]){"TopK", "ReduceMax", NULL}) &&
           qt_is_one_of(qt_origin_of(qt_node_input(best->producer, 0)),
                        (const char *[]){"Softmax", "Sigmoid", NULL});
}

/* Of numbers from 0 to 1; 0 if they are plain values. */
static qt_output_kind kind_of_probabilities(const qt_value *value, const qt_shape *shape,
                                            qt_row_sample rows) {
    if (kind_for(shape, QT_NO_AXIS) == QT_OUTPUT_MASK) {
        return is_two_valued(rows) ? QT_OUTPUT_MASK : 0;
    }
    const char *origin = qt_origin_of(value);
    bool is_single = qt_shape_product(shape, QT_MIN(shape->rank, 1), shape->rank) == 1;
    bool are_labels =
        is_single ? qt_is_one_of(origin, (const char *[]){"Sigmoid", "If", "ReduceMean", NULL})
                  : qt_equal(origin, "Sigmoid") && shape->rank == 2;
    return are_labels && is_two_valued(rows) ? QT_OUTPUT_CLASSES : 0;
}

static bool take_overlap(qt_output_spec *output, qt_output_kind kind, qt_score_form form,
                         const char *reason) {
    output->classes.form = form;
    qt_give_kind(output, kind, &qt_overlap_metric, reason);
    return true;
}

static bool take_probabilities(const qt_recognition *work, qt_output_spec *output, int axis) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    qt_output_kind asked = work->rules[output->index]->kind;
    qt_row_sample rows = qt_sample_rows(work, output->index, 0);
    rows = rows.count ? rows : qt_sample_rows(work, output->index, qt_last_axis(shape));
    if (rows.count && rows.min >= 0 && rows.max <= 1) {
        qt_output_kind kind = asked ? asked : kind_of_probabilities(output->value, shape, rows);
        return kind && take_overlap(output, kind, QT_PROBABILITIES,
                                    "it holds probabilities that are mostly near 0 or 1");
    }
    bool is_map = kind_for(shape, QT_NO_AXIS) == QT_OUTPUT_MASK;
    bool is_one_map = is_map && (shape->dims[1] == 1 || shape->dims[axis] == 1);
    if (asked) {
        bool is_single = qt_shape_product(shape, QT_MIN(shape->rank, 1), shape->rank) <= 1;
        bool fits = is_single || is_one_map || (is_map && shape->rank < 4);
        return fits && take_overlap(output, asked, QT_LOGITS, "");
    }
    if (!is_one_map || rows.min >= -1) {
        return false;
    }
    if (QT_NAME_HAS(output->value, "mask", "logit")) {
        return take_overlap(output, QT_OUTPUT_MASK, QT_LOGITS, "it is named as a mask");
    }
    /* Degrees Celsius look the same, so this is only a guess. */
    qt_sigmoid(rows.values, rows.values, rows.count * rows.width);
    output->guess = is_two_valued(rows) ? QT_OUTPUT_MASK : output->guess;
    return false;
}

bool qt_recognize_classes(const qt_recognition *work, qt_output_spec *output) {
    qt_output_kind asked = work->rules[output->index]->kind;
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    if (!asked && shape->rank <= 2 && qt_is_best_of_scores(output->value)) {
        return take_overlap(output, QT_OUTPUT_CLASSES, QT_PROBABILITIES,
                            "it holds the largest probabilities");
    }
    if (asked ? !is_of_classes(asked) : work->is_picked[output->value->id]) {
        return false;
    }
    int likely = likely_class_axis(work, output);
    int other = likely == 1 ? qt_last_axis(shape) : 1;
    if (!qt_equal(qt_origin_of(output->value), "Sigmoid")) {
        if (shape->rank > 2 && other != likely &&
            (take_distributions(work, output, likely, IF_NORMALIZED) ||
             take_distributions(work, output, other, IF_NORMALIZED))) {
            return true;
        }
        if (take_distributions(work, output, likely, IF_LIKE_LOGITS)) {
            return true;
        }
    }
    return take_probabilities(work, output, likely) ||
           (asked && take_distributions(work, output, likely, ALWAYS));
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

static bool holds_labels(const qt_recognition *work, const qt_value *value, qt_dtype dtype) {
    static const char *const measures[] = {"Round", "Floor", "Ceil", "Gemm", "MatMul", NULL};
    const char *origin = qt_origin_of(value);
    if (qt_is_float(dtype)) {
        return qt_equal(origin, "ArgMax");
    }
    if (work->is_decided[value->id] || work->is_picked[value->id] || dtype == QT_BOOL) {
        return true;
    }
    /* Narrow integers that no decision made are pixels or samples, and rounded ones amounts. */
    return qt_traits(dtype)->bits > 16 && !qt_is_one_of(origin, measures);
}

bool qt_recognize_labels(const qt_recognition *work, qt_output_spec *output) {
    const qt_tensor *example = qt_largest_example(work, output->index);
    qt_output_kind asked = work->rules[output->index]->kind;
    const char *origin = qt_origin_of(output->value);
    size_t id = output->value->id;
    bool may_be = holds_labels(work, output->value, example->dtype) ||
                  (asked && !qt_is_float(example->dtype));
    if (!may_be || (asked && !is_of_classes(asked))) {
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
