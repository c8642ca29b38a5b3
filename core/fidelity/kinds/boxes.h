/* A detector's outputs as boxes with scores, whatever their layout. The arena owns all results. */
#ifndef QT_FIDELITY_KINDS_BOXES_H
#define QT_FIDELITY_KINDS_BOXES_H

#include "core/fidelity/score.h"

typedef struct {
    float left;
    float top;
    float right;
    float bottom;
} qt_box;

/* Intersection over union. */
double qt_box_overlap(qt_box a, qt_box b);

/* All rows of all images of a batch. */
typedef struct {
    int64_t images;
    int64_t rows; /* of each image */
    int64_t classes;
    qt_box *boxes;
    float *scores; /* by row and class */
    float *labels; /* NULL where the score's place is the class */
    float *extras; /* by row; or NULL */
} qt_decoded_rows;

/* The height and width of the batch's first input that looks like a picture; false if none does. */
bool qt_picture_size(const qt_batch *batch, int64_t *height, int64_t *width);
/* How many cells YOLOX's grids have for it, with this many strides from 8 upwards. */
int64_t qt_grid_cells(const qt_batch *batch, int levels);

/* False if the outputs do not have the layout's shapes. */
bool qt_decode_rows(qt_arena *arena, const qt_detection_layout *layout, const qt_batch *batch,
                    const qt_tensor *outputs, qt_decoded_rows *rows);

typedef struct {
    qt_box box;
    float score;
    float label;
    int64_t row;
} qt_detection;
typedef QT_VEC(qt_detection) qt_detections;

/* Each class of each row of one image that scores above `floor`, the best first. */
qt_detections qt_candidates_of(qt_arena *arena, const qt_decoded_rows *rows, int64_t image,
                               double floor);
/* Those of them above `floor` that non-maximum suppression leaves, unless the model has done that.
 */
qt_detections qt_suppress(qt_arena *arena, const qt_detection_layout *layout,
                          qt_detections candidates, double floor);

/* One image's detections. `rows` has the float model's, then the quantized one's. */
qt_score qt_score_image(const qt_detection_layout *layout, const qt_decoded_rows *rows,
                        int64_t image);

#endif
