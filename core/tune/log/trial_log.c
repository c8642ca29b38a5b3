/* Another version may find other layers and give other figures, and its hashes say nothing. So its
 * trials are matched to layers by name, and their figures count only if the first trial, which
 * every run measures anyway, comes out as it did then. Otherwise they are measured again. */
#include "core/tune/log/trial_log.h"

#include "core/base/log.h"
#include "core/base/version.h"

#include <math.h>

static const double SAME_DB = 0.01;
static const double SAME_SHARE = 1e-6;

struct qt_trial_log {
    qt_arena *arena;
    qt_trial_file *file;
    qt_map first_trials; /* by version */
    qt_choice *choices;  /* of the earlier trials, once the layers are known; else NULL */
};

static bool is_of_this_version(const qt_logged_trial *trial) {
    return qt_equal(trial->version, QT_VERSION);
}

/* QT_PRECISION_COUNT if there is none. */
static qt_precision precision_named(const char *name) {
    qt_precision precision = QT_PRECISION_NONE;
    while (precision < QT_PRECISION_COUNT && !qt_equal(qt_precision_name(precision), name)) {
        precision++;
    }
    return precision;
}

static qt_status check_trial(const qt_logged_trial *trial, const char *path, size_t layer_count,
                             qt_error *error) {
    for (size_t index = 0; is_of_this_version(trial) && index < trial->raises.count; index++) {
        const qt_logged_change *raise = &trial->raises.items[index];
        if (raise->index >= layer_count ||
            precision_named(raise->precision) == QT_PRECISION_COUNT) {
            return QT_FAIL(error, QT_BAD_INPUT, "%s:%zu: is not a trial; delete that line", path,
                           trial->line);
        }
    }
    return QT_OK;
}

qt_status qt_trial_log_open(qt_arena *arena, const char *path, qt_log_subject subject,
                            size_t layer_count, qt_trial_log **log, qt_error *error) {
    qt_trial_log *self = *log = QT_NEW(arena, qt_trial_log);
    self->arena = arena;
    QT_TRY(qt_trial_file_open(arena, path, subject, &self->file, error));
    size_t count = self->file->earlier.count;
    for (size_t index = 0; index < count; index++) {
        qt_logged_trial *trial = &self->file->earlier.items[index];
        QT_TRY(check_trial(trial, path, layer_count, error));
        if (!trial->raises.count && !trial->skipped) {
            qt_map_put(&self->first_trials, arena, trial->version, trial);
        }
    }
    if (count) {
        qt_note("resuming from %s, which holds %zu trial%s", path, count, count == 1 ? "" : "s");
    }
    return QT_OK;
}

/* Without precisions if the trial names a layer or a precision that there is none of. */
static qt_choice choice_of(qt_arena *arena, const qt_logged_trial *trial, const qt_layers *layers,
                           const qt_map *by_name) {
    qt_choice choice = {QT_NEW_ARRAY(arena, qt_precision, layers->count), trial->skipped};
    for (size_t index = 0; index < trial->raises.count; index++) {
        const qt_logged_change *raise = &trial->raises.items[index];
        const qt_layer *layer = is_of_this_version(trial)
                                    ? &layers->items[raise->index]
                                    : qt_map_get(by_name, qt_printable(arena, raise->layer));
        if (!layer || precision_named(raise->precision) == QT_PRECISION_COUNT) {
            return (qt_choice){0};
        }
        choice.precisions[layer - layers->items] = precision_named(raise->precision);
    }
    return choice;
}

static void find_choices(qt_trial_log *log, const qt_layers *layers) {
    qt_map by_name = {0}; /* printable, since JSON cannot hold stray bytes */
    for (size_t index = 0; index < layers->count; index++) {
        qt_layer *layer = &layers->items[index];
        qt_map_put(&by_name, log->arena, qt_printable(log->arena, layer->node->name), layer);
    }
    log->choices = QT_NEW_ARRAY(log->arena, qt_choice, log->file->earlier.count);
    for (size_t index = 0; index < log->file->earlier.count; index++) {
        log->choices[index] =
            choice_of(log->arena, &log->file->earlier.items[index], layers, &by_name);
    }
}

static bool is_near(double a, double b, double distance) {
    return fabs(a - b) <= distance || (isnan(a) && isnan(b));
}

