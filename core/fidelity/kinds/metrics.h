/* The measures of fidelity, a file for each kind of output, and what those files share. */
#ifndef QT_FIDELITY_KINDS_METRICS_H
#define QT_FIDELITY_KINDS_METRICS_H

#include "core/calib/stats/ranges.h"
#include "core/fidelity/score.h"

extern const qt_metric qt_distribution_metric; /* scores of classes along an axis */
extern const qt_metric qt_overlap_metric;      /* independent probabilities */
extern const qt_metric qt_label_metric;        /* integers that name classes */
extern const qt_metric qt_top_k_metric;        /* sets of those along the last axis */
extern const qt_metric qt_detection_metric;
extern const qt_metric qt_cosine_metric;
extern const qt_metric qt_spectrum_metric;
extern const qt_metric qt_variance_metric;
extern const qt_metric qt_row_set_metric;  /* rows of numbers in any order */
extern const qt_metric qt_sequence_metric; /* a sequence of tensors, pooled */

/* Whether both hold numbers, in the same shape. */
bool qt_is_comparable(const qt_tensor *expected, const qt_tensor *actual);
/* A copy in the arena. */
float *qt_floats_of(qt_arena *arena, const qt_tensor *tensor);
/* The `layout.channels` numbers of one of its outer x inner rows. */
void qt_load_channels(const qt_tensor *tensor, qt_channel_layout layout, int64_t row,
                      float *values);

/* The place of the first of the largest. */
int64_t qt_top_of(const float *values, int64_t count);

/* An output's real positions in both models. */
typedef struct {
    const qt_tensor *expected;
    const qt_tensor *actual;
} qt_tensor_pair;
/* False if they are not comparable. */
bool qt_pair_of(qt_arena *arena, const qt_output_spec *output, const qt_results *results,
                qt_tensor_pair *pair);

/* For an output of which nothing survives. */
qt_score qt_lost_score(double weight);

#endif
