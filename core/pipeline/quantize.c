/* The three stages as jobs of their own, and as one that saves nothing in between. */
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/calib/stats/hold_out.h"
#include "core/lower/io.h"
#include "core/pipeline/convert.h"
#include "core/pipeline/load.h"
#include "core/pipeline/metadata.h"
#include "core/pipeline/parts/generating.h"
#include "core/pipeline/paths.h"
#include "core/pipeline/pipeline.h"
#include "core/pipeline/reporting.h"
#include "core/pipeline/runnable.h"
#include "core/tune/choose_modes.h"
#include "onnx/onnx.h"
#include <math.h>

enum {
    GUESSED_BATCHES = 64, /* in a lone file */
    MEASURING_PASSES = 2,
    LAYER_BATCHES = 8,
};

static qt_status prepare(qt_parts *parts, qt_part *part, qt_error *error) {
    QT_TRY(qt_load_and_prepare(parts->arena, &part->options.input, &part->model, &part->plan,
                               &part->changes, error));
    part->qconfig = part->plan->qconfig;
    return QT_OK;
}

qt_status qt_prepare_job(qt_arena *arena, const qt_job_options *options, qt_parts *parts,
                         qt_error *error) {
    QT_TRY(qt_parts_open(arena, options, true, parts, error));
    QT_TRY(qt_each_part(parts, 1, prepare, error));
    QT_TRY(qt_parts_link(parts, error));
    for (qt_part *part = parts->list.items; part < parts->list.items + parts->list.count; part++) {
        qt_embed_metadata(part->model, part->qconfig);
        part->file = (qt_model_file){part->options.output, part->model};
    }
    qt_output_set outputs = {.arena = arena};
    QT_TRY(qt_parts_stage(parts, &outputs, error));
    return qt_output_commit_set(&outputs, error);
}

static qt_status reopen(qt_parts *parts, qt_part *part, qt_error *error) {
    return qt_load_prepared(parts->arena, &part->options.input, &part->model, &part->qconfig,
                            error);
}

/* A statistics file is of one model. The decoders that it feeds are calibrated by convert. */
static qt_status find_calibrated(const qt_parts *parts, qt_part **found, qt_error *error) {
    *found = NULL;
    for (qt_part *part = parts->list.items; part < parts->list.items + parts->list.count; part++) {
        if (part->reads_data && *found) {
            return QT_FAIL(error, QT_BAD_USAGE,
                           "%s: both %s and %s read data, and statistics are of one model; use "
                           "'qtool quantize', or name each file",
                           parts->folder.path, (*found)->name, part->name);
        }
        *found = part->reads_data ? part : *found;
    }
    return QT_OK;
}

qt_status qt_calibrate_job(qt_arena *arena, const qt_job_options *options,
                           const atomic_int *(*watch_interruption)(void),
                           qt_calibration_summary *summary, qt_error *error) {
    qt_parts parts;
    qt_part *part = NULL;
    QT_TRY(qt_claim_output(options, options->output, NULL, error));
    QT_TRY(qt_parts_open(arena, options, false, &parts, error));
    QT_TRY(qt_each_part(&parts, 0, reopen, error));
    QT_TRY(qt_parts_link(&parts, error));
    QT_TRY(find_calibrated(&parts, &part, error));
    if (part->model->interface) {
        QT_TRY(qt_plan_create(arena, part->model, part->qconfig, &part->plan, error));
        QT_TRY(qt_require_runnable(part->plan, error));
    }
    qt_calibration_job job = {.model = part->model,
                              .options = part->qconfig->calibration,
                              .data = qt_request_data(&part->options.input, part->qconfig),
                              .path = options->output,
                              .resume = options->resume,
                              .interruption = watch_interruption()};
    return qt_calibrate_to_file(arena, &job, summary, error);
}

static qt_status prepare_in_memory(qt_parts *parts, qt_part *part, qt_error *error) {
    QT_TRY(prepare(parts, part, error));
    for (size_t index = 0; index < part->changes.count; index++) {
        qt_log_detail("%s", part->changes.items[index]);
    }
    return QT_OK;
}

static qt_status reopen_and_plan(qt_parts *parts, qt_part *part, qt_error *error) {
    QT_TRY(reopen(parts, part, error));
    return qt_plan_checked(parts->arena, part->model, part->qconfig, &part->plan, error);
}

static qt_status read_only(void *context, const qt_batch *batch, qt_tensor *outputs, int worker,
                           qt_error *error) {
    (void)context, (void)batch, (void)outputs, (void)worker, (void)error;
    return QT_OK;
}

