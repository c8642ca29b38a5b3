#include "core/tune/tune.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/tune/allocate.h"
#include "core/tune/budget.h"
#include "core/tune/fastest.h"

#include "core/algorithms/apply.h"
#include <math.h>

enum {
    TRIALS_IN_ROUND = 6,
    MAX_ROUNDS = 3,
    QUICK_PASSES = 6, /* for the sensitivity table */
    MAX_GUESSES = 24,
};

static const double MARGINS[] = {0.1, 0.6, 1.2, 2}; /* in standard deviations between batches */
static const double STEP_FACTOR = 1.2;
/* A few batches that have half the allowed noise leave room for the others. */
static const double AMPLE_EXCESS = 0.5;
/* A saving that is not worth another trial. */
static const double SMALL_COST = 0.01;

/* Of the optimizers' latest gain, in dB. The more layers are raised, the less is left to gain. */
static const double CREDITED_SHARE = 0.5;

/* What the table predicts for a trial, and what the trial gave. */
typedef struct {
    double noise;
    double excess;
} outcome;

/* The predicted noise that should give this excess, from the trials on either side of it. With none
 * that reaches it, the step grows with each miss, so that a poor prediction is soon made up for. */
static double noise_for(const outcome *outcomes, size_t count, double excess) {
    outcome met = {0, 0};
    for (size_t index = 0; index < count; index++) {
        bool is_nearer = outcomes[index].excess <= excess && outcomes[index].noise > met.noise;
        met = is_nearer ? outcomes[index] : met;
    }
    outcome missed = {INFINITY, INFINITY};
    for (size_t index = 0; index < count; index++) {
        outcome other = outcomes[index];
        bool is_nearer =
            other.excess > excess && other.noise > met.noise && other.noise < missed.noise;
        missed = is_nearer ? other : missed;
    }
    if (isinf(missed.noise)) {
        return met.noise;
    }
    if (met.noise == 0) {
        return missed.noise * excess / missed.excess / pow(STEP_FACTOR, (double)count - 1);
    }
    double part = (excess - met.excess) / (missed.excess - met.excess);
    return met.noise + (missed.noise - met.noise) * QT_CLAMP(part, 0.2, 0.8);
}

typedef struct {
    qt_choice choice;
    double wanted; /* of the predicted noise */
    double noise;
    double price;
} guess;

static guess guess_for(const qt_search *search, qt_noise_target target, uint32_t skipped) {
    guess made = {{QT_NEW_ARRAY(search->arena, qt_precision, search->space->count), skipped},
                  target.noise};
    qt_allocate_precision(&target, made.choice.precisions);
    made.noise = qt_predict_noise(&search->sources, search->space, made.choice.precisions);
    return made;
}

/* Of a few margins, the one whose allocation promises the lowest price. It has no precisions if all
 * of them have been tried. */
static guess next_guess(const qt_search *search, qt_noise_target target, uint32_t skipped) {
    QT_SCRATCH(scratch);
    outcome *outcomes = QT_NEW_ARRAY(&scratch, outcome, search->trials.count);
    size_t count = 0;
    for (size_t index = 0; index < search->trials.count; index++) {
        const qt_trial *trial = search->trials.items[index];
        if (!index || trial->choice.skipped == skipped) {
            outcomes[count++] = (outcome){
                qt_predict_noise(&search->sources, search->space, trial->choice.precisions),
                trial->excess};
        }
    }
    guess best = {.price = INFINITY};
    for (size_t margin = 0; margin < QT_LENGTH(MARGINS); margin++) {
        double excess = pow(10, -MARGINS[margin] * search->deviation_db / 10);
        target.noise = noise_for(outcomes, count, excess);
        guess made = guess_for(search, target, skipped);
        excess *= target.noise > 0 ? made.noise / target.noise : 1;
        made.price = qt_price_with_margin(search, qt_search_cost(search, &made.choice), excess);
        if (made.price < best.price && !qt_search_find(search, &made.choice)) {
            best = made;
        }
    }
    return best;
}

static double least_room(const qt_search *search) {
    return search->space->mixes_widths ? -INFINITY : 0;
}

static double room_in_bytes(const qt_search *search) {
    double used = (double)search->trials.items[0]->figures.bytes;
    return search->budget->max_bytes
               ? fmax((double)search->budget->max_bytes - used, least_room(search))
               : INFINITY;
}

