/* Detectors: which outputs hold boxes and scores, and in which columns. */
#include "core/fidelity/kinds/boxes.h"
#include "core/fidelity/recognize/clues.h"
#include "core/kernels/rows.h"

enum {
    LEAST_ROWS = 16, /* of a detector that does not pick */
    MAX_LIST_WIDTH = 7,
    USUAL_LIST_WIDTH = 6, /* in a wider list, the columns after these are extras */
};

static const double DEFAULT_THRESHOLD = 0.25;
/* The share of the boxes whose second corner must lie beyond the first. */
static const double MOSTLY_ORDERED = 0.97;
/* On YOLOX's grids: the mean offset from a cell, and the logarithm of a size in strides. */
static const double MOST_GRID_OFFSET = 1.5;
static const double MOST_LOG_SIZE = 10;
/* Nearly all anchors hold nothing, so a coordinate's mean is this many times a score's. */
static const double BOX_OVER_SCORE = 10;
static const double MOST_MEAN_OBJECTNESS = 0.1;
/* Of the mean centre from the picture's middle, in shares of its side. */
static const double MOST_OFF_CENTRE = 0.15;
/* The mean best class where there is an objectness: by itself, and over the mean of that. */
static const double LEAST_CONDITIONAL_SCORE = 0.05;
static const double CONDITIONAL_OVER_OBJECTNESS = 4;

typedef struct {
    float min;
    float max;
    double mean;
    bool is_whole;
} column_traits;

/* An output as a table. */
typedef struct {
    qt_output_columns all;
    qt_row_sample rows;
    column_traits *columns;
} output_table;

static output_table table_of(const qt_recognition *work, size_t output, int axis) {
    const qt_shape *shape = &qt_largest_example(work, output)->shape;
    qt_row_sample rows = qt_sample_rows(work, output, axis);
    output_table table = {{output, rows.width, axis < shape->rank - 1, 0, rows.width},
                          rows,
                          QT_NEW_ARRAY(work->scratch, column_traits, (size_t)rows.width)};
    for (int64_t index = 0; index < rows.count * rows.width; index++) {
        column_traits *column = &table.columns[index % rows.width];
        float value = rows.values[index];
        if (index < rows.width) {
            *column = (column_traits){value, value, 0, true};
        }
        *column = (column_traits){QT_MIN(column->min, value), QT_MAX(column->max, value),
                                  column->mean + value / (double)rows.count,
                                  column->is_whole && value == floorf(value)};
    }
    return table;
}

static qt_output_columns columns_of(const output_table *table, int64_t first, int64_t count) {
    qt_output_columns columns = table->all;
    columns.first = first;
    columns.count = count;
    return columns;
}

/* Lists are padded with -1. */
static bool is_score(const column_traits *column, bool is_list) {
    return column->max <= 1 && (column->min >= 0 || (is_list && column->min == -1));
}

static qt_box_form form_of(const qt_recognition *work, const output_table *table, int64_t first) {
    int64_t ordered = 0;
    int64_t sized = 0;
    for (int64_t index = 0; index < table->rows.count; index++) {
        const float *box = &table->rows.values[index * table->rows.width + first];
        ordered += box[2] >= box[0] && box[3] >= box[1];
        sized += box[2] >= 0 && box[3] >= 0;
    }
    const qt_tensor *example = qt_example_of(work, 0, table->all.output);
    int64_t rows = qt_tensor_count(example) / table->rows.width / QT_MAX(example->shape.dims[0], 1);
    bool is_on_grid = rows == qt_grid_cells(work->examples->batches, 3) ||
                      rows == qt_grid_cells(work->examples->batches, 4);
    if (is_on_grid && table->columns[first].min < 0 &&
        table->columns[first].mean < MOST_GRID_OFFSET &&
        table->columns[first + 2].max < MOST_LOG_SIZE) {
        return QT_GRID_OFFSETS;
    }
    if ((double)ordered >= MOSTLY_ORDERED * (double)table->rows.count) {
        return QT_CORNERS;
    }
    return sized == table->rows.count ? QT_CENTRE_AND_SIZE : QT_ANCHOR_OFFSETS;
}