/* Reads all of it ahead of the long work, which a bad sample would throw away. */
static qt_status open_evaluation(qt_parts *parts, qt_part *part, qt_error *error) {
    const qt_input_options *input = &part->options.input;
    if (!input->eval.count || !part->reads_data) {
        return QT_OK;
    }
    QT_STAGE("checking the evaluation data", 1);
    qt_input_options eval = {
        .models = input->models, .data = input->eval, .skip_bad = input->skip_bad};
    QT_TRY(qt_open_data(parts->arena, &eval, part->model, part->qconfig, &part->evaluation, error));
    return qt_dataset_visit(part->evaluation, &(qt_visitor){.visit = read_only}, error);
}

/* Only reading a file tells how many batches it holds. */
static double guess_batches(const qt_dataset *dataset) {
    size_t files = dataset ? qt_dataset_file_count(dataset) : 0;
    return files > 1 ? (double)files : GUESSED_BATCHES;
}

/* Of the work from calibrating on, the share of that; then of the rest, that of converting. */
static void guess_shares(const qt_part *part, double *calibrating, double *converting) {
    double runs = part->options.input.stats.count ? 0 : guess_batches(part->data);
    double retained =
        fmin(guess_batches(part->data), (double)part->qconfig->calibration.keep_batches);
    double conversion = 1 + retained * qt_conversion_passes(part->qconfig);
    double measuring =
        MEASURING_PASSES * (part->evaluation ? guess_batches(part->evaluation) : retained);
    *calibrating = runs / (runs + conversion + measuring);
    *converting = conversion / (conversion + measuring);
}

static qt_status hold_out(qt_parts *parts, qt_part *part, qt_error *error) {
    QT_TRY(qt_stats_hold_out(parts->arena, part->plan, part->stats, &part->stats, error));
    part->prompt_stats = part->stats;
    return QT_OK;
}

/* For a part that has no statistics and will get none. */
static qt_status do_without_data(qt_part *part, bool is_converting, qt_error *error) {
    QT_TRY(qt_choose_modes(&part->plan, false, NULL, error));
    if (!qt_plan_needs_data(part->plan)) {
        return QT_OK;
    }
    if (is_converting) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "the qconfig %s is static and needs statistics; run 'qtool calibrate' and "
                       "pass its output with -s",
                       part->qconfig->name);
    }
    const char *presets = qt_presets_without_data(part->plan);
    return QT_FAIL(error, QT_BAD_USAGE,
                   "the qconfig %s is static and needs samples; pass them with -d%s%s",
                   part->qconfig->name, presets ? ", or use a preset that needs none: " : "",
                   presets ? presets : "");
}

static qt_status load_stats(qt_parts *parts, qt_part *part, qt_error *error) {
    const qt_strings *paths = &part->options.input.stats;
    if (!paths->count) {
        return do_without_data(part, true, error);
    }
    if (!part->reads_data) {
        return QT_OK;
    }
    QT_TRY(find_calibrated(parts, &(qt_part *){0}, error));
    QT_TRY(qt_stats_load(parts->arena, part->model, paths, &part->stats, error));
    return hold_out(parts, part, error);
}

static qt_status open_data(qt_parts *parts, qt_part *part, qt_error *error) {
    const qt_input_options *input = &part->options.input;
    return input->data.count && part->reads_data
               ? qt_open_data(parts->arena, input, part->model, part->qconfig, &part->data, error)
               : QT_OK;
}

/* A model that cannot generate, as for want of an input, is one without data. */
static qt_status calibrate_on_own_text(qt_parts *parts, qt_part *part, qt_error *error) {
    qt_status status = qt_calibrate_on_own_text(parts, part, error);
    if (status != QT_BAD_INPUT && status != QT_UNSUPPORTED) {
        return status == QT_OK ? hold_out(parts, part, error) : status;
    }
    qt_warn("the model cannot write its own text: %s", error->message);
    part->stats = NULL;
    return do_without_data(part, false, error);
}

static qt_status calibrate(qt_parts *parts, qt_part *part, qt_error *error) {
    if (!part->options.input.data.count && !qt_writes_own_text(parts, part)) {
        return do_without_data(part, false, error);
    }
    if (!part->reads_data) {
        return QT_OK;
    }
    if (!part->data) {
        return calibrate_on_own_text(parts, part, error);
    }
    if (qt_check_runnable(part->plan, error) != QT_OK) {
        QT_TRY(qt_choose_modes(&part->plan, false, NULL, error));
    }
    if (qt_check_runnable(part->plan, error) != QT_OK) {
        QT_TRY(qt_plan_needs_data(part->plan) ? qt_require_runnable(part->plan, error) : QT_OK);
        qt_note("the samples are not used: qtool %s", error->message);
        return QT_OK;
    }
    QT_TRY(qt_calibrate_for_plan(parts->arena, part->plan, part->data, &part->stats, error));
    return hold_out(parts, part, error);
}

