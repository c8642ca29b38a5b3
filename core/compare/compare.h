/* Float against quantized: runs both models on the same batches and says where they part.
 * The figures do not depend on the thread count, and the memory not on the number of batches. */
#ifndef QT_COMPARE_COMPARE_H
#define QT_COMPARE_COMPARE_H

#include "core/compare/input_histogram.h"
#include "core/compare/weight_error.h"
#include "core/data/dataset.h"
#include "core/metrics/labels.h"
#include "core/metrics/perplexity.h"
#include "core/runtime/runtime.h"
#include "core/sim/evaluate.h"

typedef struct {
    qt_weight_figures weight;
    qt_input_histogram input;
    qt_error_stats cumulative_error; /* at its output, with all of the model quantized */
    qt_error_stats local_error;      /* at its output, given the float model's input */
    uint64_t multiply_adds;          /* over the layers' batches, like the next two */
    uint64_t results;                /* elements of its output */
    uint64_t runs;
    /* The noise in the outputs' fidelity, added up, if this layer alone were quantized.
     * NAN if unknown. */
    double sensitivity;
    bool sensitivity_is_estimated;
} qt_layer_figures;

typedef struct {
    qt_error_stats error_stats;
    qt_agreement top1;
    qt_estimate estimate;
} qt_output_figures;

typedef struct {
    qt_batch batch;
    const qt_tensor *expected; /* all outputs, like the next */
    const qt_tensor *actual;
    const qt_output_spec *output; /* the worst of them, whose figures these are */
    double fidelity;
    double excess;
} qt_worst_sample;

/* What the outputs' fidelity rests on. */
typedef struct {
    uint64_t usable; /* distinct batches, without the next three */
    uint64_t constant;
    uint64_t not_finite;
    uint64_t outliers;
} qt_evidence;

typedef struct {
    const qt_model_pair *pair;
    const qt_task_spec *task; /* NULL until there are batches */
    qt_evidence evidence;
    qt_layer_figures *layers;   /* by match */
    qt_output_figures *outputs; /* as in the reference */
    /* Likewise, of the nodes that are no layers: all, and those that run on integers. */
    uint64_t other_multiply_adds;
    uint64_t other_integer_multiply_adds;
    uint64_t batches;
    uint64_t layer_batches;  /* those of them behind the layers' figures */
    uint64_t traced_batches; /* those of them behind `local_error` and `sensitivity` */
    bool is_from_runtime;    /* the outputs of the quantized model */
    qt_accuracy accuracy;
    qt_predictions predictions;
    QT_VEC(qt_worst_sample) worst_samples; /* if they were asked for */
} qt_measurement;

/* What needs no data: the weights. The arena owns the measurement. */
qt_measurement *qt_measure_weights(qt_arena *arena, const qt_model_pair *pair);

typedef struct {
    qt_dataset *batches;
    const qt_qconfig *qconfig; /* for what it says of outputs and state */
    const qt_labels *labels;   /* may be NULL */
    bool is_thorough;          /* spend more on tracing the error to its layers */
    bool wants_worst_samples;
    const qt_language_model *language; /* to score its predictions; may be NULL */
    /* The user's model, if the pair's reference is a rescaled copy. Outputs are compared with its.
     */
    const qt_model *original;
    /* Or NULL. It gives the outputs' figures, and the batches are some of its own. */
    const qt_evaluation *evaluation;
    /* Or NULL. The quantized model's outputs come from it, if they can be compared at all. */
    const qt_runtime_session *runtime;
} qt_measure_request;

/* The rest. Both models can be run, but for their tails. */
qt_status qt_measure_batches(qt_arena *arena, qt_measurement *measurement,
                             const qt_measure_request *request, qt_error *error);

#endif
