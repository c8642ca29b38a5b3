/* Rescales channels by what their rounding costs at the model's outputs, as gradients measure it.
 * A few narrow channels often carry most of that cost, which no choice of alpha can single out.
 * With the steps held as they are, dividing a channel by s leaves it the noise
 *
 *     A s^2 + B / s^2        A = sum(step^2 importance)           over the activations that hold it
 *                            B = sum(step^2 importance energy)    over the outputs that read it
 *
 * so s falls to (B / A)^(1/4), or until the channel fills a range. It stops sooner once A s^2 is
 * negligible, since a channel that was spread out has less room for new data. Then the steps are
 * found anew. The method is qtool's own, from no paper. */
#include "core/algorithms/finetune/importance.h"
#include "core/algorithms/rescale/rescale.h"
#include "core/calib/stats/ranges.h"

#include <math.h>

enum {
    ROUNDS = 6,
    SAMPLED_ROWS = 128,
};

/* What a channel may reach, against what it has. */
static const float HEADROOM = 1.25F;
/* As a share of the mean noise of a channel. */
static const double NEGLIGIBLE = 0.1;
/* Later algorithms take away some of the weights' error. */
static const double WEIGHT_NOISE_SHARE = 0.5;
/* A Mul costs time in every run, so it must take this share off the whole model's noise. */
static const double WORTH_A_MUL = 0.003;
static const float LEAST_SCALE = 1.0F / 1024;
static const float LEAST_HALF_SCALE = 1.0F / 32;

/* The arrays are by root variable. */
typedef struct {
    qt_channels *channels;
    double *rounding; /* A */
    double *weights;  /* B */
    float *least;     /* the scale at which it would fill a range */
} importance_solver;

static int32_t root_of(const importance_solver *work, const int32_t *ids, int64_t index) {
    return qt_union_find_root(&work->channels->variables, ids[index]);
}

/* By channel; NULL if none was measured. */
static const double *importance_of(const importance_solver *work, const qt_value *value, int axis,
                                   int64_t count) {
    const qt_importance *importance = &work->channels->importances[value->id];
    axis += axis < 0 ? importance->shape.rank : 0;
    bool fits = axis >= 0 && axis < importance->shape.rank && importance->shape.dims[axis] == count;
    return fits ? importance->sums[axis] : NULL;
}

/* Adds to A, and returns the noise. */
static double add_activation(const importance_solver *work, const qt_quantized_channels *quantized,
                             bool keeps_clamp) {
    qt_range whole = {0, 0};
    for (int64_t channel = 0; channel < quantized->count; channel++) {
        float scale = qt_channel_scale(work->channels, quantized->ids[channel]);
        qt_range seen = quantized->seen[channel];
        whole = qt_range_join(whole, (qt_range){seen.min / scale, seen.max / scale});
    }
    qt_range clamp_range = keeps_clamp || !quantized->loses_clamp ? quantized->clamp_range
                                                                  : (qt_range){-INFINITY, INFINITY};
    whole = qt_range_clamp(whole, clamp_range);
    if (quantized->grid.symmetric) {
        whole = (qt_range){-qt_range_reach(whole), qt_range_reach(whole)};
    }
    double step = (whole.max - whole.min) / (quantized->grid.highest - quantized->grid.lowest);
    const double *importance =
        importance_of(work, quantized->value, quantized->axis, quantized->count);
    const qt_importance *probed = &work->channels->importances[quantized->value->id];
    double noise = 0;
    for (int64_t channel = 0; channel < quantized->count; channel++) {
        int32_t root = root_of(work, quantized->ids, channel);
        qt_range seen = quantized->seen[channel];
        if (importance) { /* augmented batches find what calibration has missed */
            seen = qt_range_join(seen, probed->ranges[quantized->axis][channel]);
        }
        seen = qt_range_clamp(seen, clamp_range);
        float fill = QT_MAX(whole.max > 0 ? seen.max / whole.max : 0,
                            whole.min < 0 ? seen.min / whole.min : 0);
        work->least[root] = QT_MAX(work->least[root], HEADROOM * fill);
        double cost = importance ? step * step * importance[channel] : 0;
        work->rounding[root] += cost;
        noise += cost * work->channels->scales[root] * work->channels->scales[root];
    }
    return noise;
}

