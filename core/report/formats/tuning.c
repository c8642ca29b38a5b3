#include "core/report/formats/tuning.h"

#include "core/base/checked.h"
#include "core/qconfig/pattern.h"
#include "core/report/formats/prose.h"
#include "core/text/yaml.h"
#include "core/tune/tune.h"

#include <math.h>

const char *qt_effects_text(qt_arena *arena, const qt_effects *effects) {
    qt_strings parts = {0};
    for (size_t index = 0; index < effects->count; index++) {
        const qt_effect *effect = &effects->items[index];
        double gain = effect->after.task_db - effect->before.task_db;
        const char *result = isnan(gain) ? "kept" : qt_format(arena, "%+.1f dB", gain);
        QT_PUSH(arena, parts,
                qt_format(arena, "%s %s", effect->algorithm, effect->is_kept ? result : "undone"));
    }
    return qt_join(arena, &parts, ", ");
}

static const char *budget_text(qt_arena *arena, const qt_budget *budget) {
    const double bounds[] = {fmax(budget->min_fidelity, 0),
                             budget->max_kl,
                             budget->min_sqnr,
                             budget->min_cosine,
                             budget->min_agreement,
                             (double)budget->max_size,
                             budget->bits_per_weight};
    static const char *const names[] = {"min_fidelity",  "max_kl",   "min_sqnr",       "min_cosine",
                                        "min_agreement", "max_size", "bits_per_weight"};
    qt_strings parts = {0};
    if (budget->min_fidelity == QT_DEFAULT_FIDELITY) {
        QT_PUSH(arena, parts, "min_fidelity default");
    }
    if (budget->has_min_score) {
        QT_PUSH(arena, parts, qt_format(arena, "--max-drop %.15g", budget->max_drop));
    }
    for (size_t index = 0; index < QT_LENGTH(bounds); index++) {
        if (bounds[index]) {
            QT_PUSH(arena, parts, qt_format(arena, "%s %.15g", names[index], bounds[index]));
        }
    }
    return qt_join(arena, &parts, ", ");
}

/* The figure that the budget is about. */
static const char *level_text(qt_arena *arena, const qt_budget *budget, const qt_figures *figures) {
    return budget->min_sqnr || budget->min_cosine || isnan(figures->fidelity)
               ? qt_decibel_text(arena, figures->sqnr_db)
               : qt_format(arena, "fidelity %s", qt_fidelity_text(arena, figures->fidelity));
}

const char *qt_tuning_text(qt_arena *arena, const qt_tuning *tuning) {
    const char *outcome = *tuning->shortfall
                              ? qt_format(arena, "NOT MET: %s", tuning->shortfall)
                              : qt_format(arena, "%s met", budget_text(arena, &tuning->budget));
    if (!tuning->raises.count) {
        return qt_format(arena, "%s; no layer %s", outcome, qt_tuning_verb(tuning));
    }
    const qt_precision_change *first = tuning->raises.items;
    const char *raised = tuning->raises.count == 1
                             ? qt_format(arena, "'%s' to %s", first->layer, first->description)
                             : qt_counted(arena, tuning->raises.count, "layer");
    return qt_format(arena, "%s; %s %s took %s to %s", outcome,
                     qt_budget_bounds_accuracy(&tuning->budget) ? "raising" : "changing", raised,
                     level_text(arena, &tuning->budget, &tuning->before),
                     level_text(arena, &tuning->budget, &tuning->after));
}

const char *qt_raise_text(qt_arena *arena, const qt_precision_change *raise) {
    return qt_format(arena, "'%s' to %s: %s", raise->layer, raise->description, raise->why);
}

static bool beats(const qt_trial *a, const qt_trial *b) {
    return a->excess < b->excess && a->figures.bytes <= b->figures.bytes &&
           a->integer_share >= b->integer_share;
}

