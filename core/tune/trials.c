#include "core/tune/trials.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/lower/io.h"
#include "core/lower/lower.h"
#include "core/tune/allocate.h"
#include "core/tune/budget.h"
#include "core/tune/fastest.h"
#include "core/tune/widths.h"

#include "core/algorithms/apply.h"
#include "core/algorithms/inherit.h"
#include <float.h>
#include <math.h>

/* Short of the budget, taking the whole model off the integer path has to gain this much. */
static const double DB_PER_COST = 10;

/* Layers that were picked to just meet the budget on these batches miss it on half of the others.
 * Margin is worth the share of batches that it saves, taking their SQNR to be normal, so nothing is
 * paid for more than their spread calls for. */
static const double COST_OF_MISSING = 0.8;

static const double MAX_DEVIATION_DB = 2.5;

/* How far the noise may be taken down: past the budget for a margin, and for a budget of size. */
static const double MARGIN_EXCESS = 3;
static const double SIZE_EXCESS = 100;

double qt_price_with_margin(const qt_search *search, double cost, double excess) {
    double deviations = -10 * log10(excess) / search->deviation_db;
    return cost > 0 ? cost + COST_OF_MISSING * erfc(deviations / M_SQRT2) / 2 : -INFINITY;
}

qt_choice qt_search_copy(const qt_search *search, const qt_choice *choice) {
    return (qt_choice){qt_arena_copy(search->arena, choice->precisions, search->space->count,
                                     sizeof(qt_precision)),
                       choice->skipped};
}

bool qt_search_is_same(const qt_search *search, const qt_choice *a, const qt_choice *b) {
    return a->skipped == b->skipped &&
           memcmp(a->precisions, b->precisions, search->space->count * sizeof(qt_precision)) == 0;
}

double qt_search_cost(const qt_search *search, const qt_choice *choice) {
    const qt_precision_space *space = search->space;
    double cost = 0;
    double slowdown = 0;
    for (size_t layer = 0; layer < space->count; layer++) {
        cost += qt_precision_cost(space, layer, choice->precisions[layer]);
        slowdown += space->layers[layer].slowdowns[choice->precisions[layer]];
    }
    if (space->costs) { /* neighbours share their conversions, which no sum can tell */
        cost += fmax(qt_precision_time(space, choice->precisions) / space->time - 1, 0) - slowdown;
    }
    return cost;
}

qt_status qt_search_qconfig(qt_arena *arena, const qt_search *search, const qt_choice *choice,
                            qt_qconfig **qconfig, qt_error *error) {
    const qt_qconfig *base = search->start.plan->qconfig;
    QT_TRY(qt_precision_qconfig(arena, search->space, base, choice->precisions, qconfig, error));
    qt_algorithms kept = {0};
    for (size_t index = 0; index < base->algorithms.count; index++) {
        if (!(choice->skipped >> index & 1)) {
            QT_PUSH(arena, kept, base->algorithms.items[index]);
        }
    }
    (*qconfig)->algorithms = kept;
    return QT_OK;
}

static double integer_share(const qt_plan *plan) {
    double all = 0;
    double integer = 0;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        bool is_integer = layer->mode == QT_MODE_STATIC || layer->mode == QT_MODE_DYNAMIC;
        all += (double)layer->parameters;
        integer += is_integer ? (double)layer->parameters : 0;
    }
    return integer / QT_MAX(all, 1);
}

static qt_status measure(const qt_search *search, qt_sim_state *sim, qt_trial *trial,
                         qt_error *error) {
    QT_SCRATCH(scratch);
    qt_model *lowered = NULL;
    QT_TRY(qt_lower(&scratch, sim->plan, false, &lowered, error));
    /* The cache is for runs on all the batches. */
    qt_run_cache *cache = sim->evaluation.count ? NULL : search->cache;
    sim->evaluation.evaluator = sim->evaluator;
    QT_TRY(qt_evaluate_lowered(sim->plan->arena, lowered, sim->evaluator->split.count, cache,
                               &sim->evaluation, error));
    trial->evaluation = sim->evaluation;
    trial->evaluation.output_errors = qt_arena_copy(
        search->arena, sim->evaluation.output_errors,
        sim->evaluation.count * sim->evaluator->output_count, sizeof(qt_output_error));
    trial->figures = qt_evaluation_figures(&sim->evaluation);
    trial->figures.bytes = search->size_of(lowered);
    trial->unmeasured = qt_evaluation_unmeasured(&sim->evaluation);
    trial->integer_share = integer_share(sim->plan);
    const qt_user_score *score = &search->user_score;
    return score->of ? score->of(score->context, qt_expose_codes(&scratch, sim->plan, lowered),
                                 &trial->figures.score, error)
                     : QT_OK;
}