/* Where the budget is out of reach, the last few dB are seldom worth their price. */
static qt_status relax_target(qt_search *search, qt_noise_target target, uint32_t skipped,
                              double lowest, qt_error *error) {
    static const double factors[] = {1.3, 3};
    for (size_t index = 0; index < QT_LENGTH(factors) && !qt_search_is_spent(search); index++) {
        target.noise = lowest * factors[index];
        QT_TRY(qt_search_try(search, guess_for(search, target, skipped).choice,
                             &(const qt_trial *){NULL}, error));
    }
    return QT_OK;
}

/* Takes from the bytes that may be added what a trial had too many, more each time. */
static bool shrinks_room(const qt_search *search, const qt_trial *trial, int attempt,
                         qt_noise_target *target) {
    double overrun = (double)trial->figures.bytes - (double)search->budget->max_bytes;
    if (!search->budget->max_bytes || overrun <= 0 || target->bytes <= least_room(search)) {
        return false;
    }
    target->bytes = fmax(target->bytes - overrun * (attempt + 1), least_room(search));
    return true;
}

/* For a budget of size alone: all that helps and fits. */
static qt_status fill_room(qt_search *search, qt_noise_target target, uint32_t skipped,
                           qt_error *error) {
    for (int attempt = 0; attempt < MAX_GUESSES && !qt_search_is_spent(search); attempt++) {
        const qt_trial *trial = NULL;
        QT_TRY(qt_search_try(search, guess_for(search, target, skipped).choice, &trial, error));
        if (!shrinks_room(search, trial, attempt, &target)) {
            break;
        }
    }
    return QT_OK;
}

qt_status qt_tune_by_prediction(qt_search *search, uint32_t skipped, const double *prices,
                                qt_error *error) {
    QT_TRY(qt_search_sensitivity(search, error));
    qt_noise_target target = {search->space, &search->sources, 0, room_in_bytes(search), prices};
    if (!qt_budget_bounds_accuracy(search->budget)) {
        return fill_room(search, target, skipped, error);
    }
    for (int attempt = 0; attempt < MAX_GUESSES && !qt_search_is_spent(search); attempt++) {
        const qt_trial *best = search->best;
        double price =
            best->excess > 1 ? INFINITY : qt_price_with_margin(search, best->cost, best->excess);
        guess next = next_guess(search, target, skipped);
        if (!(next.price < price - SMALL_COST)) {
            break;
        }
        if (search->space->costs) { /* what is left of a region may no longer pay */
            qt_raise_for_speed(search->space, next.choice.precisions, NULL);
        }
        if (qt_search_find(search, &next.choice)) {
            break;
        }
        const qt_trial *trial = NULL;
        QT_TRY(qt_search_try(search, next.choice, &trial, error));
        if (!shrinks_room(search, trial, attempt, &target) && next.noise > next.wanted &&
            search->best->excess > 1) {
            return relax_target(search, target, skipped, next.noise, error);
        }
    }
    return QT_OK;
}

/* The noise of the layer's sources: those of its weights, or the others. */
static double noise_of(const qt_search *search, size_t layer, bool of_weights) {
    const qt_noise_uses *uses = &search->sources.by_layer[layer];
    double noise = 0;
    for (size_t index = 0; index < uses->count; index++) {
        const qt_noise_source *source = search->sources.list.items[uses->items[index].source];
        noise += (source->weight != NULL) == of_weights ? source->noise : 0;
    }
    return noise;
}

static qt_precision_change describe_raise(const qt_search *search, size_t layer, double all_noise) {
    qt_precision precision = search->best->choice.precisions[layer];
    double weights = noise_of(search, layer, true);
    double activations = noise_of(search, layer, false);
    double share = all_noise > 0 ? (weights + activations) / all_noise : 0;
    const char *why =
        qt_format(search->arena, "%s%.1f%% of the noise came from %s",
                  share < 0.001 ? "under " : "", 100 * QT_MAX(share, 0.001),
                  weights > 4 * activations   ? "its weights"
                  : activations > 4 * weights ? "rounding the values beside it"
                                              : "its weights and the values beside it");
    if (search->space->costs && share < 0.001 && precision < QT_PRECISION_WEIGHTS_16) {
        why = "it is faster so, once the layers around it are raised";
    }
    return (qt_precision_change){search->base.plan->layers.items[layer].node->name,
                                 search->space->layers[layer].key,
                                 qt_precision_name(precision),
                                 qt_precision_describe(search->arena, search->space, precision),
                                 why,
                                 share};
}