/* YOLOv5's classes are conditional on there being an object, so they are high where there is none.
 */
static bool has_objectness(const output_table *table, int64_t classes) {
    double best = 0;
    for (int64_t index = 0; classes > 0 && index < table->rows.count; index++) {
        best += qt_row_max(&table->rows.values[index * table->rows.width + 5], classes) /
                (double)table->rows.count;
    }
    return best > LEAST_CONDITIONAL_SCORE &&
           best > CONDITIONAL_OVER_OBJECTNESS * table->columns[4].mean;
}

/* Any four signed numbers pass for offsets, so it takes a picture to believe in them. */
static bool is_plausible(const qt_recognition *work, qt_box_form form) {
    const qt_batch *batch = work->examples->batches;
    bool has_picture = false;
    for (size_t index = 0; index < batch->input_count; index++) {
        has_picture |= batch->inputs[index].shape.rank >= 4;
    }
    return has_picture || form != QT_ANCHOR_OFFSETS;
}

/* Whether the first four columns are of another sort than the scores, which last until `end`. */
static bool starts_with_boxes(const qt_recognition *work, const output_table *table, int64_t end) {
    const column_traits *columns = table->columns;
    const char *origin = qt_origin_of(work->task->outputs[table->all.output].value);
    double mean_score = 0;
    for (int64_t column = 4; column < end; column++) {
        mean_score += columns[column].mean / (double)(end - 4);
    }
    bool stand_out = true;
    /* YOLOv5 in shares of the picture, whose conditional scores are as high as its sizes. */
    bool are_shares = columns[4].mean < MOST_MEAN_OBJECTNESS && !qt_equal(origin, "Sigmoid");
    for (int column = 0; column < 4; column++) {
        const column_traits *own = &columns[column];
        stand_out &= !is_score(own, false) || own->mean > BOX_OVER_SCORE * mean_score;
        are_shares &= column < 2 ? fabs(own->mean - 0.5) < MOST_OFF_CENTRE : own->min > 0;
    }
    return (stand_out || are_shares) &&
           !qt_is_one_of(origin, (const char *[]){"Relu", "Tanh", NULL});
}

/* A row for each anchor: a box, then scores, then perhaps more. */
static bool read_anchors(const qt_recognition *work, const output_table *table, qt_box_format asked,
                         qt_detection_layout *layout) {
    int64_t end = 4;
    while (end < table->rows.width && is_score(&table->columns[end], false)) {
        end++;
    }
    if (!table->rows.count || end == 4 || (asked && asked != QT_BOXES_YOLOV8 && end == 5)) {
        return false;
    }
    qt_box_form form = form_of(work, table, 0);
    if (asked) {
        form = asked == QT_BOXES_YOLOX && form == QT_ANCHOR_OFFSETS ? QT_GRID_OFFSETS : form;
        layout->format = asked;
    } else if (!starts_with_boxes(work, table, end) || !is_plausible(work, form)) {
        return false;
    } else if (form == QT_GRID_OFFSETS) {
        layout->format = QT_BOXES_YOLOX;
    } else {
        layout->format = has_objectness(table, end - 5) ? QT_BOXES_YOLOV5 : QT_BOXES_YOLOV8;
    }
    bool is_conditional = layout->format != QT_BOXES_YOLOV8 && end > 5;
    layout->form = form;
    layout->boxes = columns_of(table, 0, 4);
    layout->objectness = columns_of(table, 4, is_conditional);
    layout->scores = columns_of(table, 4 + is_conditional, end - 4 - is_conditional);
    layout->extras = columns_of(table, end, table->rows.width - end);
    return true;
}