static bool is_better(const qt_search *search, const qt_trial *trial, const qt_trial *other) {
    uint64_t max_bytes = QT_MAX((uint64_t)search->budget->max_bytes, other->figures.bytes);
    if (search->budget->max_bytes && trial->figures.bytes > max_bytes) {
        return false;
    }
    if (search->space->mixes_widths && other->figures.bytes > (uint64_t)search->budget->max_bytes) {
        return trial->figures.bytes < other->figures.bytes;
    }
    if (!qt_budget_bounds_accuracy(search->budget)) {
        return trial->excess < other->excess;
    }
    if ((trial->excess <= 1) != (other->excess <= 1)) {
        return trial->excess <= 1;
    }
    if (trial->excess <= 1) {
        double prices[] = {qt_price_with_margin(search, trial->cost, trial->excess),
                           qt_price_with_margin(search, other->cost, other->excess)};
        return prices[0] != prices[1] ? prices[0] < prices[1] : trial->excess < other->excess;
    }
    return 10 * log10(other->excess / trial->excess) > DB_PER_COST * (trial->cost - other->cost);
}

static double excess_of(const qt_search *search, const qt_trial *trial) {
    return qt_excess_noise(search->budget, search->start.evaluator->task, &trial->figures);
}

static void rank(qt_search *search, qt_trial *trial) {
    trial->excess =
        excess_of(search, trial) * pow(10, trial->is_estimate ? -search->credit_db / 10 : 0);
    trial->is_met =
        !*qt_budget_shortfall(search->arena, search->budget, &trial->figures, trial->unmeasured);
    if (!search->best || is_better(search, trial, search->best)) {
        search->best = trial;
    }
}

void qt_search_set_credit(qt_search *search, double credit_db) {
    search->credit_db = credit_db;
    search->best = NULL;
    for (size_t index = 0; index < search->trials.count; index++) {
        rank(search, search->trials.items[index]);
    }
}

void qt_search_settle(qt_search *search) {
    search->best = NULL;
    for (size_t index = 0; index < search->trials.count; index++) {
        if (search->trials.items[index]->plan) {
            rank(search, search->trials.items[index]);
        }
    }
}

static qt_status enter(qt_search *search, qt_trial *trial, bool is_new, qt_error *error) {
    trial->cost = qt_search_cost(search, &trial->choice);
    QT_PUSH(search->arena, search->trials, trial);
    rank(search, trial);
    qt_log_detail("trial %zu: %.1f dB and a fidelity of %.4f with %.0f%% of the weights integer, "
                  "at a cost of %.3f%s",
                  search->trials.count, trial->figures.sqnr_db, trial->figures.fidelity,
                  100 * trial->integer_share, trial->cost,
                  !is_new ? " (recalled)" : (trial->is_estimate ? " (not yet optimized)" : ""));
    const qt_trial_memory *memory = &search->memory;
    bool is_whole = is_new && !qt_time_ran_out(); /* a later run must not trust any other */
    return is_whole && memory->record ? memory->record(memory->context, search, trial, error)
                                      : QT_OK;
}

static bool recall(const qt_search *search, qt_trial *trial) {
    return search->memory.recall && search->memory.recall(search->memory.context, search, trial);
}

static void settle_size(qt_search *search, const qt_trial *first) {
    qt_budget *budget = qt_arena_copy(search->arena, search->budget, 1, sizeof *budget);
    budget->max_bytes = budget->max_size;
    if (budget->bits_per_weight) {
        double bytes = (double)first->figures.bytes +
                       qt_bytes_to_reach(search->base.plan, budget->bits_per_weight);
        budget->max_bytes =
            (int64_t)fmin(fmax(bytes, 1), budget->max_size ? (double)budget->max_size : bytes);
    }
    search->budget = budget;
}

