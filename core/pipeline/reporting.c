#include "core/pipeline/reporting.h"

#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/ops/registry.h"
#include "core/pipeline/paths.h"
#include "core/pipeline/runnable.h"
#include "core/report/baseline.h"
#include "core/report/findings/findings.h"
#include "core/report/folder.h"
#include "core/report/formats/formats.h"
#include "core/report/gates.h"

#include "core/base/progress.h"
#include "core/pipeline/external/user_metric.h"
#include "core/report/verdict.h"
#include <math.h>

typedef struct {
    const char *path;
    qt_report_writer *write;
} report_file;

struct qt_reporting {
    qt_arena *arena;
    const qt_job_options *options;
    QT_VEC(report_file) files;
    const qt_baseline *baseline;
    const qt_labels *labels;
    qt_user_metric metric;
    const qt_runtime *runtime; /* or NULL */
    qt_report *report;
};

static qt_status add_file(qt_reporting *reporting, const char *path, qt_error *error) {
    const qt_job_options *options = reporting->options;
    report_file file = {path};
    QT_TRY(qt_report_writer_for(path, &file.write, error));
    if (options->output && qt_path_is_same(path, options->output)) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "%s: the report would replace it; give the report another name", path);
    }
    QT_TRY(qt_claim_output(options, path, options->report.baseline, error));
    QT_PUSH(reporting->arena, reporting->files, file);
    return QT_OK;
}

/* NAME.report.json beside NAME.onnx, or one inside a folder. */
static qt_status add_default_file(qt_reporting *reporting, const char *model, qt_error *error) {
    if (qt_path_is_folder(reporting->options->input.models.items[0])) {
        return add_file(reporting, qt_path_join(reporting->arena, model, QT_FOLDER_REPORT), error);
    }
    if (qt_path_is_stream(model)) {
        return QT_OK;
    }
    size_t length = strlen(model) - (qt_has_ending(model, ".onnx") ? strlen(".onnx") : 0);
    return add_file(reporting, qt_format(reporting->arena, "%.*s.report.json", (int)length, model),
                    error);
}

static qt_status check_range(const char *option, qt_optional_number number, double lowest,
                             double highest, qt_error *error) {
    if (number.given && !(number.value >= lowest && number.value <= highest)) {
        return QT_FAIL(error, QT_BAD_USAGE, "--%s: %g is not between %g and %g", option,
                       number.value, lowest, highest);
    }
    return QT_OK;
}

static bool has_gates(const qt_job_options *options) {
    const qt_limit_options *limits = &options->limits;
    return limits->min_sqnr.given || limits->min_cosine.given || limits->min_agreement.given ||
           limits->max_size || limits->min_fidelity.given || limits->max_kl.given ||
           limits->max_drop.given || limits->is_strict || limits->min_speed_up.given ||
           options->report.baseline || options->runtime;
}

static qt_status check_gates(const qt_job_options *options, qt_error *error) {
    const char *output = options->output;
    if (output && has_gates(options) && qt_path_is_same(output, options->input.models.items[0])) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "%s: the output would replace the float model even if a gate failed; give "
                       "it another name",
                       output);
    }
    if (output && options->runtime && qt_path_is_stream(output) && !qt_path_is_folder(output)) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "--runtime loads the written model, so -o must name a file");
    }
    if (options->report.tolerance.given && !options->report.baseline) {
        return QT_FAIL(error, QT_BAD_USAGE, "--tolerance needs --baseline REPORT");
    }
    QT_TRY(check_range("min-cosine", options->limits.min_cosine, -1, 1, error));
    QT_TRY(check_range("min-fidelity", options->limits.min_fidelity, 0, 1, error));
    QT_TRY(check_range("min-speed-up", options->limits.min_speed_up, 0.01, 1000, error));
    QT_TRY(check_range("max-kl", options->limits.max_kl, 0, 100, error));
    QT_TRY(check_range("min-agreement", options->limits.min_agreement, 0, 1, error));
    return check_range("tolerance", options->report.tolerance, 0, 1000, error);
}

