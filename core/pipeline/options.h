/* What a job is asked to do. Each reads the options that apply to it; what is not given is NULL,
 * empty, zero or false. */
#ifndef QT_PIPELINE_OPTIONS_H
#define QT_PIPELINE_OPTIONS_H

#include "core/pipeline/prepare.h"

typedef struct {
    bool given;
    double value;
} qt_optional_number;

typedef struct {
    qt_strings models;   /* one; or the float and the quantized one, to compare */
    const char *qconfig; /* a file or a preset */
    qt_input_shapes shapes;
    qt_strings data;
    qt_strings eval;
    qt_strings stats;
    uint64_t shard;
    uint64_t shard_count;
    uint64_t max_batches;
    bool skip_bad;
    size_t other_models; /* in the same folder */
} qt_input_options;

/* The gates of a report, or the budget of tuning. */
typedef struct {
    qt_optional_number min_sqnr;
    qt_optional_number min_cosine;
    qt_optional_number min_agreement;
    uint64_t max_size;
    qt_optional_number min_speed_up;
    qt_optional_number min_fidelity;
    qt_optional_number max_kl;
    qt_optional_number max_drop;
    bool is_strict;
} qt_limit_options;

typedef struct {
    qt_strings files;
    const char *labels;
    const char *metric;
    const char *baseline;
    qt_optional_number tolerance;
} qt_report_options;

typedef struct {
    const char *strategy;
    uint64_t trials;
    uint64_t seed;
    const char *log;
} qt_tune_options;

typedef struct {
    qt_input_options input;
    const char *output;
    bool resume; /* calibration, from its checkpoint */
    bool debug;  /* lower to a model that keeps its float weights and exposes each layer */
    const char *metric_command;
    const char *runtime; /* a library */
    qt_limit_options limits;
    qt_report_options report;
    qt_tune_options tune;
} qt_job_options;

#endif
