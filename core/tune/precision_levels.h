/* The ways in which a layer's precision can be changed on the plan's target, what each costs, and
 * the qconfig rules that say so. */
#ifndef QT_TUNE_PRECISION_LEVELS_H
#define QT_TUNE_PRECISION_LEVELS_H

#include "core/cost/estimate.h"

/* Those above QT_PRECISION_WEIGHTS_8 widen narrower weights too. */
typedef enum {
    QT_PRECISION_NONE,
    QT_PRECISION_OBSERVER,
    QT_PRECISION_WEIGHTS_2, /* these two only where widths are mixed: see widths.h */
    QT_PRECISION_WEIGHTS_4,
    QT_PRECISION_WEIGHTS_8,
    QT_PRECISION_DYNAMIC,
    QT_PRECISION_GROUPS, /* in a decoder, or where modes are chosen for speed */
    QT_PRECISION_ACTIVATIONS_16,
    QT_PRECISION_WEIGHTS_ONLY,
    QT_PRECISION_WEIGHTS_16, /* with the latter: next to exact, in half of float's bytes */
    QT_PRECISION_FLOAT,
    QT_PRECISION_COUNT,
} qt_precision;

/* Its constant's last words in lower case, as in "weights_8". */
const char *qt_precision_name(qt_precision precision);

typedef struct {
    const char *key;      /* of a rule that covers this layer alone; NULL if it must not change */
    unsigned precisions;  /* those that it can take, as bits */
    double weights;       /* elements */
    double multiply_adds; /* in a run; for the owner to fill in before asking for costs */
    double slowdowns[QT_PRECISION_COUNT]; /* by the cost model, as a share of the plan's time */
    /* The rest is for mixing widths. */
    qt_precision own_width; /* the precision that changes nothing */
    double added_bytes[QT_PRECISION_COUNT];
    double noise_factors[QT_PRECISION_COUNT]; /* on its weight's */
} qt_layer_options;

typedef struct {
    const qt_plan *plan;
    qt_layer_options *layers; /* by layer */
    size_t count;
    const char *rules[QT_PRECISION_COUNT]; /* as YAML; NULL where the target cannot run it */
    qt_observer other_observer;
    double weights; /* of the layers that the plan quantizes */
    double multiply_adds;
    qt_map layer_by_module;
    bool mixes_widths;          /* then bytes are the only cost */
    bool unpacks;               /* weights only means unpacked at load */
    const qt_cost_model *costs; /* NULL unless modes are chosen for speed: see fastest.h */
    qt_execution execution;     /* the plan's own, with that */
    double time;                /* likewise, by qt_relative_time */
} qt_precision_space;

/* The arena owns it. */
qt_precision_space *qt_precision_space_create(qt_arena *arena, const qt_plan *plan);

/* Sets the precision's rule, or NULL if the target cannot run that. */
void qt_precision_offer(qt_arena *arena, qt_precision_space *space, qt_precision precision,
                        const char *rule);

static inline bool qt_follows_output_layer(const qt_layer *layer) {
    return layer->tied && qt_layer_is(layer, QT_EMBEDDING);
}

/* The key of a rule for this node that covers no layer; NULL if there is none. */
const char *qt_precision_operator_key(qt_arena *arena, const qt_precision_space *space,
                                      const qt_node *node);

static inline bool qt_precision_allows(const qt_precision_space *space, size_t layer,
                                       qt_precision precision) {
    return space->layers[layer].precisions >> precision & 1;
}

/* The layer's lowest precision from `precision` on; QT_PRECISION_COUNT if there is none. */
qt_precision qt_precision_next(const qt_precision_space *space, size_t layer,
                               qt_precision precision);

/* The most weights that may go to float: a model that is all float is no answer. */
static inline double qt_precision_max_in_float(const qt_precision_space *space) {
    return space->weights > 0 ? space->weights - 1 : 0;
}
/* Whether that holds, and each layer can take its precision. */
bool qt_precision_is_sensible(const qt_precision_space *space, const qt_precision *precisions);

/* Whether weights of this width, with what unpacks them, are smaller than the float ones. */
bool qt_precision_saves_bytes(const qt_layer *layer, int bits);
/* Bytes that the precision adds to the layer's weights. */
double qt_precision_bytes(const qt_precision_space *space, size_t layer, qt_precision precision);
/* About 1 for taking the whole model off the integer path, or with a cost model for doubling its
 * time; and half as much again for float, or in a large model as much again. */
double qt_precision_cost(const qt_precision_space *space, size_t layer, qt_precision precision);

/* As in "weights only". */
const char *qt_precision_describe(qt_arena *arena, const qt_precision_space *space,
                                  qt_precision precision);

/* `base` with a rule for each layer that `precisions` raises, and nothing left to search for. */
qt_status qt_precision_qconfig(qt_arena *arena, const qt_precision_space *space,
                               const qt_qconfig *base, const qt_precision *precisions,
                               qt_qconfig **qconfig, qt_error *error);

#endif