static bool still_holds(const qt_trial_log *log, const qt_search *search,
                        const qt_logged_trial *trial) {
    if (is_of_this_version(trial) || !search->trials.count) {
        return is_of_this_version(trial);
    }
    const qt_logged_trial *then = qt_map_get(&log->first_trials, trial->version);
    const qt_figures *now = &search->trials.items[0]->figures;
    if (then && then->figures.bytes == now->bytes &&
        is_near(then->figures.sqnr_db, now->sqnr_db, SAME_DB) &&
        is_near(then->figures.agreement, now->agreement, SAME_SHARE)) {
        return true;
    }
    qt_warn("%s: the first trial gave other figures with qtool %s, so that version's trials are "
            "measured again",
            log->file->path, trial->version);
    return false;
}

/* A user's score is never logged, since the next run's command may be another. */
static bool has_what_is_bounded(const qt_budget *budget, const qt_figures *figures) {
    bool needs_fidelity = qt_budget_bounds_fidelity(budget) || !qt_budget_bounds_accuracy(budget);
    return !budget->has_min_score && !(needs_fidelity && isnan(figures->fidelity));
}

/* This version's trials come last, and are looked at first. */
static bool recall(void *context, const qt_search *search, qt_trial *trial) {
    qt_trial_log *log = context;
    if (!log->choices) {
        find_choices(log, &search->base.plan->layers);
    }
    for (size_t index = log->file->earlier.count; index-- > 0;) {
        const qt_logged_trial *earlier = &log->file->earlier.items[index];
        const qt_choice *choice = &log->choices[index];
        if (choice->precisions && qt_search_is_same(search, choice, &trial->choice) &&
            still_holds(log, search, earlier) &&
            has_what_is_bounded(search->budget, &earlier->figures)) {
            trial->figures = earlier->figures;
            trial->integer_share = earlier->integer_share;
            return true;
        }
    }
    return false;
}

static qt_status record(void *context, const qt_search *search, const qt_trial *trial,
                        qt_error *error) {
    const qt_trial_log *log = context;
    const qt_layers *layers = &search->base.plan->layers;
    QT_SCRATCH(scratch);
    qt_logged_trial logged = {trial->figures, trial->integer_share, trial->choice.skipped};
    for (size_t index = 0; index < layers->count; index++) {
        if (trial->choice.precisions[index]) {
            QT_PUSH(&scratch, logged.raises,
                    (qt_logged_change){index, layers->items[index].node->name,
                                       qt_precision_name(trial->choice.precisions[index])});
        }
    }
    return qt_trial_file_add(log->file, &logged, trial->is_met, error);
}

qt_trial_memory qt_trial_log_memory(qt_trial_log *log) {
    return (qt_trial_memory){recall, record, log};
}

static bool narrows_a_weight(const qt_logged_trial *trial) {
    bool narrows = false;
    for (size_t index = 0; index < trial->raises.count; index++) {
        qt_precision precision = precision_named(trial->raises.items[index].precision);
        narrows |= precision == QT_PRECISION_WEIGHTS_2 || precision == QT_PRECISION_WEIGHTS_4;
    }
    return narrows;
}

qt_status qt_trial_log_replay(const qt_trial_log *log, qt_search *search, qt_error *error) {
    for (size_t index = 0; index < log->file->earlier.count; index++) {
        const qt_logged_trial *trial = &log->file->earlier.items[index];
        qt_choice choice = log->choices[index];
        bool is_sensible =
            choice.precisions && qt_precision_is_sensible(search->space, choice.precisions);
        if (!is_sensible && (search->space->mixes_widths || narrows_a_weight(trial))) {
            continue; /* it was made for another kind of budget */
        }
        if (!is_sensible && is_of_this_version(trial)) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "%s:%zu: makes a change that this model cannot take; delete that line",
                           log->file->path, trial->line);
        }
        if (!is_sensible) {
            qt_warn("%s: some trials of qtool %s make changes that this model cannot take, and are "
                    "passed over",
                    log->file->path, trial->version);
            continue;
        }
        if (!qt_search_is_same(search, &choice, &search->trials.items[0]->choice)) {
            QT_TRY(qt_search_sensitivity(search, error)); /* for the costs and the reasons */
        }
        QT_TRY(qt_search_try(search, choice, &(const qt_trial *){NULL}, error));
    }
    return QT_OK;
}