static qt_status convert(qt_parts *parts, qt_part *part, qt_error *error) {
    QT_STAGE("quantizing", 1);
    if (part->stats) {
        QT_TRY(qt_choose_modes(&part->plan, true, part->stats, error));
    } else if (!part->reads_data && !part->plan->qconfig->choices.count) {
        QT_TRY(do_without_data(part, false, error));
    }
    part->converted = (qt_sim_state){part->plan, part->stats};
    QT_TRY(qt_convert(&part->converted, &part->options, &part->quantized, error));
    part->file = (qt_model_file){
        part->options.output, qt_expose_codes(parts->arena, part->converted.plan, part->quantized)};
    return QT_OK;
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
static qt_status measure(qt_parts *parts, qt_part *part, qt_error *error) {
    QT_STAGE("measuring", 1);
    qt_arena *arena = parts->arena;
    const qt_plan *plan = part->converted.plan;
    qt_report_subject subject = {
        .reference = plan->model,
        .original = plan->model == part->plan->model ? NULL : part->plan->model,
        .quantized = part->quantized,
        .plan = plan,
        .qconfig = plan->qconfig,
        .batches = part->evaluation,
        .calibration_batches = part->stats ? qt_stats_batch_count(part->stats) : 0,
    };
    qt_split split = part->stats ? qt_split_create(arena, part->stats) : (qt_split){0};
    size_t count = split.count;
    const qt_batch *retained = split.batches;
    subject.speed = qt_estimate_speed(arena, plan, split.batches, split.count);
    if (!subject.batches && count) {
        subject.evaluation =
            part->converted.evaluator && !part->options.debug ? &part->converted.evaluation : NULL;
        subject.is_fitted_data = (qt_plan_needs_data(plan) || part->converted.evaluator) &&
                                 !(subject.evaluation && split.is_held_out);
        if (subject.evaluation && part->options.runtime) { /* whose results take its place */
            size_t first = split.is_held_out ? split.train_count : 0;
            subject.evaluation = NULL;
            retained += first;
            count -= first;
        } else if (subject.evaluation && count > (size_t)2 * LAYER_BATCHES &&
                   !has_layers_in_subgraphs(plan)) {
            count = LAYER_BATCHES;
            retained = qt_noisiest_batches(arena, subject.evaluation, count);
        }
        subject.batches = qt_dataset_of(arena, subject.reference->graph, retained, count);
        subject.batches_are_retained = true;
    }
    return qt_reporting_measure(parts->reporting, part, &subject, error);
}

/* Bad data should leave no output, so measuring comes first unless a runtime needs the files. */
static qt_status measure_and_save(qt_parts *parts, const qt_report **report, qt_error *error) {
    qt_output_set outputs = {.arena = parts->arena};
    qt_generations generations = {0};
    if (parts->options->runtime) {
        QT_TRY(qt_parts_stage(parts, &outputs, error));
        QT_TRY(qt_output_commit_set(&outputs, error));
        outputs = (qt_output_set){parts->arena, .makes_folders = outputs.makes_folders};
    }
    QT_TRY(qt_each_part(parts, parts->chains.count ? 0.6 : 0.95, measure, error));
    QT_TRY(qt_judge_chains(parts, &generations, error));
    QT_STAGE("saving", 1);
    if (!parts->options->runtime) {
        QT_TRY(qt_parts_stage(parts, &outputs, error));
    }
    return qt_reporting_finish(parts->reporting, parts, generations, &outputs, report, error);
}

static qt_status convert_all(qt_arena *arena, const qt_job_options *options, qt_part_stage *load,
                             qt_part_stage *get_stats, const qt_report **report, qt_error *error) {
    QT_STAGE("preparing", 1);
    qt_parts parts;
    QT_TRY(qt_parts_open(arena, options, true, &parts, error));
    QT_TRY(qt_reporting_begin(arena, options, &parts.reporting, error));
    QT_TRY(qt_each_part(&parts, 0, load, error));
    QT_TRY(qt_parts_link(&parts, error));
    QT_TRY(qt_each_part(&parts, 0.01, open_evaluation, error));
    QT_TRY(qt_each_part(&parts, 0, open_data, error));
    double calibrating = 0;
    double converting = 0;
    guess_shares(parts.list.items, &calibrating, &converting);
    QT_TRY(qt_each_part(&parts, calibrating, get_stats, error));
    QT_TRY(qt_calibrate_on_answers(&parts, error));
    QT_TRY(qt_each_part(&parts, converting, convert, error));
    return measure_and_save(&parts, report, error);
}

qt_status qt_convert_job(qt_arena *arena, const qt_job_options *options, const qt_report **report,
                         qt_error *error) {
    return convert_all(arena, options, reopen_and_plan, load_stats, report, error);
}

qt_status qt_quantize_job(qt_arena *arena, const qt_job_options *options, const qt_report **report,
                          qt_error *error) {
    return convert_all(arena, options, prepare_in_memory, calibrate, report, error);
}
