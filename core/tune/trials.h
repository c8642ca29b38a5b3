/* The search for a qconfig that meets a budget: its trials, and the best yet.
 *
 * A trial raises layers in the base plan, rounds the weights to nearest, and runs the graph that
 * would ship from its first change on. It is credited with what the encoding optimizers are
 * expected to gain, and only a winner is given to them. A search that `refits` runs all the
 * algorithms for each trial instead, so that its figures are those of a plain qconfig. */
#ifndef QT_TUNE_TRIALS_H
#define QT_TUNE_TRIALS_H

#include "core/base/progress.h"
#include "core/tune/source_noise.h"

/* The bytes that a model takes once it is saved. */
typedef uint64_t qt_sizer(const qt_model *model);

typedef struct {
    qt_status (*of)(const void *context, const qt_model *model, double *score, qt_error *error);
    const void *context;
} qt_user_score;

/* What a trial changes in the qconfig. */
typedef struct {
    qt_precision *precisions; /* by layer */
    uint32_t skipped;         /* bit N leaves out the Nth of its algorithms */
} qt_choice;

typedef struct {
    qt_choice choice;
    qt_figures figures;
    const char *unmeasured; /* by qt_evaluation_unmeasured; for a recalled trial, the first one's */
    double integer_share;   /* of the layers' weights: those that meet quantized activations */
    double cost;            /* by the precision space */
    double excess;          /* by qt_excess_noise, with the credit if it is an estimate */
    bool is_estimate;       /* the optimizers have yet to run */
    bool is_met;
    qt_evaluation evaluation; /* empty if it was recalled */
    qt_plan *plan; /* of one that qt_search_optimize finished, and of the first; else NULL */
} qt_trial;

typedef struct qt_search qt_search;

/* Where trials are remembered beyond this run. */
typedef struct {
    /* Fills in the figures and the integer share of a trial that was made before. */
    bool (*recall)(void *context, const qt_search *search, qt_trial *trial);
    qt_status (*record)(void *context, const qt_search *search, const qt_trial *trial,
                        qt_error *error);
    void *context;
} qt_trial_memory;

struct qt_search {
    /* The caller sets these. */
    qt_arena *arena;
    qt_sim_state start; /* the model, the qconfig and the statistics, before any algorithm */
    qt_sim_state base;  /* the same after qt_apply_algorithms */
    const qt_budget *budget;
    qt_sizer *size_of;
    qt_user_score user_score; /* for a budget that `has_min_score` */
    size_t max_trials;
    double sensitivity_passes; /* see qt_measure_sources */
    bool refits;
    qt_trial_memory memory; /* or `{0}` */

    bool is_pooled;      /* noise is an SQNR's, and not that in the fidelity */
    double deviation_db; /* of that noise between batches */
    double credit_db;
    qt_precision_space *space;
    qt_noise_sources sources; /* empty until qt_search_sensitivity */

    QT_VEC(qt_trial *) trials; /* the first changes nothing */
    qt_trial *best;
    qt_run_cache *cache;
};

/* Makes the first trial from the base plan. The arena owns all that the search makes. */
qt_status qt_search_begin(qt_search *search, qt_error *error);

/* Finds the sources of noise and the layers' costs, unless that has been done. */
qt_status qt_search_sensitivity(qt_search *search, qt_error *error);

/* Ranks the trials that meet the budget: their cost, and the risk of missing it on other batches.
 */
double qt_price_with_margin(const qt_search *search, double cost, double excess);

/* A copy for the caller to change. */
qt_choice qt_search_copy(const qt_search *search, const qt_choice *choice);
bool qt_search_is_same(const qt_search *search, const qt_choice *a, const qt_choice *b);
double qt_search_cost(const qt_search *search, const qt_choice *choice);

static inline bool qt_search_is_spent(const qt_search *search) {
    return search->trials.count >= search->max_trials || qt_time_is_up();
}

/* NULL if the choice has not been tried. */
const qt_trial *qt_search_find(const qt_search *search, const qt_choice *choice);

/* Measures the choice, or finds the trial that already did. It keeps the choice. */
qt_status qt_search_try(qt_search *search, qt_choice choice, const qt_trial **trial,
                        qt_error *error);

/* Ranks the trials again, with this credit for the estimates. */
void qt_search_set_credit(qt_search *search, double credit_db);

/* Runs the optimizers on the best trial, which then has its plan and its true figures. `*gain_db`
 * is what they did. */
qt_status qt_search_optimize(qt_search *search, double *gain_db, qt_error *error);

/* Leaves as the best one among the trials that have a plan. */
void qt_search_settle(qt_search *search);

/* The qconfig that gives the choice's model with no search. */
qt_status qt_search_qconfig(qt_arena *arena, const qt_search *search, const qt_choice *choice,
                            qt_qconfig **qconfig, qt_error *error);

#endif