/* Corners and a score, and perhaps a class and the image's number, in one of the usual orders. */
static bool read_list(const qt_recognition *work, const output_table *table,
                      qt_detection_layout *layout) {
    int64_t width = table->rows.width;
    const int64_t starts[] = {0, width - 4, 1};
    for (size_t index = 0; table->rows.count && width > 4 && index < QT_LENGTH(starts); index++) {
        int64_t first = starts[index];
        layout->scores.count = layout->labels.count = 0;
        bool fits = form_of(work, table, first) == QT_CORNERS;
        int64_t end = width <= MAX_LIST_WIDTH ? width : USUAL_LIST_WIDTH;
        for (int64_t column = 0; column < end; column++) {
            const column_traits *own = &table->columns[column];
            if (column >= first && column < first + 4) {
                continue;
            }
            if (own->is_whole) {
                layout->labels = columns_of(table, column, 1);
            } else {
                fits &= is_score(own, true) && !layout->scores.count;
                layout->scores = columns_of(table, column, 1);
            }
        }
        if (fits && layout->scores.count && first + 4 <= end) {
            layout->format = QT_BOXES_ROWS;
            layout->is_list = true;
            layout->boxes = columns_of(table, first, 4);
            layout->extras = columns_of(table, end, width - end);
            return true;
        }
    }
    return false;
}

static bool is_open(const qt_recognition *work, size_t output) {
    qt_output_kind asked = work->rules[output]->kind;
    const qt_tensor *example = qt_largest_example(work, output);
    return !work->task->outputs[output].kind && (!asked || asked == QT_OUTPUT_DETECTIONS) &&
           qt_is_comparable(example, example) && example->shape.rank;
}

/* How many numbers the output has for each box in every example; 0 if that is not so. */
static int64_t width_beside(const qt_recognition *work, qt_output_columns boxes, size_t output) {
    int64_t rows = qt_tensor_count(qt_largest_example(work, boxes.output)) / boxes.width;
    int64_t width = qt_tensor_count(qt_largest_example(work, output)) / QT_MAX(rows, 1);
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        if (qt_tensor_count(qt_example_of(work, batch, output)) * boxes.width !=
            qt_tensor_count(qt_example_of(work, batch, boxes.output)) * width) {
            return 0;
        }
    }
    return output == boxes.output || !is_open(work, output) ? 0 : width;
}

/* The traits of all of an output's numbers together. */
static column_traits traits_of_all(const qt_recognition *work, size_t output) {
    column_traits all = {INFINITY, -INFINITY, 0, true};
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        QT_SCRATCH(scratch);
        const qt_tensor *tensor = qt_example_of(work, batch, output);
        const float *values = qt_floats_of(&scratch, tensor);
        for (int64_t index = 0; index < qt_tensor_count(tensor); index++) {
            all = (column_traits){fminf(all.min, values[index]), fmaxf(all.max, values[index]), 0,
                                  all.is_whole && values[index] == floorf(values[index])};
        }
    }
    return all;
}

/* DETR and SSD give their first or last class to the rows that hold nothing. QT_NO_INDEX if no such
 * column wins in most rows. */
static int64_t background_of(const output_table *table) {
    qt_row_sample rows = table->rows;
    int64_t wins[2] = {0, 0};
    for (int64_t index = 0; index < rows.count; index++) {
        int64_t top = qt_top_of(&rows.values[index * rows.width], rows.width);
        wins[0] += !top;
        wins[1] += top == rows.width - 1;
    }
    int64_t winner = wins[0] > wins[1] ? 0 : rows.width - 1;
    bool is_high = table->columns[winner].mean > (rows.min < 0 || rows.max > 1 ? 0 : 0.5);
    return is_high && 4 * QT_MAX(wins[0], wins[1]) > 3 * rows.count ? winner : QT_NO_INDEX;
}

static void read_class_scores(const output_table *table, qt_detection_layout *layout) {
    bool are_logits = table->rows.min < 0 || table->rows.max > 1;
    layout->scores = table->all;
    layout->background = background_of(table);
    if (are_logits) {
        bool has_background = layout->background != QT_NO_INDEX;
        layout->activation = has_background ? QT_SCORES_BY_SOFTMAX : QT_SCORES_BY_SIGMOID;
    }
}

