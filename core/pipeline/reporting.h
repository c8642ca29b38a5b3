/* Measuring, gates and report files: what convert, quantize and compare share. The three steps come
 * in this order, with the job's own work between them. */
#ifndef QT_PIPELINE_REPORTING_H
#define QT_PIPELINE_REPORTING_H

#include "core/base/files/output.h"
#include "core/pipeline/parts/parts.h"
#include "core/sim/evaluate.h"

/* Checks the report paths and reads the baseline and the labels, before any work is done. */
qt_status qt_reporting_begin(qt_arena *arena, const qt_job_options *options,
                             qt_reporting **reporting, qt_error *error);

typedef struct {
    const qt_model *reference; /* float and prepared; `file_bytes` is the user's file's size */
    const qt_model *original;  /* the user's, if the reference is a rescaled copy; or NULL */
    const qt_evaluation *evaluation; /* of the quantized model on all retained samples; or NULL */
    const qt_model *quantized;
    const qt_plan *plan;       /* NULL for a model that was quantized elsewhere */
    qt_dataset *batches;       /* NULL when there is nothing to measure on */
    bool batches_are_retained; /* they come from calibration */
    bool is_fitted_data;       /* those that are measured also set ranges or weights */
    uint64_t calibration_batches;
    const qt_qconfig *qconfig;
    const qt_speed *speed; /* or NULL */
} qt_report_subject;

/* Gives the part its report. It writes nothing, so bad data leaves no output; but --runtime needs
 * the part's file in its place by now. */
qt_status qt_reporting_measure(const qt_reporting *reporting, qt_part *part,
                               const qt_report_subject *subject, qt_error *error);

/* Applies the gates, adds the reports to `outputs` and commits them. `*result` is set once they
 * are written, whether or not a gate then fails. */
qt_status qt_reporting_finish(qt_reporting *reporting, const qt_parts *parts,
                              qt_generations generations, qt_output_set *outputs,
                              const qt_report **result, qt_error *error);

#endif
