/* The report: one model of what quantizing did, which every format is written from.
 * The arena that it was made in owns it. A number that was not measured is NAN, and such a text is
 * NULL. Texts hold users' names as they are, so each writer makes them safe in its own way. */
#ifndef QT_REPORT_REPORT_H
#define QT_REPORT_REPORT_H

#include "core/compare/generation.h"
#include "core/report/speed.h"

enum {
    QT_REPORT_FORMAT = 1,
    QT_POOR_DB = 20, /* the noise in the fidelity of an output at its bound */
    QT_GOOD_DB = 30,
};

typedef struct {
    const char *dtype;
    const char *observer;
    const char *granularity;
    double sqnr_db;
} qt_weight_row;

typedef struct {
    const char *dtype;
    const char *observer;
    double min;
    double max;
    double scale;
    double zero_point;
    double seen_min;
    double seen_max;
    double clipped_share;
    double channel_imbalance;
} qt_activation_row;

typedef struct {
    const char *name;
    const char *module;
    const char *op_type;
    const char *rule;
    const char *status;
    const char *reason;
    qt_weight_row weight;
    qt_activation_row activation;
    double sqnr_db;
    double own_sqnr_db; /* of its local error, where `sqnr_db` is of the cumulative one */
    double error_share;
    double error_share_is_estimated; /* flags are 0, 1 or NAN */
    double error_rank;
    double parameters;
    double float_bytes;
    double bytes;
    double bytes_share;
    double multiply_adds;
    double multiply_adds_share;
    double has_integer_kernel;
    const char *kernel_reason;
    const qt_layer_match *match;
    const qt_layer_figures *figures;
} qt_layer_row;

typedef struct {
    const char *name;
    double sqnr_db;
    double cosine;
    double max_error;
    double top1_agreement;
    double equal_share;  /* of an output that is not of floats */
    const char *problem; /* why the figures above cannot be trusted; "" if they can */
    const char *kind;
    const char *kind_reason;
    const char *kind_qconfig; /* the line that settles an unsure kind; "" if it is sure */
    const char *measure;
    double fidelity;
    double fidelity_low;
    double fidelity_high;
    double min_fidelity; /* NAN if it is not judged by itself */
    double agreement;
    double kl_divergence;
    double perplexity;
    double float_perplexity;
    double detections;
    double recall;
    double score_error;
    double log_mel_db;
    const qt_output_spec *spec; /* NULL if nothing was run */
    const qt_output_figures *figures;
} qt_output_row;

typedef struct {
    const char *name;
    double bytes;
    const char *reason;
    bool is_of_layer; /* and counted in that layer's bytes */
} qt_constant_row;

typedef struct {
    const char *kind;
    const char *message;
    qt_strings layers;
    const char *qconfig; /* lines that act on it; "" if there are none */
} qt_finding;

typedef struct {
    const char *gate;    /* the option, without its dashes */
    const char *subject; /* what it was applied to */
    double limit;
    double value;
    double passed;
    const char *message;
} qt_gate_result;

typedef struct {
    const char *layer;
    const char *message;
} qt_change;

typedef enum {
    QT_NO_DATA,
    QT_KEPT_BATCHES,
    QT_EVAL_DATA,
} qt_data_source;

/* From the best to the worst. */
typedef enum {
    QT_GOOD,
    QT_UNSURE,
    QT_POOR,
} qt_verdict;

/* By --metric-command. */
typedef struct {
    double reference;
    double quantized;
    double max_drop;
} qt_user_scores;

typedef QT_VEC(struct qt_report *) qt_reports;

typedef struct qt_report {
    qt_arena *arena;
    const qt_measurement *measurement;
    const qt_qconfig *qconfig; /* NULL for a model that was quantized elsewhere */
    const char *title;         /* the quantized file's name */
    uint64_t float_bytes;
    uint64_t quantized_bytes;
    const qt_speed *speed;           /* NULL without a plan, or without costs */
    const qt_runtime_trial *runtime; /* NULL without --runtime */
    qt_data_source source;
    const char *unmeasured; /* why nothing was run, and what to do; NULL if something was */
    uint64_t calibration_batches;
    bool is_fitted_data;     /* the batches that were measured also set ranges or weights */
    bool is_self_calibrated; /* on text that the model wrote */
    bool is_in_chain;        /* so what the chain generates is its verdict */
    qt_generations generations;
    qt_reports models; /* of a folder */
    qt_user_scores user_scores;
    bool time_ran_out;
    qt_verdict verdict;
    const char *verdict_reason;
    double float_accuracy;
    double quantized_accuracy;
    QT_VEC(qt_output_row) outputs;
    QT_VEC(qt_layer_row) layers;
    QT_VEC(const qt_layer_row *) ranking; /* the layers that cause any error, the worst first */
    QT_VEC(qt_constant_row) float_constants;
    double integer_share; /* of the whole model's multiply-adds */
    QT_VEC(qt_finding) findings;
    const char *suggested_qconfig; /* a whole file that acts on the findings; "" if there is none */
    QT_VEC(qt_gate_result) gates;
    QT_VEC(qt_change) changes; /* since the baseline */
    qt_strings warnings;
    qt_strings notes;
    qt_strings files; /* the reports that have been written */
} qt_report;

/* With its outputs, layers and ranking. The caller fills in the fields from `title` to
 * `time_ran_out`, and then adds the verdict, findings and gates. */
qt_report *qt_report_create(qt_arena *arena, const qt_measurement *measurement);
/* A step of that: fills in `float_constants`, the largest first, from the layers. */
void qt_list_float_constants(qt_report *report);

/* Another: fills in `ranking`, and the layers' ranks. */
void qt_rank_layers(qt_report *report);

/* How many times too much noise the output has for its bound; NAN if it has none. */
double qt_output_excess(const qt_output_row *row);
/* The output with the most of that; NULL if none has any. */
const qt_output_row *qt_worst_output(const qt_report *report);
size_t qt_failed_gates(const qt_report *report);
/* NULL for a model that was quantized elsewhere, and for several models. */
const qt_plan *qt_report_plan(const qt_report *report);

#endif
