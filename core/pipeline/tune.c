/* The search for a qconfig, as a job of its own. */
#include "core/algorithms/apply.h"
#include "core/base/files/file.h"
#include "core/base/files/output.h"
#include "core/base/files/watch.h"
#include "core/base/hash.h"
#include "core/base/log.h"
#include "core/calib/stats/hold_out.h"
#include "core/data/fingerprint.h"
#include "core/graph/fingerprint.h"
#include "core/pipeline/convert.h"
#include "core/pipeline/external/user_metric.h"
#include "core/pipeline/load.h"
#include "core/pipeline/paths.h"
#include "core/pipeline/pipeline.h"
#include "core/pipeline/runnable.h"
#include "core/report/formats/tuning.h"
#include "core/tune/choose_modes.h"
#include "core/tune/log/trial_log.h"
#include "core/tune/strategies.h"
#include "onnx/onnx.h"
#include <math.h>

enum {
    SENSITIVITY_PASSES = 24
};

static qt_status check_paths(const qt_job_options *options, qt_error *error) {
    if (qt_path_is_same(options->output, options->input.models.items[0]) ||
        qt_has_ending(options->output, ".onnx")) {
        return QT_FAIL(
            error, QT_BAD_USAGE,
            "%s: tune writes a qconfig, not a model; name a .yaml file, and pass that to "
            "'qtool quantize -c'",
            options->output);
    }
    if (options->tune.log && qt_path_is_same(options->tune.log, options->output)) {
        return QT_FAIL(error, QT_BAD_USAGE, "%s: is both the log and the output",
                       options->tune.log);
    }
    return qt_claim_output(options, options->output, options->input.qconfig, error);
}

/* The options replace the qconfig's budget as a whole, as a file's replaces its base's. */
static qt_status choose_budget(qt_arena *arena, const qt_limit_options *limits,
                               const qt_user_metric *metric, qt_plan *plan, qt_error *error) {
    const qt_optional_number *bounds[] = {&limits->min_sqnr, &limits->max_kl, &limits->min_cosine,
                                          &limits->min_agreement, &limits->min_fidelity};
    for (size_t index = 0; index < sizeof bounds / sizeof *bounds; index++) {
        double value = bounds[index]->value;
        if (bounds[index]->given && !(value > 0 && value <= (index > 1 ? 1 : QT_EXACT_DB))) {
            return QT_FAIL(error, QT_BAD_USAGE,
                           "a budget of %g is out of range; --min-sqnr and --max-kl take more than "
                           "0 and up to "
                           "200, --min-fidelity, --min-cosine and --min-agreement up to 1",
                           value);
        }
    }
    if (metric->words.count && isnan(metric->max_drop)) {
        return QT_FAIL(error, QT_BAD_USAGE, "--metric-command needs --max-drop X, to tune for");
    }
    qt_budget given = {.min_sqnr = limits->min_sqnr.value,
                       .min_cosine = limits->min_cosine.value,
                       .min_agreement = limits->min_agreement.value,
                       .max_size = (int64_t)limits->max_size,
                       .min_fidelity = limits->min_fidelity.value,
                       .max_kl = limits->max_kl.value,
                       .has_min_score = metric->words.count,
                       .min_score = metric->reference - metric->max_drop,
                       .max_drop = metric->max_drop};
    qt_qconfig *qconfig = qt_arena_copy(arena, plan->qconfig, 1, sizeof *qconfig);
    plan->qconfig = qconfig;
    if (qt_has_budget(&given)) {
        qconfig->tune = given;
    } else if (!qt_has_budget(&qconfig->tune)) {
        qt_note("the qconfig %s has no 'tune' budget; aiming at min_fidelity default",
                qconfig->name);
        qconfig->tune.min_fidelity = QT_DEFAULT_FIDELITY;
    }
    return QT_OK;
}

/* A qconfig is the same under another file name. */
static uint64_t hash_qconfig(qt_arena *arena, const qt_qconfig *qconfig) {
    qt_qconfig nameless = *qconfig;
    nameless.name = NULL;
    if (!qconfig->choose_modes) { /* no trial then depends on them */
        memset(nameless.target.costs, 0, sizeof nameless.target.costs);
    }
    return qt_hash_text(0, qt_qconfig_store(arena, &nameless));
}

static uint64_t hash_data(const qt_dataset *dataset, const qt_stats *stats) {
    size_t count = 0;
    const qt_batch *retained = qt_stats_retained(stats, &count);
    uint64_t hash = qt_hash_number(qt_dataset_fingerprint(dataset), qt_stats_batch_count(stats));
    for (size_t index = 0; index < count; index++) {
        hash = qt_hash_number(hash, retained[index].hash);
    }
    return hash;
}

