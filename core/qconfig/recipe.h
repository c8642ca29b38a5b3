/* The `algorithms` and `tune` keys of a qconfig. An option of zero is left to the algorithm. */
#ifndef QT_QCONFIG_RECIPE_H
#define QT_QCONFIG_RECIPE_H

#include "core/base/memory.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    QT_EQUALIZE,
    QT_SMOOTHQUANT,
    QT_AWQ,
    QT_RANGE_SEARCH,
    QT_GPTQ,
    QT_FINETUNE,
    QT_BIAS_CORRECTION,
    QT_ROTATE,
    QT_ALGORITHM_COUNT,
} qt_algorithm_kind;

typedef struct {
    qt_algorithm_kind kind;
    bool always;          /* keep its work even where the measurement says that it did harm */
    double strength;      /* equalize, smoothquant, awq */
    bool multiply;        /* equalize */
    bool gradients;       /* equalize */
    double damping;       /* gptq */
    int64_t rows;         /* gptq */
    int64_t block;        /* gptq */
    int64_t augment;      /* gptq */
    bool corrects_biases; /* gptq, as it goes; no key, but set by whoever applies the list */
    int64_t steps;        /* finetune */
} qt_algorithm;
typedef QT_VEC(qt_algorithm) qt_algorithms;

const char *qt_algorithm_name(qt_algorithm_kind kind);
bool qt_lists_algorithm(const qt_algorithms *list, qt_algorithm_kind kind);

/* As `min_fidelity`: each kind of output has its own bound. */
#define QT_DEFAULT_FIDELITY (-1.0)

typedef struct {
    double min_sqnr;
    double min_cosine;
    double min_agreement;
    int64_t max_size;
    double min_fidelity;
    double max_kl;
    double bits_per_weight;
    /* Of the user's own score. No key sets it: it goes with a command, which no file may name. */
    bool has_min_score;
    double min_score;
    double max_drop;
    /* No key either: the search sets it, from `max_size` and `bits_per_weight`. */
    int64_t max_bytes;
} qt_budget;

static inline bool qt_budget_bounds_fidelity(const qt_budget *budget) {
    return budget->min_fidelity || budget->max_kl;
}

static inline bool qt_budget_bounds_accuracy(const qt_budget *budget) {
    return budget->min_sqnr || budget->min_cosine || budget->min_agreement ||
           qt_budget_bounds_fidelity(budget) || budget->has_min_score;
}

static inline bool qt_has_budget(const qt_budget *budget) {
    return qt_budget_bounds_accuracy(budget) || budget->max_size || budget->bits_per_weight;
}

#endif