static bool is_shown(const qt_search *search, size_t index) {
    const qt_trial *trial = search->trials.items[index];
    for (size_t other = 0; index && trial != search->best && other < search->trials.count;
         other++) {
        if (beats(search->trials.items[other], trial)) {
            return false;
        }
    }
    return true;
}

static int noisiest_first(const void *a, const void *b) {
    const qt_trial *first = **(qt_trial *const *const *)a;
    const qt_trial *second = **(qt_trial *const *const *)b;
    if (first->excess != second->excess) {
        return first->excess > second->excess ? -1 : 1;
    }
    return *(qt_trial *const *const *)a < *(qt_trial *const *const *)b ? -1 : 1;
}

void qt_write_trade_off(const qt_search *search, qt_text *text) {
    static const char row[] = "%5s %9s %7s %6s %8s %8s %8s %9s  %s\n";
    qt_arena *arena = text->arena;
    QT_VEC(qt_trial *const *) shown = {0};
    for (size_t index = 0; index < search->trials.count; index++) {
        if (is_shown(search, index)) {
            QT_PUSH(arena, shown, &search->trials.items[index]);
        }
    }
    QT_SORT(shown, noisiest_first);
    qt_text_print(text, row, "Trial", "Size", "Integer", "Raised", "Fidelity", "SQNR", "Cosine",
                  "Agreement", "Budget");
    for (size_t index = 0; index < shown.count; index++) {
        const qt_trial *trial = *shown.items[index];
        size_t raised = 0;
        for (size_t layer = 0; layer < search->space->count; layer++) {
            raised += trial->choice.precisions[layer] != QT_PRECISION_NONE;
        }
        qt_text_print(
            text, row, qt_format(arena, "%td", shown.items[index] - search->trials.items + 1),
            qt_size_text(arena, trial->figures.bytes), qt_percent_text(arena, trial->integer_share),
            qt_format(arena, "%zu", raised), qt_fidelity_text(arena, trial->figures.fidelity),
            qt_decibel_text(arena, trial->figures.sqnr_db),
            qt_figure_text(arena, 5, trial->figures.cosine),
            qt_percent_text(arena, trial->figures.agreement),
            qt_format(arena, "%s%s", trial->is_met ? "met" : "missed",
                      trial == search->best ? ", chosen" : ""));
    }
}

qt_status qt_write_tuned_qconfig(const qt_search *search, const qt_tuning *tuning, qt_text *text,
                                 qt_error *error) {
    qt_arena *arena = text->arena;
    qt_qconfig *qconfig = NULL;
    QT_TRY(qt_search_qconfig(arena, search, &search->best->choice, &qconfig, error));
    qt_map remarks = {0};
    const qt_plan *plan = search->base.plan;
    for (size_t index = 0; index < plan->nodes.count; index++) {
        const qt_node *node = plan->nodes.items[index];
        if (plan->schemes[node->id].choice) {
            qt_map_put(&remarks, arena, qt_key_for_name(arena, node->name),
                       (void *)plan->schemes[node->id].choice);
        }
    }
    for (size_t index = 0; index < tuning->raises.count; index++) {
        const qt_precision_change *raise = &tuning->raises.items[index];
        qt_map_put(&remarks, arena, raise->key,
                   qt_format(arena, "%s to %s: %s",
                             qt_budget_bounds_accuracy(&tuning->budget) ? "Raised" : "Changed",
                             raise->description, raise->why));
    }
    qt_text_print(text, "# Written by qtool tune from %s, in %s.\n# %s.\n",
                  qt_yaml_remark(arena, qconfig->name), qt_counted(arena, tuning->trials, "trial"),
                  qt_yaml_remark(arena, qt_tuning_text(arena, tuning)));
    qt_text_print(text, "# With the same model and data it gives %s at %s, with no search.\n%s",
                  qt_size_text(arena, tuning->after.bytes),
                  level_text(arena, &tuning->budget, &tuning->after),
                  qt_qconfig_file(arena, qconfig, &remarks));
    return QT_OK;
}
