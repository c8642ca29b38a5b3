/* The three stages as jobs of their own, and as one that saves nothing in between. */
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/calib/stats/hold_out.h"
#include "core/lower/io.h"
#include "core/pipeline/convert.h"
#include "core/pipeline/load.h"
#include "core/pipeline/metadata.h"
#include "core/pipeline/paths.h"
#include "core/pipeline/pipeline.h"
#include "core/pipeline/reporting.h"
#include "core/pipeline/runnable.h"
#include "core/tune/choose_modes.h"
#include "onnx/onnx.h"
#include <math.h>

qt_status qt_prepare_job(qt_arena *arena, const qt_job_options *options, qt_plan **plan,
                         qt_changes *changes, qt_error *error) {
    qt_model *model = NULL;
    QT_TRY(qt_claim_output(options, options->output, options->input.models.items[0], error));
    QT_TRY(qt_load_and_prepare(arena, &options->input, &model, plan, changes, error));
    qt_embed_metadata(model, (*plan)->qconfig);
    return qt_onnx_save(model, options->output, error);
}

qt_status qt_calibrate_job(qt_arena *arena, const qt_job_options *options,
                           const atomic_int *(*watch_interruption)(void),
                           qt_calibration_summary *summary, qt_error *error) {
    qt_model *model = NULL;
    const qt_qconfig *qconfig = NULL;
    QT_TRY(qt_claim_output(options, options->output, NULL, error));
    QT_TRY(qt_load_prepared(arena, &options->input, &model, &qconfig, error));
    if (model->interface) {
        qt_plan *plan = NULL;
        QT_TRY(qt_plan_create(arena, model, qconfig, &plan, error));
        QT_TRY(qt_require_runnable(plan, error));
    }
    qt_calibration_job job = {.model = model,
                              .options = qconfig->calibration,
                              .data = qt_request_data(&options->input, qconfig),
                              .path = options->output,
                              .resume = options->resume,
                              .interruption = watch_interruption()};
    return qt_calibrate_to_file(arena, &job, summary, error);
}

enum {
    GUESSED_BATCHES = 64, /* in a lone file */
    MEASURING_PASSES = 2,
    LAYER_BATCHES = 8,
};

/* What convert and quantize build up, stage by stage. */
typedef struct {
    qt_arena *arena;
    const qt_job_options *options;
    qt_reporting *reporting;
    qt_plan *plan;
    qt_dataset *evaluation; /* or NULL */
    const qt_stats *stats;  /* or NULL */
    qt_sim_state converted;
    qt_model *quantized;
    qt_output_set outputs;
    qt_model_file file;
    uint64_t bytes;
} conversion_job;

static qt_status check_outputs(conversion_job *job, qt_error *error) {
    const qt_job_options *options = job->options;
    QT_TRY(qt_claim_output(options, options->output, options->input.models.items[0], error));
    return qt_reporting_begin(job->arena, options, &job->reporting, error);
}

static qt_status read_only(void *context, const qt_batch *batch, qt_tensor *outputs, int worker,
                           qt_error *error) {
    (void)context, (void)batch, (void)outputs, (void)worker, (void)error;
    return QT_OK;
}

/* Reads all of it ahead of the long work, which a bad sample would throw away. */
static qt_status open_evaluation(conversion_job *job, qt_error *error) {
    const qt_input_options *input = &job->options->input;
    if (!input->eval.count) {
        return QT_OK;
    }
    QT_STAGE("checking the evaluation data", 0.01);
    qt_input_options eval = {
        .models = input->models, .data = input->eval, .skip_bad = input->skip_bad};
    QT_TRY(qt_open_data(job->arena, &eval, job->plan->model, job->plan->qconfig, &job->evaluation,
                        error));
    return qt_dataset_visit(job->evaluation, &(qt_visitor){.visit = read_only}, error);
}