/* Takes the scores and labels that the layout lacks from the other outputs. */
static void read_other_outputs(const qt_recognition *work, qt_detection_layout *layout) {
    for (size_t output = 0; output < work->task->count; output++) {
        int64_t width = width_beside(work, layout->boxes, output);
        const qt_shape *shape = &qt_largest_example(work, output)->shape;
        if (width == 1) {
            column_traits all = traits_of_all(work, output);
            qt_output_columns *role = all.is_whole ? &layout->labels : &layout->scores;
            if (!role->count && (all.is_whole || is_score(&all, true))) {
                *role = (qt_output_columns){output, 1, .count = 1};
            }
        } else if (width && !layout->scores.count && shape->rank >= 2 && shape->rank <= 3) {
            int axis = shape->dims[shape->rank - 1] == width ? shape->rank - 1 : shape->rank - 2;
            output_table table = table_of(work, output, axis);
            if (table.rows.count && table.rows.width == width) {
                read_class_scores(&table, layout);
            }
        }
    }
    layout->labels.count = layout->scores.count == 1 ? layout->labels.count : 0;
}

static bool read_separate(const qt_recognition *work, const output_table *table,
                          qt_box_format asked, qt_detection_layout *layout) {
    layout->boxes = table->all;
    layout->form = form_of(work, table, 0);
    read_other_outputs(work, layout);
    /* Four classes have the shape of boxes, and are the ones with a background. */
    if (!asked && layout->scores.count == 4 && layout->background == QT_NO_INDEX &&
        background_of(table) != QT_NO_INDEX) {
        return false;
    }
    bool has_queries = layout->activation && table->rows.min >= 0 && table->rows.max <= 1;
    qt_box_format found = has_queries ? QT_BOXES_DETR : QT_BOXES_SEPARATE;
    layout->format = asked ? asked : found;
    layout->is_list = has_queries || (layout->scores.count == 1 && !layout->keeps_order);
    bool shows_boxes = layout->form != QT_ANCHOR_OFFSETS || layout->background != QT_NO_INDEX ||
                       !layout->activation;
    return layout->scores.count && (asked || (shows_boxes && is_plausible(work, layout->form)));
}

/* With the columns along this axis. `is_dense` if there are rows enough for anchors or queries. */
static bool read_table(const qt_recognition *work, size_t output, int axis, bool is_dense,
                       qt_detection_layout *layout) {
    output_table table = table_of(work, output, axis);
    qt_box_format asked = work->rules[output]->format;
    bool is_separate = asked == QT_BOXES_SEPARATE || asked == QT_BOXES_DETR;
    qt_detection_layout found = *layout;
    bool is_found = false;
    if (table.rows.count && table.rows.width == 4) {
        is_found =
            is_dense && (!asked || is_separate) && read_separate(work, &table, asked, &found);
    } else if ((asked ? asked == QT_BOXES_ROWS : !table.all.is_transposed) &&
               read_list(work, &table, &found) &&
               (asked || work->is_picked[work->task->outputs[output].value->id] ||
                (found.labels.count && table.rows.width <= MAX_LIST_WIDTH))) {
        found.keeps_order = false;
        read_other_outputs(work, &found);
        is_found = true;
    } else {
        found = *layout;
        is_found = is_dense && !is_separate && asked != QT_BOXES_ROWS &&
                   read_anchors(work, &table, asked, &found);
    }
    *layout = is_found ? found : *layout;
    return is_found;
}