qt_status qt_search_begin(qt_search *search, qt_error *error) {
    qt_arena *arena = search->arena;

    search->cache = qt_run_cache_create(arena);
    search->space = qt_precision_space_create(arena, search->base.plan);
    qt_trial *first = QT_NEW(arena, qt_trial);
    first->choice.precisions = QT_NEW_ARRAY(arena, qt_precision, search->space->count);
    first->plan = search->base.plan;
    bool is_new = !recall(search, first);
    QT_STAGE(NULL, 0.05);
    QT_TRY(measure(search, &search->base, first, error));
    settle_size(search, first);
    if (!qt_budget_bounds_accuracy(search->budget)) {
        QT_TRY(qt_offer_widths(arena, search->space, error));
    }
    search->is_pooled =
        qt_budget_lacks_pooled(search->budget, search->start.evaluator->task, &first->figures);
    search->deviation_db =
        fmax(fmin(qt_evaluation_deviation(&search->base.evaluation, search->is_pooled),
                  MAX_DEVIATION_DB),
             DBL_MIN);
    return enter(search, first, is_new, error);
}

qt_status qt_search_sensitivity(qt_search *search, qt_error *error) {
    if (search->sources.by_layer) {
        return QT_OK;
    }
    if (search->base.plan->qconfig->choose_modes) {
        const qt_split *split = &search->base.evaluator->split;
        qt_attach_costs(
            search->arena, search->space,
            qt_cost_model_create(search->arena, search->base.plan, split->batches, split->count));
        qt_find_slowdowns(search->space);
    }
    search->sources = qt_find_noise_sources(search->arena, search->base.plan);
    double excess = qt_budget_bounds_accuracy(search->budget)
                        ? MARGIN_EXCESS * QT_MAX(search->trials.items[0]->excess, 1)
                        : SIZE_EXCESS;
    return qt_measure_sources(&search->base, search->space, &search->sources, excess,
                              search->sensitivity_passes, search->is_pooled, error);
}

static qt_status make_plan(qt_arena *arena, const qt_search *search, const qt_choice *choice,
                           qt_sim_state *sim, qt_error *error) {
    qt_qconfig *qconfig = NULL;
    QT_TRY(qt_search_qconfig(arena, search, choice, &qconfig, error));
    if (!search->refits) {
        return qt_inherit_plan(arena, &search->base, qconfig, sim, error);
    }
    *sim = search->start;
    QT_TRY(qt_plan_create(arena, search->start.plan->model, qconfig, &sim->plan, error));
    return qt_apply_algorithms(sim, error);
}

static qt_status run_trial(qt_search *search, qt_trial *trial, qt_error *error) {
    size_t left = QT_MAX(search->max_trials, search->trials.count + 1) - search->trials.count;
    QT_STAGE("tuning", (search->refits ? 1 : 0.3) / (double)left);
    qt_sim_state sim;
    QT_SCRATCH(scratch);
    QT_TRY(make_plan(&scratch, search, &trial->choice, &sim, error));
    QT_TRY(measure(search, &sim, trial, error));
    trial->is_estimate = !search->refits && qt_has_optimizers(sim.plan->qconfig);
    return QT_OK;
}

qt_status qt_search_optimize(qt_search *search, double *gain_db, qt_error *error) {
    QT_STAGE("tuning", 0.7);
    qt_trial *trial = search->best;
    qt_sim_state sim;
    QT_TRY(make_plan(search->arena, search, &trial->choice, &sim, error));
    sim.evaluation = trial->evaluation;
    double before = excess_of(search, trial);
    QT_TRY(qt_optimize_encodings(&sim, error));
    QT_TRY(measure(search, &sim, trial, error));
    *gain_db = 10 * log10(before / excess_of(search, trial));
    trial->plan = sim.plan;
    trial->is_estimate = false;
    qt_log_detail("optimized, the best trial gives %.1f dB and a fidelity of %.4f",
                  trial->figures.sqnr_db, trial->figures.fidelity);
    qt_search_set_credit(search, search->credit_db);
    return QT_OK;
}

const qt_trial *qt_search_find(const qt_search *search, const qt_choice *choice) {
    for (size_t index = 0; index < search->trials.count; index++) {
        if (qt_search_is_same(search, &search->trials.items[index]->choice, choice)) {
            return search->trials.items[index];
        }
    }
    return NULL;
}

qt_status qt_search_try(qt_search *search, qt_choice choice, const qt_trial **trial,
                        qt_error *error) {
    *trial = qt_search_find(search, &choice);
    if (*trial) {
        return QT_OK;
    }
    QT_ASSERT(search->trials.count > 0);
    qt_trial *added = QT_NEW(search->arena, qt_trial);
    *trial = added;
    added->choice = choice;
    added->unmeasured = search->trials.items[0]->unmeasured;
    bool is_new = !recall(search, added);
    QT_TRY(is_new ? run_trial(search, added, error) : QT_OK);
    return enter(search, added, is_new, error);
}
