/* Takes the mean error of each output channel, earlier layers' share included, out of the bias. */
#include "core/base/checked.h"
#include "core/data/padding.h"
#include "core/improve/algorithms.h"
#include "core/improve/linear.h"
#include "core/improve/simulate.h"
#include "core/tensor/cast.h"

#include <math.h>

typedef struct {
    const qt_layer *layer;
    const qt_tensor *exact; /* by feed */
    const qt_tensor *noisy;
    int64_t channels;
} results;

static qt_status add_errors(const results *both, size_t feed, double *sums, double *counts,
                            qt_error *error) {
    const qt_shape *shape = &both->exact[feed].shape;
    int axis = qt_layer_is_convolution(both->layer) ? 1 : shape->rank - 1;
    int64_t run = qt_shape_product(shape, axis + 1, shape->rank);
    qt_arena scratch = {0};
    qt_tensor *floats = qt_arena_tensors(&scratch, 2);
    qt_status status = qt_tensor_cast(&both->exact[feed], QT_FLOAT32, &floats[0], error);
    if (status == QT_OK) {
        status = qt_tensor_cast(&both->noisy[feed], QT_FLOAT32, &floats[1], error);
    }
    const float *exact = floats[0].data;
    const float *noisy = floats[1].data;
    int64_t count = status == QT_OK ? qt_tensor_count(floats) : 0;
    for (int64_t start = 0; start < count; start += run) {
        double sum = 0;
        for (int64_t index = start; index < start + run; index++) {
            sum += exact[index] - noisy[index];
        }
        if (isfinite(sum)) {
            sums[start / run % both->channels] += sum;
            counts[start / run % both->channels] += (double)run;
        }
    }
    qt_arena_free(&scratch);
    return status;
}

static qt_status mean_errors(qt_arena *arena, const results *both, size_t first, size_t end,
                             float **means, qt_error *error) {
    double *sums = QT_NEW_ARRAY(arena, double, (size_t)both->channels);
    double *counts = QT_NEW_ARRAY(arena, double, (size_t)both->channels);
    for (size_t feed = first; feed < end; feed++) {
        if (qt_shape_equal(&both->exact[feed].shape, &both->noisy[feed].shape)) {
            QT_TRY(add_errors(both, feed, sums, counts, error));
        }
    }
    *means = QT_NEW_ARRAY(arena, float, (size_t)both->channels);
    for (int64_t channel = 0; channel < both->channels; channel++) {
        (*means)[channel] = (float)(sums[channel] / QT_MAX(counts[channel], 1));
    }
    return QT_OK;
}

static void drop_padding(qt_arena *scratch, const qt_layer *layer, qt_sample sample,
                         qt_tensor *outputs) {
    for (size_t feed = 0; feed < sample.count && !qt_layer_is_convolution(layer); feed++) {
        qt_feed_padding padding = qt_padding_of(scratch, layer->node->graph, &sample.feeds[feed]);
        qt_tensor_replace(&outputs[feed], qt_without_padding(&padding, &outputs[feed]));
    }
}

static qt_status visit(void *context, qt_sweep *sweep, const qt_node *node, qt_arena *scratch,
                       qt_error *error) {
    qt_layer *layer = ((qt_plan *)context)->steps[node->id].layer;
    if (!layer || !layer->weight || !qt_layer_takes_bias(layer)) {
        return QT_OK;
    }
    qt_sample sample = qt_sweep_sample(sweep);
    qt_tensor *exact = NULL;
    qt_tensor *noisy = NULL;
    QT_TRY(qt_sweep_run(scratch, sweep, node, false, sample.count, &exact, error));
    QT_TRY(qt_sweep_run(scratch, sweep, node, true, sample.count, &noisy, error));
    drop_padding(scratch, layer, sample, exact);
    drop_padding(scratch, layer, sample, noisy);
    results both = {layer, exact, noisy, qt_layer_channels(layer)};
    float *shifts = NULL;
    float *held_out = NULL;
    QT_TRY(mean_errors(scratch, &both, 0, sample.fitting_count, &shifts, error));
    QT_TRY(mean_errors(scratch, &both, sample.fitting_count, sample.count, &held_out, error));
    double size = qt_dot(shifts, shifts, both.channels);
    if (size == 0) {
        return QT_OK;
    }
    /* A mean of few values is partly chance: go as far as the held-out feeds agree. */
    double trust =
        sample.fitting_count < sample.count ? qt_dot(shifts, held_out, both.channels) / size : 1;
    for (int64_t channel = 0; channel < both.channels; channel++) {
        shifts[channel] *= (float)QT_CLAMP(trust, 0, 1);
    }
    if (layer->bias_node) {
        qt_tensor_release(&layer->new_bias); /* it had no part in what was measured */
    }
    return qt_shift_bias(layer, shifts, error);
}

qt_status qt_correct_biases(const qt_fitting *fitting, const qt_algorithm *options,
                            qt_error *error) {
    (void)options;
    return qt_sweep_plan(fitting, &(qt_sweep_visitor){"bias_correction", visit, fitting->plan},
                         error);
}