qt_status qt_reporting_begin(qt_arena *arena, const qt_job_options *options,
                             qt_reporting **reporting, qt_error *error) {
    qt_reporting *begun = *reporting = QT_NEW(arena, qt_reporting);
    *begun = (qt_reporting){.arena = arena, .options = options};
    QT_TRY(check_gates(options, error));
    if (options->report.metric && !qt_equal(options->report.metric, "perplexity")) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "--metric: unknown metric '%s'; the metrics are: perplexity",
                       options->report.metric);
    }
    bool names_json = false;
    for (size_t index = 0; index < options->report.files.count; index++) {
        QT_TRY(add_file(begun, options->report.files.items[index], error));
        names_json |= qt_has_ending(options->report.files.items[index], ".json");
    }
    if (!names_json && options->output) {
        QT_TRY(add_default_file(begun, options->output, error));
    }
    if (options->report.baseline) {
        QT_TRY(qt_baseline_read(arena, options->report.baseline, &begun->baseline, error));
    }
    if (options->report.labels) {
        QT_TRY(qt_labels_read(arena, options->report.labels, &begun->labels, error));
    }
    if (options->runtime) {
        QT_TRY(qt_runtime_open(arena, options->runtime, &begun->runtime, error));
    }
    return qt_user_metric_begin(arena, options, &begun->metric, error);
}

/* NULL if both models can be run on something. */
static const char *why_unmeasured(qt_arena *arena, const qt_report_subject *subject) {
    qt_error cause;
    if (subject->plan && qt_check_runnable(subject->plan, &cause) != QT_OK) {
        if (subject->batches) {
            qt_warn("the error cannot be measured: %s", cause.message);
        }
        return qt_copy_text(arena, "qtool cannot run some of the model's operators; compare its "
                                   "outputs with the float model's in your runtime");
    }
    return subject->batches ? NULL : "there is no data to run the model on; give --eval DATA";
}

/* Says what is not run and what is measured in its place, if the model has a tail. */
static void note_tail(const qt_model *model) {
    qt_error cause;
    if (model->interface && qt_check_operators(model, &cause) != QT_OK) {
        qt_note("qtool %s; that stays as it is, and the values ahead of it are measured",
                cause.message);
    }
}

qt_status qt_reporting_measure(const qt_reporting *reporting, qt_part *part,
                               const qt_report_subject *subject, qt_error *error) {
    qt_arena *arena = reporting->arena;
    qt_measurement *measurement = qt_measure_weights(
        arena, qt_model_pair_create(arena, subject->reference, subject->quantized, subject->plan));
    qt_runtime_trial *trial = reporting->runtime ? QT_NEW(arena, qt_runtime_trial) : NULL;
    const qt_runtime_session *session = NULL;
    if (trial) {
        qt_model_file reference = {part->options.input.models.items[0], subject->reference};
        QT_TRY(qt_try_in_runtime(arena, reporting->runtime, reference, part->file, subject->batches,
                                 trial, &session, error));
    }
    const char *unmeasured = why_unmeasured(arena, subject);
    if (!unmeasured) {
        note_tail(subject->reference);
        qt_measure_request request = {.batches = subject->batches,
                                      .qconfig = subject->qconfig,
                                      .labels = reporting->labels,
                                      .original = subject->original,
                                      .evaluation = subject->evaluation,
                                      .runtime = session,
                                      .is_thorough = !subject->batches_are_retained};
        for (size_t index = 0; index < reporting->files.count; index++) {
            request.wants_worst_samples |=
                reporting->files.items[index].write == qt_write_html_report;
        }
        qt_language_model language;
        if (reporting->options->report.metric && !part->is_in_chain) {
            QT_TRY(qt_find_language_model(arena, subject->reference, &language, error));
            request.language = &language;
        }
        QT_TRY(qt_measure_batches(arena, measurement, &request, error));
    }
    if (!unmeasured && !measurement->batches) {
        unmeasured = "no feeds were kept; give --eval DATA, or raise calibration.keep_feeds";
    }
    qt_report *report = part->report = qt_report_create(arena, measurement);
    report->float_bytes = subject->reference->file_bytes;
    report->speed = subject->speed;
    report->runtime = trial;
    report->unmeasured = unmeasured;
    report->source = unmeasured                      ? QT_NO_DATA
                     : subject->batches_are_retained ? QT_KEPT_BATCHES
                                                     : QT_EVAL_DATA;
    report->calibration_batches = subject->calibration_batches;
    report->is_fitted_data = subject->is_fitted_data;
    report->is_self_calibrated = part->is_self_calibrated;
    report->user_scores = (qt_user_scores){NAN, NAN, NAN};
    return QT_OK;
}

static double or_else(qt_optional_number number, double fallback) {
    return number.given ? number.value : fallback;
}

