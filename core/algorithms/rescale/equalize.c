/* Cross-layer equalization: evens out the channels between layers. Channel c is divided by
 *
 *     s[c] = activation[c]^alpha / weight[c]^(1 - alpha)
 *
 * where weight is the range of the weights that read it. After Nagel, van Baalen, Blankevoort and
 * Welling, "Data-Free Quantization Through Weight Equalization and Bias Correction", 2019, who have
 * alpha = 1/2 and the range of the weights that produce c as its activation. That is one candidate
 * here; the others take the calibrated range, and noise_model.c chooses. Scales also pass through
 * residual sums and concatenations, and no bias is absorbed. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/finetune/probe.h"
#include "core/algorithms/rescale/rescale.h"
#include "core/ops/traits.h"

enum {
    PROBES = 48 /* batches, which also show how far each channel can reach */
};

static bool is_quantized(const qt_layer *layer) {
    return layer->weight != NULL;
}

/* Spares transformers the runs: they have no rectifier, and at most a convolution or two in a row
 * before a GELU. Their channels are smoothquant's work. */
static bool has_work(const qt_plan *plan) {
    size_t convolutions = 0;
    for (size_t position = 0; position < plan->nodes.count; position++) {
        const qt_node *node = plan->nodes.items[position];
        const qt_layer *layer = plan->steps[node->id].layer;
        const qt_node *reader = layer ? qt_value_only_reader(layer->result) : NULL;
        convolutions += layer && qt_layer_is(layer, QT_CONVOLUTION);
        if (qt_node_does(node, QT_RECTIFIES) || (reader && plan->steps[reader->id].layer)) {
            return true;
        }
    }
    return convolutions > 2;
}

qt_status qt_equalize(const qt_sim_state *sim, const qt_algorithm *options, const qt_model **model,
                      const qt_stats **stats, qt_error *error) {
    if (!options->multiply && !has_work(sim->plan)) {
        return QT_OK;
    }
    qt_rescaling rescaling = {.wants = is_quantized,
                              .multiplies_inputs = options->multiply,
                              .multiplies_results = options->multiply,
                              .alpha = options->strength,
                              .choose = qt_balance_noise};
    QT_SCRATCH(scratch);
    if (options->gradients && sim->plan->activations.count) {
        qt_probe_results probed;
        QT_TRY(qt_probe(&scratch, sim, PROBES, &probed, error));
        rescaling.importances = probed.importances;
        rescaling.choose = qt_balance_by_importance;
    }
    return qt_rescale(sim, &rescaling, model, stats, error);
}
