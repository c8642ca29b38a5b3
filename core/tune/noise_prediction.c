#include "core/tune/noise_prediction.h"

#include "core/base/checked.h"

#include <math.h>

/* Noise goes with the square of the step between codes. */
double qt_weight_noise_factor(const qt_noise_source *source, const qt_precision_space *space,
                              qt_precision precision) {
    for (size_t index = 0; space->mixes_widths && index < source->users.count; index++) {
        size_t layer = source->users.items[index].layer;
        if (!qt_follows_output_layer(&space->plan->layers.items[layer])) {
            return space->layers[layer].noise_factors[precision];
        }
    }
    const qt_weight *weight = source->weight;
    double codes = weight->grid.highest - weight->grid.lowest;
    double raised = codes;
    if (precision >= QT_PRECISION_WEIGHTS_16) {
        return 0;
    }
    if ((precision == QT_PRECISION_WEIGHTS_ONLY || precision == QT_PRECISION_GROUPS) &&
        weight->spec.reduce_range != QT_REDUCE_ALWAYS) {
        raised = QT_MAX(codes, 254);
    } else if (precision >= QT_PRECISION_WEIGHTS_8) {
        raised = QT_MAX(codes, 128);
    }
    return (codes / raised) * (codes / raised);
}

void qt_user_counts_add(qt_user_counts *counts, const qt_noise_source *source,
                        const qt_precision_space *space, qt_noise_user user, qt_precision precision,
                        int count) {
    const qt_layer *layer = &space->plan->layers.items[user.layer];
    if (space->mixes_widths && qt_follows_output_layer(layer)) {
        return;
    }
    const qt_activation_quantizer *input = layer->input;
    bool is_reader = input && input->scale_owner == source->activation;
    counts->at_precision[precision] += count;
    QT_ASSERT(counts->at_precision[precision] >= 0);
    counts->dynamic_readers += precision == QT_PRECISION_DYNAMIC && is_reader ? count : 0;
    counts->other_observers += precision == QT_PRECISION_OBSERVER && !user.is_producer ? count : 0;
}

qt_user_counts qt_user_counts_of(const qt_noise_source *source, const qt_precision_space *space,
                                 const qt_precision *precisions) {
    qt_user_counts counts = {0};
    for (size_t index = 0; index < source->users.count; index++) {
        qt_noise_user user = source->users.items[index];
        qt_user_counts_add(&counts, source, space, user, precisions[user.layer], 1);
    }
    return counts;
}

static double activation_noise(const qt_user_counts *counts, const qt_noise_source *source,
                               const qt_precision_space *space) {
    /* There, the operators around a float layer go on rounding. */
    bool stays_beside_float = space->plan->qconfig->target.placement == QT_PLACE_EVERYWHERE;
    bool is_static =
        !source->users.count || (stays_beside_float && counts->at_precision[QT_PRECISION_FLOAT]);
    for (qt_precision precision = QT_PRECISION_NONE; precision < QT_PRECISION_DYNAMIC;
         precision++) {
        is_static |= counts->at_precision[precision] > 0;
    }
    if (is_static) {
        return counts->other_observers ? source->noise_by_observer : source->noise;
    }
    return counts->dynamic_readers ? source->noise_if_dynamic : 0;
}

double qt_user_counts_noise(const qt_user_counts *counts, const qt_noise_source *source,
                            const qt_precision_space *space) {
    if (!source->weight) {
        return activation_noise(counts, source, space);
    }
    double factor = 0;
    for (qt_precision precision = QT_PRECISION_NONE; precision < QT_PRECISION_COUNT; precision++) {
        factor = counts->at_precision[precision]
                     ? fmax(factor, qt_weight_noise_factor(source, space, precision))
                     : factor;
    }
    return source->noise * factor;
}

double qt_source_noise(const qt_noise_source *source, const qt_precision_space *space,
                       const qt_precision *precisions) {
    qt_user_counts counts = qt_user_counts_of(source, space, precisions);
    return qt_user_counts_noise(&counts, source, space);
}
