/* The jobs, from files to files: each puts the stages in their order.
 *
 * A job first checks what costs nothing (paths, limits), then loads, then does the long work, and
 * writes last, so that a failure leaves no output. It prints nothing but the log: what there is to
 * show comes back in a result, which the arena owns. QT_GATE_FAILED is the one failure that comes
 * with its files and its result. */
#ifndef QT_PIPELINE_PIPELINE_H
#define QT_PIPELINE_PIPELINE_H

#include "core/calib/file/checkpoint.h"
#include "core/inspect/outline.h"
#include "core/pipeline/parts/parts.h"
#include "core/tune/tune.h"

/* Each part has its plan and changes. */
qt_status qt_prepare_job(qt_arena *arena, const qt_job_options *options, qt_parts *parts,
                         qt_error *error);

/* `watch_interruption` is called once there is work worth saving, and gives the flag of a
 * qt_calibration_job. */
qt_status qt_calibrate_job(qt_arena *arena, const qt_job_options *options,
                           const atomic_int *(*watch_interruption)(void),
                           qt_calibration_summary *summary, qt_error *error);

typedef qt_status qt_reporting_job(qt_arena *arena, const qt_job_options *options,
                                   const qt_report **report, qt_error *error);
qt_reporting_job qt_convert_job;
qt_reporting_job qt_quantize_job;
qt_reporting_job qt_compare_job;

typedef struct {
    const qt_search *search;
    const qt_tuning *tuning;
} qt_tune_result;

qt_status qt_tune_job(qt_arena *arena, const qt_job_options *options, qt_tune_result *result,
                      qt_error *error);

/* Saves the model's outputs: to one file, or to a folder with a file for each batch. */
qt_status qt_run_job(qt_arena *arena, const qt_job_options *options, qt_error *error);

qt_status qt_inspect_job(qt_arena *arena, const qt_input_options *input, qt_outline *outline,
                         qt_error *error);

#endif