/* Adds to B, and returns the noise. A depthwise layer's step follows its one input's scale. */
static double add_sink(const importance_solver *work, const qt_scalable_layer *sink) {
    const qt_weight *weight = sink->layer->weight;
    const double *importance =
        importance_of(work, sink->layer->result, sink->result->axis, sink->result->count);
    if (!weight || qt_is_float(weight->grid.dtype) || !importance ||
        sink->input->count == sink->groups) {
        return 0;
    }
    QT_SCRATCH(scratch);
    qt_rows rows = qt_scalable_layer_rows(&scratch, sink, SAMPLED_ROWS);
    float *scales = QT_NEW_ARRAY(&scratch, float, (size_t)sink->input->count);
    double *costs = QT_NEW_ARRAY(&scratch, double, (size_t)sink->groups);
    for (int64_t channel = 0; channel < sink->input->count; channel++) {
        scales[channel] = qt_channel_scale(work->channels, sink->inputs.ids[channel]);
    }
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t first = qt_scalable_layer_first_input(sink, rows.channels[row]);
        float reach = 0;
        for (int64_t input = 0; input < rows.width; input++) {
            const float *taps = rows.weights + (row * rows.width + input) * sink->taps;
            for (int64_t tap = 0; tap < sink->taps; tap++) {
                reach = QT_MAX(reach, fabsf(taps[tap]) * scales[first + input]);
            }
        }
        double step = 2 * reach / (weight->grid.highest - weight->grid.lowest);
        costs[first / rows.width] += step * step * importance[rows.channels[row]];
    }
    double factor =
        WEIGHT_NOISE_SHARE * (double)sink->taps * (double)sink->result->count / (double)rows.count;
    double noise = 0;
    for (int64_t channel = 0; channel < sink->input->count; channel++) {
        double cost = factor * costs[channel / rows.width] * sink->input->energies[channel];
        work->weights[root_of(work, sink->inputs.ids, channel)] += cost;
        noise += cost / scales[channel] / scales[channel];
    }
    return noise;
}

static bool is_scaled(const importance_solver *work, const qt_scale_group *group) {
    for (size_t index = 0; index < group->variables.count; index++) {
        if (work->channels->scales[group->variables.items[index]] != 1) {
            return true;
        }
    }
    return false;
}

/* Fills in the group's figures for the scales as they stand, and returns its noise. */
static double measure_group(const importance_solver *work, const qt_scale_group *group,
                            bool keeps_clamps) {
    for (size_t index = 0; index < group->variables.count; index++) {
        int32_t root = group->variables.items[index];
        work->rounding[root] = work->weights[root] = work->least[root] = 0;
    }
    double noise = 0;
    for (size_t index = 0; index < group->activations.count; index++) {
        noise += add_activation(work, &group->activations.items[index], keeps_clamps);
    }
    for (size_t index = 0; index < group->sinks.count; index++) {
        noise += add_sink(work, group->sinks.items[index]);
    }
    return noise;
}

/* 1 for a group that has to stay: a weight with one scale pays for any change in other ways, and 16
 * bits have nothing to gain. */
static float least_scale(const qt_scale_group *group) {
    float least = LEAST_SCALE;
    for (size_t index = 0; index < group->sinks.count + group->sources.count; index++) {
        const qt_layer *layer = index < group->sinks.count
                                    ? group->sinks.items[index]->layer
                                    : group->sources.items[index - group->sinks.count]->layer;
        if (layer->weight && layer->weight->spec.granularity == QT_PER_TENSOR &&
            qt_layer_channels(layer) > 1) {
            return 1;
        }
        least = layer->stored->constant.dtype == QT_FLOAT16 ? LEAST_HALF_SCALE : least;
    }
    for (size_t index = 0; index < group->activations.count; index++) {
        least = qt_traits(group->activations.items[index].grid.dtype)->bits > 8 ? 1 : least;
    }
    return least;
}

static void put_scales(const importance_solver *work, const qt_scale_group *group,
                       const float *by_variable) {
    for (size_t index = 0; index < group->variables.count; index++) {
        int32_t root = group->variables.items[index];
        work->channels->scales[root] = by_variable ? by_variable[root] : 1;
    }
}

/* Returns the noise that is left. */
static double refine_group(const importance_solver *work, const qt_scale_group *group,
                           double negligible) {
    float *scales = work->channels->scales;
    float floor = least_scale(group);
    for (int round = 0; round < ROUNDS; round++) {
        measure_group(work, group, false);
        for (size_t index = 0; index < group->variables.count; index++) {
            int32_t root = group->variables.items[index];
            double rounding = work->rounding[root];
            if (rounding > 0) {
                double best =
                    sqrt(fmax(sqrt(work->weights[root] / rounding), negligible / rounding));
                scales[root] =
                    fminf(scales[root], fmaxf((float)best, fmaxf(work->least[root], floor)));
            }
        }
    }
    return measure_group(work, group, false);
}

void qt_balance_by_importance(qt_channels *channels, const qt_scale_groups *groups, double alpha) {
    qt_arena *arena = channels->variables.arena;
    size_t count = channels->variables.parents.count;
    importance_solver work = {channels, QT_NEW_ARRAY(arena, double, count),
                              QT_NEW_ARRAY(arena, double, count),
                              QT_NEW_ARRAY(arena, float, count)};
    qt_balance_noise(channels, groups, alpha);
    const float *start = qt_arena_copy(arena, channels->scales, count, sizeof *start);
    double total = 0;
    double variables = 0;
    for (const qt_scale_group *group = groups->items; group < groups->items + groups->count;
         group++) {
        total += measure_group(&work, group, !is_scaled(&work, group));
        variables += (double)group->variables.count;
    }
    for (size_t index = 0; total > 0 && index < groups->count; index++) {
        const qt_scale_group *group = &groups->items[index];
        if (least_scale(group) == 1) {
            continue;
        }
        put_scales(&work, group, NULL);
        double plain = measure_group(&work, group, true);
        put_scales(&work, group, start);
        double noise = refine_group(&work, group, NEGLIGIBLE * total / variables);
        if (plain > 0 && plain - noise < (group->needs_mul ? WORTH_A_MUL * total : 0)) {
            put_scales(&work, group, NULL);
        }
    }
}
