#include "core/fidelity/kinds/boxes.h"

#include "core/fidelity/kinds/metrics.h"
#include "core/kernels/functions.h"
#include "core/kernels/rows.h"

enum {
    FIRST_STRIDE = 8,
    LEAST_SIDE = 5, /* more than a picture has channels */
    MAX_CANDIDATES = 3000,
    MAX_DETECTIONS = 300,
    ANCHORS_ACROSS = 256, /* of the made-up grid on which unknown anchors are laid out */
};

static const double SUPPRESSED_OVERLAP = 0.45;
/* Between rows whose anchors are unknown, so that no two overlap. */
static const float ANCHOR_DISTANCE = 64;

static double area_of(qt_box box) {
    return fmax((double)box.right - box.left, 0) * fmax((double)box.bottom - box.top, 0);
}

double qt_box_overlap(qt_box a, qt_box b) {
    double common = area_of((qt_box){QT_MAX(a.left, b.left), QT_MAX(a.top, b.top),
                                     QT_MIN(a.right, b.right), QT_MIN(a.bottom, b.bottom)});
    double all = area_of(a) + area_of(b) - common;
    bool is_same = a.left == b.left && a.top == b.top && a.right == b.right && a.bottom == b.bottom;
    return all > 0 && isfinite(all) ? common / all : is_same;
}

bool qt_picture_size(const qt_batch *batch, int64_t *height, int64_t *width) {
    for (size_t index = 0; index < batch->input_count; index++) {
        const qt_shape *shape = &batch->inputs[index].shape;
        if (shape->rank == 4 || shape->rank == 3) {
            const int64_t *last = &shape->dims[shape->rank - 1];
            last -= *last < LEAST_SIDE;
            *height = last[-1];
            *width = last[0];
            return true;
        }
    }
    return false;
}

int64_t qt_grid_cells(const qt_batch *batch, int levels) {
    int64_t height = 0;
    int64_t width = 0;
    int64_t cells = 0;
    for (int level = 0; level < levels && qt_picture_size(batch, &height, &width); level++) {
        cells += (height / (FIRST_STRIDE << level)) * (width / (FIRST_STRIDE << level));
    }
    return cells;
}

/* Row by row. NULL if the model has no such columns, or the tensor has not `rows` rows. */
static float *gather(qt_arena *arena, qt_output_columns columns, const qt_tensor *outputs,
                     const qt_decoded_rows *rows) {
    const qt_tensor *tensor = &outputs[columns.output];
    int64_t count = rows->images * rows->rows;
    if (!columns.count || !qt_is_comparable(tensor, tensor) ||
        qt_tensor_count(tensor) != count * columns.width) {
        return NULL;
    }
    QT_SCRATCH(scratch);
    const float *all = qt_floats_of(&scratch, tensor);
    float *values = qt_arena_buffer(arena, (size_t)(count * columns.count), sizeof *values);
    int64_t step = columns.is_transposed ? rows->rows : 1;
    for (int64_t row = 0; row < count; row++) {
        int64_t start = columns.is_transposed
                            ? (row - row % rows->rows) * columns.width + row % rows->rows
                            : row * columns.width;
        for (int64_t column = 0; column < columns.count; column++) {
            values[row * columns.count + column] = all[start + (columns.first + column) * step];
        }
    }
    return values;
}

/* Makes the four numbers a centre and a size. */
static void place_on_grid(float *numbers, int64_t row, int64_t height, int64_t width) {
    int64_t stride = FIRST_STRIDE;
    for (; stride * 2 <= width && row >= (height / stride) * (width / stride); stride *= 2) {
        row -= (height / stride) * (width / stride);
    }
    int64_t across = QT_MAX(width / stride, 1);
    int64_t down = row / across;
    numbers[0] += (float)(row % across);
    numbers[1] += (float)down;
    qt_row_affine(numbers, 0, (float)stride, 0, numbers, 4);
}