/* Only reading a file tells how many batches it holds. */
static double guess_batches(const qt_dataset *dataset) {
    size_t files = qt_dataset_file_count(dataset);
    return files > 1 ? (double)files : GUESSED_BATCHES;
}

static double runs_to_measure(const conversion_job *job, double retained) {
    return MEASURING_PASSES * (job->evaluation ? guess_batches(job->evaluation) : retained);
}

static qt_status load_stats(conversion_job *job, qt_error *error) {
    const qt_strings *paths = &job->options->input.stats;
    if (paths->count) {
        return qt_stats_load(job->arena, job->plan->model, paths, &job->stats, error);
    }
    QT_TRY(qt_choose_modes(&job->plan, false, NULL, error));
    if (qt_plan_needs_data(job->plan)) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "the qconfig %s is static and needs statistics; run 'qtool calibrate' and "
                       "pass its output with -s",
                       job->plan->qconfig->name);
    }
    return QT_OK;
}

static qt_status calibrate(conversion_job *job, qt_error *error) {
    const qt_input_options *input = &job->options->input;
    if (!input->data.count || qt_check_runnable(job->plan, error) != QT_OK) {
        QT_TRY(qt_choose_modes(&job->plan, false, NULL, error));
    }
    const qt_plan *plan = job->plan;
    if (!input->data.count && qt_plan_needs_data(plan)) {
        const char *presets = qt_presets_without_data(plan);
        return QT_FAIL(error, QT_BAD_USAGE,
                       "the qconfig %s is static and needs samples; pass them with -d%s%s",
                       plan->qconfig->name, presets ? ", or use a preset that needs none: " : "",
                       presets ? presets : "");
    }
    if (!input->data.count) {
        return QT_OK;
    }
    qt_dataset *dataset = NULL;
    QT_TRY(qt_open_data(job->arena, input, plan->model, plan->qconfig, &dataset, error));
    if (qt_check_runnable(plan, error) != QT_OK) {
        QT_TRY(qt_plan_needs_data(plan) ? qt_require_runnable(plan, error) : QT_OK);
        qt_note("the samples are not used: qtool %s", error->message);
        return QT_OK;
    }
    double runs = guess_batches(dataset);
    double retained = fmin(runs, (double)plan->qconfig->calibration.keep_batches);
    double later = retained * qt_conversion_passes(plan->qconfig) + runs_to_measure(job, retained);
    QT_STAGE(NULL, runs / (runs + later));
    return qt_calibrate_for_plan(job->arena, plan, dataset, &job->stats, error);
}

static qt_status convert(conversion_job *job, qt_error *error) {
    if (job->stats) {
        QT_TRY(qt_stats_hold_out(job->arena, job->plan, job->stats, &job->stats, error));
        QT_TRY(qt_choose_modes(&job->plan, true, job->stats, error));
    }
    size_t retained = 0;
    qt_stats_retained(job->stats, &retained);
    double runs = 1 + (double)retained * qt_conversion_passes(job->plan->qconfig);
    QT_STAGE("quantizing", runs / (runs + runs_to_measure(job, (double)retained)));
    job->converted = (qt_sim_state){job->plan, job->stats};
    return qt_convert(&job->converted, job->options, &job->quantized, error);
}

static bool has_layers_in_subgraphs(const qt_plan *plan) {
    bool has_any = false;
    for (size_t index = 0; index < plan->layers.count; index++) {
        has_any |= plan->layers.items[index].node->graph->owner != NULL;
    }
    return has_any;
}

/* On the evaluation data, or else on the samples that calibration retained. The last evaluation has
 * run all of those, so the worst few will do for the layers, unless they might miss a branch. */
