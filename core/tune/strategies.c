#include "core/tune/strategies.h"

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/tune/allocate.h"
#include "core/tune/budget.h"
#include "core/tune/tune.h"

enum {
    PATIENCE = 200 /* steps in a row that lead to nothing new */
};

static bool has_room_to_gain(const qt_search *search) {
    return search->trials.items[0]->excess > 1 || !qt_budget_bounds_accuracy(search->budget);
}

/* Of the layers in the best trial, the one whose next step down, after `tried`, saves most. */
static bool find_step_down(const qt_search *search, const unsigned *tried, size_t *layer,
                           qt_precision *precision) {
    const qt_precision_space *space = search->space;
    const qt_precision *precisions = search->best->choice.precisions;
    double most = 0;
    for (size_t index = 0; index < space->count; index++) {
        for (qt_precision lower = QT_PRECISION_NONE; lower < precisions[index]; lower++) {
            if (!qt_precision_allows(space, index, lower) || tried[index] >> lower & 1) {
                continue;
            }
            double saving = qt_precision_cost(space, index, precisions[index]) -
                            qt_precision_cost(space, index, lower);
            if (saving > most) {
                most = saving;
                *layer = index;
                *precision = lower;
            }
        }
    }
    return most > 0;
}

/* Predicts, and then tries taking back each change for real. */
static qt_status tune_greedily(qt_search *search, uint64_t seed, qt_error *error) {
    (void)seed;
    if (!has_room_to_gain(search)) {
        return QT_OK;
    }
    QT_TRY(qt_tune_by_prediction(search, 0, NULL, error));
    unsigned *tried = QT_NEW_ARRAY(search->arena, unsigned, search->space->count);
    size_t layer = 0;
    qt_precision precision = QT_PRECISION_NONE;
    while (qt_budget_bounds_accuracy(search->budget) && !qt_search_is_spent(search) &&
           find_step_down(search, tried, &layer, &precision)) {
        qt_choice choice = qt_search_copy(search, &search->best->choice);
        choice.precisions[layer] = precision;
        tried[layer] |= 1U << precision;
        QT_TRY(qt_search_try(search, choice, &(const qt_trial *){NULL}, error));
    }
    return QT_OK;
}

static size_t draw(uint64_t *state, size_t count) {
    *state = qt_hash_number(*state, 1);
    return (size_t)((*state >> 16) % count);
}

/* A layer that uses a source, with odds by the source's noise; `count` if there is none. */
static size_t draw_noisy_layer(const qt_search *search, uint64_t *state,
                               const qt_precision *precisions) {
    enum {
        GRAINS = 1 << 20
    };
    const qt_noise_sources *sources = &search->sources;
    double left =
        qt_predict_noise(sources, search->space, precisions) * (double)draw(state, GRAINS) / GRAINS;
    for (size_t index = 0; index < sources->list.count; index++) {
        const qt_noise_source *source = sources->list.items[index];
        left -= qt_source_noise(source, search->space, precisions);
        if (left < 0 && source->users.count) {
            return source->users.items[draw(state, source->users.count)].layer;
        }
    }
    return search->space->count;
}

static void lower_a_layer(const qt_search *search, uint64_t *state, qt_choice *choice) {
    size_t raised = 0;
    size_t layer = 0;
    for (size_t index = 0; index < search->space->count; index++) {
        layer = choice->precisions[index] && draw(state, ++raised) == 0 ? index : layer;
    }
    if (raised) {
        qt_precision precision = (qt_precision)draw(state, choice->precisions[layer]);
        choice->precisions[layer] =
            qt_precision_allows(search->space, layer, precision) ? precision : QT_PRECISION_NONE;
    }
}

/* One precision up, which is often only another observer. */
static void raise_a_layer(const qt_search *search, uint64_t *state, qt_choice *choice) {
    size_t layer = draw_noisy_layer(search, state, choice->precisions);
    if (layer < search->space->count) {
        qt_precision precision =
            qt_precision_next(search->space, layer, choice->precisions[layer] + 1);
        choice->precisions[layer] =
            precision < QT_PRECISION_COUNT ? precision : choice->precisions[layer];
    }
}

/* Makes one to three small changes to the best trial. */
static qt_status try_neighbour(qt_search *search, uint64_t *state, qt_error *error) {
    size_t algorithms = search->start.plan->qconfig->algorithms.count;
    qt_choice choice = qt_search_copy(search, &search->best->choice);
    if (algorithms && draw(state, 4) == 0) {
        choice.skipped ^= 1U << draw(state, algorithms);
    } else if (draw(state, 4)) {
        raise_a_layer(search, state, &choice);
    }
    for (size_t count = draw(state, 3); count > 0; count--) {
        lower_a_layer(search, state, &choice);
    }
    bool could_win = search->best->excess > 1 || !qt_budget_bounds_accuracy(search->budget) ||
                     qt_search_cost(search, &choice) <= search->best->cost;
    if (!could_win || !qt_precision_is_sensible(search->space, choice.precisions)) {
        return QT_OK;
    }
    return qt_search_try(search, choice, &(const qt_trial *){NULL}, error);
}

/* Predicts again with each layer's cost scaled by 1/4 to 4, which leads to other layers. */
static qt_status try_other_prices(qt_search *search, uint64_t *state, qt_error *error) {
    double *prices = QT_NEW_ARRAY(search->arena, double, search->space->count);
    for (size_t layer = 0; layer < search->space->count; layer++) {
        prices[layer] = (double)(1U << draw(state, 5)) / 4;
    }
    return qt_tune_by_prediction(search, search->best->choice.skipped, prices, error);
}

static qt_status explore(qt_search *search, uint64_t seed, qt_error *error) {
    QT_TRY(qt_search_sensitivity(search, error));
    if (has_room_to_gain(search)) {
        QT_TRY(qt_tune_by_prediction(search, 0, NULL, error));
    }
    uint64_t state = qt_hash_number(0, seed);
    for (int idle = 0; idle < PATIENCE && !qt_search_is_spent(search);) {
        size_t before = search->trials.count;
        bool starts_afresh = has_room_to_gain(search) && draw(&state, 16) == 0;
        QT_TRY((starts_afresh ? try_other_prices : try_neighbour)(search, &state, error));
        idle = search->trials.count > before ? 0 : idle + 1;
    }
    return QT_OK;
}

static const qt_tuner tuners[] = {
    {"greedy", 24, tune_greedily},
    {"explore", 64, explore},
};

qt_status qt_find_tuner(const char *name, const qt_tuner **tuner, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_strings names = {0};
    *tuner = name ? NULL : tuners;
    for (size_t index = 0; name && index < QT_LENGTH(tuners); index++) {
        *tuner = qt_equal(name, tuners[index].name) ? &tuners[index] : *tuner;
        QT_PUSH(&scratch, names, tuners[index].name);
    }
    return *tuner ? QT_OK
                  : QT_FAIL(error, QT_BAD_USAGE, "unknown tuner '%s'; use %s", name,
                            qt_join(&scratch, &names, " or "));
}