static void apply_gates(const qt_reporting *reporting) {
    const qt_limit_options *given = &reporting->options->limits;
    qt_limits limits = {.min_sqnr = or_else(given->min_sqnr, NAN),
                        .min_cosine = or_else(given->min_cosine, NAN),
                        .min_agreement = or_else(given->min_agreement, NAN),
                        .max_size = given->max_size ? (double)given->max_size : NAN,
                        .min_fidelity = or_else(given->min_fidelity, NAN),
                        .max_kl = or_else(given->max_kl, NAN),
                        .min_speed_up = or_else(given->min_speed_up, NAN),
                        .is_strict = given->is_strict};
    qt_apply_limits(reporting->report, &limits);
    if (reporting->baseline) {
        qt_apply_baseline(reporting->report, reporting->baseline,
                          or_else(reporting->options->report.tolerance, QT_DEFAULT_TOLERANCE));
    }
}

/* A run that fails must not become its own baseline, or a second try would pass. */
static void spare_baseline(qt_reporting *reporting) {
    const char *baseline = reporting->options->report.baseline;
    for (size_t index = 0; baseline && index < reporting->files.count; index++) {
        const char **path = &reporting->files.items[index].path;
        if (qt_failed_gates(reporting->report) && qt_path_is_same(*path, baseline)) {
            int stem = (int)(strrchr(*path, '.') - *path);
            *path = qt_format(reporting->arena, "%.*s.failed%s", stem, *path, *path + stem);
            qt_warn("%s stays as the baseline; this run's report is %s", baseline, *path);
        }
    }
}

static qt_status stage_file(qt_output_set *outputs, const qt_report *report,
                            const report_file *file, qt_error *error) {
    qt_output *output = NULL;
    QT_TRY(qt_output_add(outputs, file->path, &output, error));
    QT_SCRATCH(scratch);
    qt_text text = {.arena = &scratch};
    file->write(report, &text);
    qt_output_write(output, text.data, text.length);
    return QT_OK;
}

static qt_status gate_status(const qt_report *report, qt_error *error) {
    size_t failed = qt_failed_gates(report);
    if (!failed) {
        return QT_OK;
    }
    const qt_gate_result *first = report->gates.items;
    while (first->passed != 0) {
        first++;
    }
    return QT_FAIL(error, QT_GATE_FAILED, "%s%s", first->message,
                   failed > 1 ? qt_format(report->arena, " (and %zu more failed)", failed - 1)
                              : "");
}

/* With its findings. */
static qt_report *whole_report(qt_arena *arena, const qt_parts *parts, qt_generations generations) {
    qt_reports models = {0};
    for (size_t index = 0; index < parts->list.count; index++) {
        const qt_part *part = &parts->list.items[index];
        part->report->title = part->name;
        part->report->quantized_bytes = part->bytes;
        QT_PUSH(arena, models, part->report);
    }
    if (parts->folder.path) {
        return qt_join_reports(arena, models, generations);
    }
    qt_report *only = parts->list.items->report;
    only->generations = generations;
    qt_add_findings(only);
    return only;
}

qt_status qt_reporting_finish(qt_reporting *reporting, const qt_parts *parts,
                              qt_generations generations, qt_output_set *outputs,
                              const qt_report **result, qt_error *error) {
    const qt_job_options *options = reporting->options;
    const char *quantized_path = options->output ? options->output : options->input.models.items[1];
    qt_report *report = reporting->report = whole_report(reporting->arena, parts, generations);
    report->title = parts->folder.path ? quantized_path : qt_path_name(quantized_path);
    report->user_scores =
        (qt_user_scores){reporting->metric.reference, NAN, reporting->metric.max_drop};
    report->time_ran_out = qt_time_ran_out();
    qt_status scored = QT_OK;
    qt_error failure;
    if (reporting->metric.words.count) { /* the command needs the model in its place */
        QT_TRY(qt_output_commit_set(outputs, error));
        *outputs = (qt_output_set){reporting->arena, .makes_folders = outputs->makes_folders};
        scored = qt_user_metric_score(&reporting->metric, quantized_path,
                                      &report->user_scores.quantized, &failure);
    }
    qt_add_verdict(report);
    apply_gates(reporting);
    spare_baseline(reporting);
    report->warnings = *qt_log_warnings();
    report->notes = *qt_log_notes();
    qt_strings written = {0};
    for (size_t index = 0; index < reporting->files.count; index++) {
        QT_TRY(stage_file(outputs, report, &reporting->files.items[index], error));
        QT_PUSH(reporting->arena, written, reporting->files.items[index].path);
    }
    QT_TRY(qt_output_commit_set(outputs, error));
    report->files = written;
    if (scored != QT_OK) {
        return QT_FAIL(error, scored, "%s", failure.message);
    }
    *result = report;
    return gate_status(report, error);
}