static qt_status measure(const conversion_job *job, qt_error *error) {
    QT_STAGE("measuring", 0.95);
    const qt_plan *plan = job->converted.plan;
    qt_report_subject subject = {
        .reference = plan->model,
        .original = plan->model == job->plan->model ? NULL : job->plan->model,
        .quantized = job->quantized,
        .plan = plan,
        .qconfig = plan->qconfig,
        .batches = job->evaluation,
        .file = job->file,
        .calibration_batches = job->stats ? qt_stats_batch_count(job->stats) : 0,
    };
    qt_split split = job->stats ? qt_split_create(job->arena, job->stats) : (qt_split){0};
    size_t count = split.count;
    const qt_batch *retained = split.batches;
    subject.speed = qt_estimate_speed(job->arena, plan, split.batches, split.count);
    if (!subject.batches && count) {
        subject.evaluation =
            job->converted.evaluator && !job->options->debug ? &job->converted.evaluation : NULL;
        subject.is_fitted_data = (qt_plan_needs_data(plan) || job->converted.evaluator) &&
                                 !(subject.evaluation && split.is_held_out);
        if (subject.evaluation && job->options->runtime) { /* whose results take its place */
            size_t first = split.is_held_out ? split.train_count : 0;
            subject.evaluation = NULL;
            retained += first;
            count -= first;
        } else if (subject.evaluation && count > (size_t)2 * LAYER_BATCHES &&
                   !has_layers_in_subgraphs(plan)) {
            count = LAYER_BATCHES;
            retained = qt_noisiest_batches(job->arena, subject.evaluation, count);
        }
        subject.batches = qt_dataset_of(job->arena, subject.reference->graph, retained, count);
        subject.batches_are_retained = true;
    }
    return qt_reporting_measure(job->reporting, &subject, error);
}

static qt_status stage_model(conversion_job *job, qt_error *error) {
    job->file = (qt_model_file){job->options->output,
                                qt_expose_codes(job->arena, job->converted.plan, job->quantized)};
    return qt_onnx_stage(&job->outputs, job->file.model, job->file.path, &job->bytes, error);
}

/* Bad data should leave no output, so measuring comes first unless a runtime needs the file. */
static qt_status measure_and_save(conversion_job *job, const qt_report **report, qt_error *error) {
    job->outputs = (qt_output_set){.arena = job->arena};
    if (job->options->runtime) {
        QT_TRY(stage_model(job, error));
        QT_TRY(qt_output_commit_set(&job->outputs, error));
        job->outputs = (qt_output_set){.arena = job->arena};
    }
    QT_TRY(measure(job, error));
    QT_STAGE("saving", 1);
    if (!job->options->runtime) {
        QT_TRY(stage_model(job, error));
    }
    return qt_reporting_finish(job->reporting, &job->outputs, job->file.path, job->bytes, report,
                               error);
}

qt_status qt_convert_job(qt_arena *arena, const qt_job_options *options, const qt_report **report,
                         qt_error *error) {
    QT_STAGE("preparing", 1);
    conversion_job job = {.arena = arena, .options = options};
    qt_model *model = NULL;
    const qt_qconfig *qconfig = NULL;
    QT_TRY(check_outputs(&job, error));
    QT_TRY(qt_load_prepared(arena, &options->input, &model, &qconfig, error));
    QT_TRY(qt_plan_checked(arena, model, qconfig, &job.plan, error));
    QT_TRY(open_evaluation(&job, error));
    QT_TRY(load_stats(&job, error));
    QT_TRY(convert(&job, error));
    return measure_and_save(&job, report, error);
}

qt_status qt_quantize_job(qt_arena *arena, const qt_job_options *options, const qt_report **report,
                          qt_error *error) {
    QT_STAGE("preparing", 1);
    conversion_job job = {.arena = arena, .options = options};
    qt_model *model = NULL;
    qt_changes changes = {0};
    QT_TRY(check_outputs(&job, error));
    QT_TRY(qt_load_and_prepare(arena, &options->input, &model, &job.plan, &changes, error));
    for (size_t index = 0; index < changes.count; index++) {
        qt_log_detail("%s", changes.items[index]);
    }
    QT_TRY(open_evaluation(&job, error));
    QT_TRY(calibrate(&job, error));
    QT_TRY(convert(&job, error));
    return measure_and_save(&job, report, error);
}