static qt_box box_of(float *numbers, qt_box_form form, const qt_batch *batch, int64_t row) {
    int64_t height = 0;
    int64_t width = 0;
    if (form == QT_CORNERS) {
        return (qt_box){numbers[0], numbers[1], numbers[2], numbers[3]};
    }
    if (form != QT_CENTRE_AND_SIZE) {
        qt_exp(numbers + 2, numbers + 2, 2);
    }
    if (form == QT_GRID_OFFSETS && qt_picture_size(batch, &height, &width)) {
        place_on_grid(numbers, row, height, width);
    } else if (form != QT_CENTRE_AND_SIZE) {
        int64_t down = row / ANCHORS_ACROSS;
        numbers[0] += ANCHOR_DISTANCE * (float)(row % ANCHORS_ACROSS);
        numbers[1] += ANCHOR_DISTANCE * (float)down;
    }
    return (qt_box){numbers[0] - numbers[2] / 2, numbers[1] - numbers[3] / 2,
                    numbers[0] + numbers[2] / 2, numbers[1] + numbers[3] / 2};
}

bool qt_decode_rows(qt_arena *arena, const qt_detection_layout *layout, const qt_batch *batch,
                    const qt_tensor *outputs, qt_decoded_rows *rows) {
    const qt_tensor *holder = &outputs[layout->boxes.output];
    int64_t count = qt_tensor_count(holder) / layout->boxes.width;
    int64_t images = holder->shape.rank > 2 ? QT_MAX(holder->shape.dims[0], 1) : 1;
    *rows = (qt_decoded_rows){images, count / images, layout->scores.count};
    float *numbers = gather(arena, layout->boxes, outputs, rows);
    const float *objectness = gather(arena, layout->objectness, outputs, rows);
    rows->scores = gather(arena, layout->scores, outputs, rows);
    rows->labels = gather(arena, layout->labels, outputs, rows);
    rows->extras = gather(arena, layout->extras, outputs, rows);
    if (!numbers || !rows->scores || (layout->labels.count && !rows->labels)) {
        return false;
    }
    rows->boxes = qt_arena_buffer(arena, (size_t)count, sizeof(qt_box));
    for (int64_t row = 0; row < count; row++) {
        float *scores = &rows->scores[row * rows->classes];
        rows->boxes[row] = box_of(&numbers[row * 4], layout->form, batch, row % rows->rows);
        if (layout->activation == QT_SCORES_BY_SOFTMAX) {
            qt_row_softmax(scores, scores, rows->classes);
        } else if (layout->activation == QT_SCORES_BY_SIGMOID) {
            qt_sigmoid(scores, scores, rows->classes);
        }
        if (objectness) {
            qt_row_affine(scores, 0, objectness[row], 0, scores, rows->classes);
        }
        if (layout->background != QT_NO_INDEX) {
            scores[layout->background] = 0;
        }
    }
    return true;
}

static int best_first(const void *a, const void *b) {
    const qt_detection *first = a;
    const qt_detection *second = b;
    if (first->score != second->score) {
        return QT_COMPARE(second->score, first->score);
    }
    return first->row != second->row ? QT_COMPARE(first->row, second->row)
                                     : QT_COMPARE(first->label, second->label);
}

qt_detections qt_candidates_of(qt_arena *arena, const qt_decoded_rows *rows, int64_t image,
                               double floor) {
    qt_detections found = {0};
    for (int64_t row = image * rows->rows; row < (image + 1) * rows->rows; row++) {
        for (int64_t class = 0; class < rows->classes; class ++) {
            float score = rows->scores[row * rows->classes + class];
            if (score > floor) {
                QT_PUSH(arena, found,
                        (qt_detection){rows->boxes[row], QT_MIN(score, 1),
                                       rows->labels ? rows->labels[row] : (float)class, row});
            }
        }
    }
    QT_SORT(found, best_first);
    found.count = QT_MIN(found.count, MAX_CANDIDATES);
    return found;
}

qt_detections qt_suppress(qt_arena *arena, const qt_detection_layout *layout,
                          qt_detections candidates, double floor) {
    qt_detections kept = {0};
    for (size_t index = 0; index < candidates.count && kept.count < MAX_DETECTIONS; index++) {
        qt_detection next = candidates.items[index];
        bool stays = next.score > floor;
        for (size_t other = 0; stays && !layout->is_list && other < kept.count; other++) {
            stays = kept.items[other].label != next.label ||
                    qt_box_overlap(kept.items[other].box, next.box) < SUPPRESSED_OVERLAP;
        }
        if (stays) {
            QT_PUSH(arena, kept, next);
        }
    }
    return kept;
}