static bool read_layout(const qt_recognition *work, size_t output, qt_detection_layout *layout) {
    const qt_output_rule *rule = work->rules[output];
    const qt_tensor *example = qt_largest_example(work, output);
    const qt_shape *shape = &example->shape;
    size_t id = work->task->outputs[output].value->id;
    int last = shape->rank - 1;
    *layout =
        (qt_detection_layout){.background = QT_NO_INDEX,
                              .keeps_order = !work->follows_picking[id],
                              .threshold = rule->threshold ? rule->threshold : DEFAULT_THRESHOLD};
    if (!qt_is_float(example->dtype) || last < 1 || !qt_tensor_count(example) ||
        (last > 2 && qt_shape_product(shape, 1, last) != QT_MAX(shape->dims[1], shape->dims[2]))) {
        return false;
    }
    const char *origin = qt_origin_of(work->task->outputs[output].value);
    if (!rule->kind && qt_is_one_of(origin, (const char *[]){"Softmax", "LogSoftmax", NULL})) {
        return false;
    }
    bool is_picked = work->is_picked[id];
    bool is_across = last == 2 && !is_picked && shape->dims[1] >= 4 &&
                     shape->dims[1] < shape->dims[2] && shape->dims[2] >= LEAST_ROWS;
    bool has_rows =
        is_picked || rule->kind || (last > 1 && qt_shape_product(shape, 1, last) >= LEAST_ROWS);
    return (is_across && read_table(work, output, 1, true, layout)) ||
           ((has_rows || shape->dims[last] <= MAX_LIST_WIDTH) &&
            read_table(work, output, last, has_rows, layout));
}

static bool finds_any(const qt_recognition *work, const qt_detection_layout *layout) {
    for (size_t index = 0; index < work->examples->count; index++) {
        QT_SCRATCH(scratch);
        const qt_batch *batch = &work->examples->batches[index];
        qt_decoded_rows rows;
        if (qt_decode_rows(&scratch, layout, batch, batch->outputs, &rows) &&
            qt_row_max(rows.scores, rows.images * rows.rows * rows.classes) >= layout->threshold) {
            return true;
        }
    }
    return false;
}

/* A count of what was picked, or its indices. */
static bool tells_of_picks(const qt_recognition *work, size_t output) {
    const qt_tensor *example = qt_largest_example(work, output);
    size_t id = work->task->outputs[output].value->id;
    if (work->is_picked[id] && qt_is_integer(example->dtype)) {
        return true;
    }
    int64_t images = example->shape.rank ? example->shape.dims[0] : 1;
    return work->follows_picking[id] && qt_tensor_count(example) <= images &&
           qt_is_comparable(example, example) && traits_of_all(work, output).is_whole;
}

/* The outputs that the layout reads have no say of their own, nor have those that only tell of the
 * picks. Others with a row for each picked box, such as masks, are in the boxes' order. */
static void take_companions(const qt_recognition *work, const qt_output_spec *leader) {
    const qt_detection_layout *layout = &leader->detections;
    for (size_t index = 0; index < work->task->count; index++) {
        qt_output_spec *other = &work->task->outputs[index];
        qt_output_kind asked = work->rules[index]->kind;
        if (other->kind || (asked && asked != QT_OUTPUT_DETECTIONS)) {
            continue;
        }
        if (layout->scores.output == index ||
            (layout->labels.count && layout->labels.output == index) ||
            tells_of_picks(work, index)) {
            qt_give_kind(other, QT_OUTPUT_DETECTIONS, NULL,
                         qt_format(work->arena, "it is judged with '%s'", leader->value->name));
        } else if (work->follows_picking[other->value->id] &&
                   width_beside(work, layout->boxes, index)) {
            work->is_picked[other->value->id] = true;
        }
    }
}

void qt_recognize_detections(const qt_recognition *shared) {
    for (size_t index = 0; index < shared->task->count; index++) {
        QT_SCRATCH(scratch);
        qt_recognition work = *shared;
        work.scratch = &scratch;
        qt_output_spec *output = &work.task->outputs[index];
        qt_detection_layout *layout = &output->detections;
        if (!is_open(&work, index) || !read_layout(&work, index, layout)) {
            continue;
        }
        const qt_output_rule *beside = work.rules[layout->scores.output];
        layout->threshold = beside->threshold ? beside->threshold : layout->threshold;
        if (work.rules[index]->kind || beside->kind || finds_any(&work, layout)) {
            qt_give_kind(output, QT_OUTPUT_DETECTIONS, &qt_detection_metric,
                         qt_format(work.arena, "it holds boxes and scores in the format %s",
                                   qt_box_format_name(layout->format)));
            take_companions(&work, output);
        } else {
            output->guess = QT_OUTPUT_DETECTIONS;
        }
    }
}
