/* Scoring one batch's outputs against the float model's, and fidelity from the sum of scores. */
#ifndef QT_FIDELITY_SCORE_H
#define QT_FIDELITY_SCORE_H

#include "core/fidelity/task.h"

/* The noise of an output that is at its default bound, whatever its kind: that of 20 dB. */
#define QT_NOISE_AT_BOUND 0.01

/* Sums, so `{0}` is empty. Fidelity is 1 - loss / weight, of the worst part. */
typedef struct {
    double weight;
    double loss[QT_MAX_PARTS];
    /* noise / signal estimates the loss to the power of the metric's exponent. It takes in more of
     * the output than the loss does, so it tells small changes apart on fewer batches. */
    double signal;
    double noise;
    double items;  /* rows, positions, detections or clips */
    double agreed; /* of those: with the same class, or found again */
    double error;  /* KL divergence, the change of a found detection's score, or dB */
    double tokens; /* that have a next one */
    double reference_nll;
    double quantized_nll;
} qt_score;

/* One batch, and all outputs of both models with their padding. */
typedef struct {
    const qt_graph *graph;
    const qt_batch *batch;
    qt_batch_padding padding;
    const qt_tensor *expected;
    const qt_tensor *actual;
} qt_results;

typedef struct qt_metric {
    const char *name; /* of what the fidelity then is */
    qt_score (*score)(qt_arena *scratch, const qt_output_spec *output, const qt_results *results);
    /* 2 if the loss grows with the amplitude of errors, 1 if with their power. */
    int exponent;
    bool counts_hits; /* each item is right or wrong, with nothing between */
} qt_metric;

/* A score for each of the task's outputs. */
void qt_score_batch(const qt_task_spec *task, const qt_results *results, qt_score *scores);
void qt_score_add(qt_score *sum, const qt_score *part, double times);

/* Each is NAN if the score has nothing to go by. */
double qt_score_fidelity(const qt_score *score);
double qt_score_kl(const qt_output_spec *output, const qt_score *score);
/* In the unit of QT_NOISE_AT_BOUND. That of independent errors adds up. */
double qt_score_noise(const qt_output_spec *output, const qt_score *score);

/* How many times too much noise gives this fidelity: 1 or less where the bound holds. */
double qt_fidelity_excess(const qt_output_spec *output, double fidelity, double bound);

/* The excess past which an output is ruined: twice the error that its bound allows. */
#define QT_RUINOUS_EXCESS 4.0

typedef struct {
    qt_score sum;
    double fidelity;
    double low; /* a 90% interval for new batches like these */
    double high;
    double deviation_db; /* of the noise between batches */
    size_t batches;      /* that had something to judge */
} qt_estimate;

/* From `count` batches' scores for the output. */
qt_estimate qt_estimate_fidelity(const qt_output_spec *output, const qt_score *scores,
                                 size_t count);

#endif
