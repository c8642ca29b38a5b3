/* What the recognizers read from the graph and from the examples. Private to this folder. */
#ifndef QT_FIDELITY_RECOGNIZE_CLUES_H
#define QT_FIDELITY_RECOGNIZE_CLUES_H

#include "core/fidelity/kinds/metrics.h"
#include "core/fidelity/recognize/recognize.h"

typedef struct {
    qt_arena *arena; /* the task's */
    qt_arena *scratch;
    const qt_examples *examples;
    qt_task_spec *task;
    const qt_output_rule **rules; /* by output; never NULL */
    /* The rest are by value id. */
    bool *is_picked;             /* TopK or NMS has ordered it, after the last layer */
    const bool *follows_picking; /* the same, anywhere ahead of it */
    const bool *is_decided;      /* it comes from ArgMax or the like, after the last layer */
    const bool *may_change;      /* it is more than arithmetic on shapes and integer inputs */
} qt_recognition;

static inline const qt_tensor *qt_example_of(const qt_recognition *work, size_t batch,
                                             size_t output) {
    return &work->examples->batches[batch].outputs[output];
}
/* One with the most elements. */
const qt_tensor *qt_largest_example(const qt_recognition *work, size_t output);
/* An example as results, with no quantized side. */
qt_results qt_results_of(qt_arena *arena, const qt_recognition *work, size_t batch);

/* Evenly spaced rows along an axis, from all examples. Only finite rows are taken. */
typedef struct {
    float *values;
    int64_t count; /* 0 if the width differs between examples */
    int64_t width;
    float min;
    float max;
} qt_row_sample;
qt_row_sample qt_sample_rows(const qt_recognition *work, size_t output, int axis);
/* Also where their length varies: a shorter row is padded with its least number. */
qt_row_sample qt_sample_ragged_rows(const qt_recognition *work, size_t output, int axis);

/* The last axis of more than one element, or else the last; 0 for a scalar. */
int qt_last_axis(const qt_shape *shape);

/* The value that more than half of them have; false if there is none. */
bool qt_majority_of(const int64_t *values, int64_t count, int64_t *winner);

/* The operator that made the numbers, behind those that only move or convert them; "" if none. */
const char *qt_origin_of(const qt_value *value);
/* The same where the axes matter: the node behind those that only rename or convert; or NULL. */
const qt_node *qt_maker_of(const qt_value *value);
/* Whether the name holds one of the words, in any case. The list ends with NULL. */
bool qt_name_has(const qt_value *value, const char *const *words);
#define QT_NAME_HAS(value, ...) qt_name_has(value, (const char *const[]){__VA_ARGS__, NULL})

/* Adds to the marks, which are by value id, all that follows from the numbers of marked values. */
void qt_mark_followers(const qt_graph *graph, bool passes_layers, bool *marks);

/* Whether it is the largest few of some probabilities, as beside the labels of a TopK. */
bool qt_is_best_of_scores(const qt_value *value);
/* Whether the output swings about 0 as sound does, with each sample like the one before. */
bool qt_is_waveform(const qt_recognition *work, size_t output);

/* The recognizers, in the order in which they are asked. Each leaves alone the outputs that have a
 * kind, and those whose rule gives another. */
void qt_recognize_state(const qt_recognition *work, const qt_data_options *data);
void qt_recognize_detections(const qt_recognition *shared);
/* These say whether they took the output, and take it if at all possible where its rule says so. */
bool qt_recognize_labels(const qt_recognition *work, qt_output_spec *output);
bool qt_recognize_audio(const qt_recognition *work, qt_output_spec *output);
bool qt_recognize_classes(const qt_recognition *work, qt_output_spec *output);
bool qt_recognize_embedding(const qt_recognition *work, qt_output_spec *output);
void qt_recognize_values(const qt_recognition *work, qt_output_spec *output);

/* For the scores of the next token. */
qt_fidelity_bounds qt_generator_bounds(const qt_graph *graph);

/* Gives the output a kind, with that kind's default bound. */
void qt_give_kind(qt_output_spec *output, qt_output_kind kind, const qt_metric *metric,
                  const char *reason);

/* What in the graph speaks for an embedding; NULL if nothing does. */
const char *qt_embedding_reason(const qt_value *value);

#endif