qt_tuning *qt_tuning_of(const qt_search *search) {
    const qt_trial *first = search->trials.items[0];
    const qt_trial *best = search->best;
    qt_tuning *tuning = QT_NEW(search->arena, qt_tuning);
    *tuning = (qt_tuning){
        *search->budget, first->figures, best->figures, search->trials.count,
        qt_budget_shortfall(search->arena, search->budget, &best->figures, best->unmeasured)};
    double all_noise = qt_predict_noise(&search->sources, search->space, first->choice.precisions);
    for (size_t layer = 0; layer < search->space->count; layer++) {
        if (best->choice.precisions[layer]) {
            QT_PUSH(search->arena, tuning->raises, describe_raise(search, layer, all_noise));
        }
    }
    return tuning;
}

const char *qt_tuning_verb(const qt_tuning *tuning) {
    return qt_budget_bounds_accuracy(&tuning->budget) ? "raised" : "changed";
}

static void explain(qt_plan *plan, const qt_tuning *tuning) {
    const qt_precision_change *raise = tuning->raises.items;
    size_t left = tuning->raises.count;
    plan->tuning = tuning;
    for (size_t index = 0; left && index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        if (qt_equal(layer->node->name, raise->layer)) {
            qt_scheme *scheme = qt_arena_copy(plan->arena, layer->scheme, 1, sizeof *scheme);
            scheme->rule = QT_TUNED_RULE;
            layer->scheme = scheme;
            layer->reason = qt_format(plan->arena, "%s by tune to %s: %s", qt_tuning_verb(tuning),
                                      raise->description, raise->why);
            raise++;
            left--;
        }
    }
}

static double gain_of_optimizers(const qt_plan *plan, bool is_pooled) {
    double gain = 0;
    for (size_t index = 0; index < plan->effects.count; index++) {
        const qt_effect *effect = &plan->effects.items[index];
        if (effect->is_kept && !effect->is_of_transform) {
            gain += is_pooled ? effect->after.sqnr_db - effect->before.sqnr_db
                              : effect->after.task_db - effect->before.task_db;
        }
    }
    return gain;
}

/* Each round searches with a credit for the optimizers, and then runs them on its winner. Another
 * follows if they fell short of the budget, and the last gives no credit, so it cannot fall short.
 * The best trial then has a plan. */
static qt_status tune_in_rounds(qt_search *search, qt_error *error) {
    double gain_db = gain_of_optimizers(search->base.plan, search->is_pooled);
    for (int round = 1; round <= MAX_ROUNDS && !qt_time_is_up(); round++) {
        bool gives_credit = round < MAX_ROUNDS && isfinite(gain_db) && gain_db > 0;
        qt_search_set_credit(search, gives_credit ? CREDITED_SHARE * gain_db : 0);
        search->max_trials = search->trials.count + TRIALS_IN_ROUND;
        QT_TRY(qt_tune_by_prediction(search, 0, NULL, error));
        const qt_trial *winner = search->best;
        bool was_promising = winner->excess <= 1;
        if (winner->plan) {
            break;
        }
        QT_TRY(qt_search_optimize(search, &gain_db, error));
        if (!was_promising || !gives_credit || gain_db >= search->credit_db ||
            winner->excess <= pow(10, -search->deviation_db / 10)) {
            break;
        }
    }
    qt_search_settle(search);
    return QT_OK;
}

/* Every layer may have changed, and with it what the optimizers gain. So the latest guess, which is
 * the one that fits, is optimized whatever it promises. */
static qt_status mix_widths(qt_search *search, qt_error *error) {
    search->max_trials = search->trials.count + TRIALS_IN_ROUND;
    QT_TRY(qt_tune_by_prediction(search, 0, NULL, error));
    search->best = search->trials.items[search->trials.count - 1];
    if (!search->best->plan) {
        QT_TRY(qt_search_optimize(search, &(double){0}, error));
    }
    qt_search_settle(search);
    return QT_OK;
}

