/* The mechanism behind equalize, smoothquant and awq. For positive scales s of the channels,
 *
 *     W x = (W diag(s)) (x / s)
 *
 * and whatever produces x takes up the division. So it collects channel statistics, traces which
 * channels must share a scale, chooses scales for each group of them, and gives them to a
 * copy of the graph as factors beside its weights. */
#ifndef QT_ALGORITHMS_RESCALE_RESCALE_H
#define QT_ALGORITHMS_RESCALE_RESCALE_H

#include "core/algorithms/rescale/scale_groups.h"

typedef struct {
    qt_layer_test *wants; /* a group is scaled for the sake of such layers */
    bool multiplies_inputs;
    bool multiplies_results;
    int64_t rows;                            /* of each layer's input, if `choose` needs them */
    double alpha;                            /* the migration strength; 0: searched */
    const struct qt_importance *importances; /* by value id, if `choose` needs them */
    void (*choose)(qt_channels *channels, const qt_scale_groups *groups, double alpha);
} qt_rescaling;

/* As a qt_graph_transform does. */
qt_status qt_rescale(const qt_sim_state *sim, const qt_rescaling *rescaling, const qt_model **model,
                     const qt_stats **stats, qt_error *error);

/* Fills in the maps, layers and constants, given the plan, what was observed and the variables. */
void qt_trace_channels(qt_channels *channels);

/* Chooses by the rounding noise that is to be expected in values and weights. */
void qt_balance_noise(qt_channels *channels, const qt_scale_groups *groups, double alpha);
/* Goes on from there, by what that noise was measured to cost at the model's outputs. */
void qt_balance_by_importance(qt_channels *channels, const qt_scale_groups *groups, double alpha);

#endif
