/* A model's task: what each output is for, and so how its fidelity is measured. Fidelity is the
 * share of the float model's answer that survives, from 0 to 1, and needs no labels.
 * recognize/ makes a task, score.h applies it, and its arena owns it. */
#ifndef QT_FIDELITY_TASK_H
#define QT_FIDELITY_TASK_H

#include "core/data/padding.h"
#include "core/qconfig/outputs.h"

enum {
    QT_MAX_PARTS = 8,
    QT_NO_INDEX = -1,
};

typedef enum {
    QT_LOGITS, /* log-probabilities too */
    QT_PROBABILITIES,
} qt_score_form;

typedef struct {
    qt_score_form form;
    int axis;
    float sharpness;     /* the factor on logits that gives them a typical margin */
    bool has_background; /* one class, such as CTC's blank, wins nearly everywhere */
    int64_t background;
    const char *ids; /* the input whose next token each position predicts, or NULL */
} qt_class_layout;

/* Some columns of an output that is shaped [images, rows, width], or transposed. */
typedef struct {
    size_t output;
    int64_t width;
    bool is_transposed;
    int64_t first;
    int64_t count; /* 0 if the model has no such columns */
} qt_output_columns;

typedef enum {
    QT_CORNERS,
    QT_CENTRE_AND_SIZE,
    QT_GRID_OFFSETS,   /* from a cell of YOLOX's grids, and logarithms of the size */
    QT_ANCHOR_OFFSETS, /* from anchors that only the user's code knows */
} qt_box_form;

typedef enum {
    QT_SCORES_AS_THEY_ARE,
    QT_SCORES_BY_SIGMOID,
    QT_SCORES_BY_SOFTMAX,
} qt_score_activation;

typedef struct {
    qt_box_format format;
    qt_box_form form;
    qt_score_activation activation;
    qt_output_columns boxes;
    qt_output_columns objectness;
    qt_output_columns scores; /* one for each class, or one beside `labels` */
    qt_output_columns labels;
    qt_output_columns extras; /* keypoints, or the coefficients of masks */
    int64_t background;       /* among the scores; or QT_NO_INDEX */
    bool is_list;             /* the model has already picked the best rows */
    bool keeps_order;         /* a row means the same in both models */
    double threshold;
} qt_detection_layout;

typedef struct {
    int axis; /* of the channels; QT_NO_AXIS for one */
    int64_t channels;
    uint8_t *parts; /* by channel */
    int part_count;
    double variances[QT_MAX_PARTS];     /* about each channel's mean */
    const struct qt_output_spec *where; /* or NULL */
    double above;
    bool picks_by_sample; /* picked rows lie along the second axis, not the first */
} qt_value_layout;

/* Between the two, whether the model will do depends on more than its outputs show. */
typedef struct {
    double good; /* the default bound: users of the task would accept this */
    double poor; /* below it, few would */
} qt_fidelity_bounds;

typedef struct qt_output_spec {
    const qt_value *value;
    size_t index;
    qt_output_kind kind;
    const char *reason;   /* for the kind */
    qt_output_kind guess; /* what it may really be, if the kind is unsure; else 0 */
    /* NULL if it is judged through other outputs, or not at all. */
    const struct qt_metric *metric;
    qt_fidelity_bounds bounds;
    int64_t feeds;    /* the input that it is fed back to; or QT_NO_INDEX */
    bool is_constant; /* it never varied, so it is no evidence */
    qt_class_layout classes;
    qt_detection_layout detections;
    qt_value_layout values;
    double loudest; /* of audio: the power of the loudest band */
} qt_output_spec;

typedef struct {
    const qt_graph *graph;
    qt_output_spec *outputs;
    size_t count;
    bool has_state; /* some output `feeds` an input */
    /* The model draws random numbers for a length that quantizing may change, which would give the
     * two models different draws. So both are judged with the draws at their mean. */
    bool is_noiseless;
} qt_task_spec;

/* Whether it is compared element by element, so that an SQNR means something. */
bool qt_sqnr_applies(const qt_output_spec *output);

/* Whether the output has a say in budgets and in the verdict. */
static inline bool qt_is_judged(const qt_output_spec *output) {
    return output->metric && output->kind != QT_OUTPUT_STATE;
}

#endif