/* Most budgets hold with no tuning, so little of the progress is set aside for it. */
static qt_status apply_algorithms(qt_sim_state *sim, qt_error *error) {
    QT_STAGE(NULL, qt_has_budget(&sim->plan->qconfig->tune) ? 0.8 : 0.95);
    return qt_apply_algorithms(sim, error);
}

static qt_status evaluate_fully(qt_sim_state *sim, qt_error *error) {
    QT_STAGE(NULL, 0.05);
    return qt_sim_evaluate(sim, sim->evaluator->split.count, error);
}

static bool rounds_a_product(const qt_plan *plan) {
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (qt_layer_is(layer, QT_MATMUL) && layer->has_integer_kernel) {
            return true;
        }
    }
    return false;
}

/* SmoothQuant leaves a Mul wherever no layer can take up its scaling, which costs an encoder a
 * twentieth of its time. So a plan that is chosen for speed does without it if it can. */
static qt_status spare_smoothquant(qt_sim_state *sim, qt_error *error) {
    const qt_qconfig *given = sim->plan->qconfig;
    qt_arena *arena = sim->plan->arena;
    qt_qconfig *qconfig = qt_arena_copy(arena, given, 1, sizeof *given);
    qt_algorithms others = {0};
    for (size_t index = 0; index < given->algorithms.count; index++) {
        qt_algorithm algorithm = given->algorithms.items[index];
        if (algorithm.kind != QT_SMOOTHQUANT || algorithm.always) {
            QT_PUSH(arena, others, algorithm);
        }
    }
    if (!given->choose_modes || !sim->evaluator || !qt_budget_bounds_accuracy(&given->tune) ||
        others.count == given->algorithms.count || !rounds_a_product(sim->plan)) {
        return QT_OK;
    }
    QT_STAGE("trying without rescaling", 0.05);
    QT_SCRATCH(scratch);
    qt_sim_state bare = *sim;
    qconfig->algorithms = (qt_algorithms){0};
    QT_TRY(qt_plan_create(&scratch, sim->plan->model, qconfig, &bare.plan, error));
    QT_TRY(qt_apply_algorithms(&bare, error));
    QT_TRY(qt_sim_evaluate(&bare, qt_screening_count(sim->evaluator), error));
    qt_figures figures = qt_evaluation_figures(&bare.evaluation);
    if (qt_excess_noise(&given->tune, sim->evaluator->task, &figures) <= AMPLE_EXCESS) {
        qconfig->algorithms = others;
        sim->plan->qconfig = qconfig;
    }
    return QT_OK;
}

qt_status qt_fit_to_budget(qt_sim_state *sim, const qt_budget *gates, qt_sizer *size_of,
                           qt_error *error) {
    QT_TRY(spare_smoothquant(sim, error));
    qt_sim_state start = *sim;
    QT_TRY(apply_algorithms(sim, error));
    if (!sim->evaluator || !qt_has_budget(&start.plan->qconfig->tune)) {
        return QT_OK;
    }
    QT_TRY(evaluate_fully(sim, error));
    qt_budget budget = qt_budget_with_gates(start.plan->qconfig->tune, gates, &sim->evaluation);
    qt_search *search = QT_NEW(start.plan->arena, qt_search);
    *search = (qt_search){.arena = start.plan->arena,
                          .start = start,
                          .base = *sim,
                          .budget = &budget,
                          .size_of = size_of,
                          .sensitivity_passes = QUICK_PASSES};
    QT_TRY(qt_search_begin(search, error));
    if (search->space->mixes_widths) {
        QT_TRY(mix_widths(search, error));
    } else if (search->best->excess > 1 || !qt_budget_bounds_accuracy(search->budget)) {
        QT_TRY(tune_in_rounds(search, error));
    }
    const qt_tuning *tuning = qt_tuning_of(search);
    *sim = (qt_sim_state){search->best->plan, .evaluator = start.evaluator,
                          .evaluation = search->best->evaluation};
    explain(sim->plan, tuning);
    if (*tuning->shortfall) {
        qt_warn("THE BUDGET OF 'tune' WAS NOT MET: %s, with %zu layer%s %s; check this model "
                "before you use it, and try 'qtool tune' or more samples",
                tuning->shortfall, tuning->raises.count, tuning->raises.count == 1 ? "" : "s",
                qt_tuning_verb(tuning));
    }
    return QT_OK;
}