static qt_status calibrate(qt_arena *arena, qt_dataset *dataset, qt_sim_state *sim,
                           qt_error *error) {
    QT_STAGE(NULL, 0.1);
    QT_TRY(qt_calibrate_for_plan(arena, sim->plan, dataset, &sim->stats, error));
    QT_TRY(qt_stats_hold_out(arena, sim->plan, sim->stats, &sim->stats, error));
    size_t retained = 0;
    qt_stats_retained(sim->stats, &retained);
    if (!retained) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "the qconfig %s keeps no feeds to tune on; raise calibration.keep_feeds or "
                       "keep_bytes",
                       sim->plan->qconfig->name);
    }
    return QT_OK;
}

/* Sets up the search as far as `start`, and the log if one is named. */
static qt_status set_up(const qt_job_options *options, qt_search *search, qt_trial_log **log,
                        qt_error *error) {
    qt_arena *arena = search->arena;
    qt_sim_state *start = &search->start;
    qt_model *model = NULL;
    QT_TRY(
        qt_load_and_prepare(arena, &options->input, &model, &start->plan, &(qt_changes){0}, error));
    QT_TRY(qt_check_runnable(start->plan, error));
    qt_log_subject subject = {.qconfig = hash_qconfig(arena, start->plan->qconfig)};
    qt_user_metric *metric = QT_NEW(arena, qt_user_metric);
    QT_TRY(qt_user_metric_begin(arena, options, metric, error));
    QT_TRY(choose_budget(arena, &options->limits, metric, start->plan, error));
    const qt_qconfig *qconfig = start->plan->qconfig;
    search->budget = &qconfig->tune;
    search->user_score = metric->words.count ? qt_user_metric_scorer(metric) : (qt_user_score){0};
    qt_dataset *dataset = NULL;
    QT_TRY(qt_open_data(arena, &options->input, model, qconfig, &dataset, error));
    QT_TRY(calibrate(arena, dataset, start, error));
    QT_TRY(qt_choose_modes(&start->plan, true, start->stats, error));
    if (options->tune.log) {
        subject.model = qt_model_fingerprint(model);
        subject.data = hash_data(dataset, start->stats);
        QT_TRY(qt_trial_log_open(arena, options->tune.log, subject, start->plan->layers.count, log,
                                 error));
        search->memory = qt_trial_log_memory(*log);
    }
    QT_STAGE("running the float model", 0.03);
    qt_evaluator *evaluator = NULL;
    QT_TRY(qt_evaluator_create(start->plan, start->stats, &evaluator, error));
    start->evaluator = evaluator;
    return QT_OK;
}

static qt_status fit_base(qt_search *search, qt_error *error) {
    QT_STAGE(NULL, 0.25);
    search->base = search->start;
    return qt_apply_algorithms(&search->base, error);
}

static qt_status save(const char *path, const qt_search *search, qt_tune_result *result,
                      qt_error *error) {
    const qt_tuning *tuning = qt_tuning_of(search);
    qt_text file = {.arena = search->arena};
    QT_TRY(qt_write_tuned_qconfig(search, tuning, &file, error));
    QT_TRY(qt_check_watched_files(error));
    QT_TRY(qt_write_file(path, file.data, file.length, error));
    *result = (qt_tune_result){search, tuning};
    if (*tuning->shortfall) {
        return QT_FAIL(error, QT_GATE_FAILED,
                       "the budget was not met: %s; %s holds the best that was found",
                       tuning->shortfall, path);
    }
    return QT_OK;
}

qt_status qt_tune_job(qt_arena *arena, const qt_job_options *options, qt_tune_result *result,
                      qt_error *error) {
    const qt_tune_options *tune = &options->tune;
    const qt_tuner *tuner = NULL;
    QT_TRY(qt_find_tuner(tune->strategy, &tuner, error));
    QT_TRY(check_paths(options, error));
    qt_trial_log *log = NULL;
    qt_search *search = QT_NEW(arena, qt_search);
    *search = (qt_search){.arena = arena,
                          .size_of = qt_onnx_size,
                          .max_trials = tune->trials ? tune->trials : tuner->trials,
                          .sensitivity_passes = SENSITIVITY_PASSES,
                          .refits = true};
    QT_STAGE("tuning", 1);
    QT_TRY(set_up(options, search, &log, error));
    QT_TRY(fit_base(search, error));
    QT_TRY(qt_search_begin(search, error));
    QT_TRY(tuner->run(search, tune->seed, error));
    if (log) {
        QT_TRY(qt_trial_log_replay(log, search, error));
    }
    qt_warn_if_time_ran_out();
    return save(options->output, search, result, error);
}
