/* AWQ: widens the weights W that meet large inputs X, so that rounding harms them less.
 *
 *     s = mean(|X|)^alpha, for the alpha that minimizes |(fake_quantize(W s) / s - W) X|^2
 *
 * After Lin and others, "AWQ: Activation-aware Weight Quantization for LLM Compression and
 * Acceleration", 2023. Here the error is that of each layer that reads X, as a share of its signal,
 * on a sample of rows and output channels; fewer alphas are tried; and a Mul is added where nothing
 * can take up 1 / s, if it pays. The clipping that follows is in range_search/weights.c. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/rescale/alpha_search.h"
#include "core/algorithms/rescale/rescale.h"
#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/calib/observers/observer.h"

#include <math.h>

enum {
    INPUT_ROWS = 128,
    OUTPUT_CHANNELS = 128,
    /* Error feedback protects large inputs too, which nearest codes do not show. After it, layers
     * of distilgpt2 and SmolLM2 are 0.2 dB worse at an alpha of 0.45 than at 0.3, and 0.6 dB at
     * 0.6. */
    ALPHAS_BEFORE_GPTQ = 3,
};

static const float ALPHAS[] = {0.1F, 0.2F, 0.3F, 0.4F, 0.5F, 0.6F, 0.75F};

typedef struct {
    const qt_scalable_layer *scalable;
    qt_rows rows;
    float *inputs; /* by channel and row, filled up with zeros */
    float *scales;
    double signal;
    double errors[OUTPUT_CHANNELS];
} layer_sample;

typedef struct {
    const qt_channels *channels;
    QT_VEC(layer_sample) layers;
} awq_trial;

static bool is_weight_only(const qt_layer *layer) {
    return layer->mode == QT_MODE_WEIGHT_ONLY && !qt_is_float(layer->weight->grid.dtype) &&
           qt_layer_is(layer, QT_LINEAR);
}

static layer_sample take_sample(qt_arena *arena, const qt_scalable_layer *scalable) {
    const qt_layer_channel_stats *input = scalable->input;
    layer_sample layer = {scalable, qt_scalable_layer_rows(arena, scalable, OUTPUT_CHANNELS),
                          QT_NEW_ARRAY(arena, float, (size_t)input->count *INPUT_ROWS),
                          QT_NEW_ARRAY(arena, float, (size_t)input->count)};
    for (int64_t row = 0; row < input->row_count; row++) {
        for (int64_t channel = 0; channel < input->count; channel++) {
            layer.inputs[channel * INPUT_ROWS + row] = input->rows[row * input->count + channel];
        }
    }
    for (int64_t channel = 0; channel < scalable->result->count; channel++) {
        layer.signal += scalable->result->energies[channel] / (double)scalable->result->count;
    }
    return layer;
}

/* Rounds a block to the nearest codes over its whole range, and adds what that does to the rows. */
static void add_errors(const layer_sample *layer, const float *weights, int64_t first, int64_t end,
                       float *restrict sums) {
    const qt_grid *grid = &layer->scalable->layer->weight->grid;
    qt_range range = {0, 0};
    for (int64_t channel = first; channel < end; channel++) {
        float weight = weights[channel] * layer->scales[channel];
        range = (qt_range){QT_MIN(range.min, weight), QT_MAX(range.max, weight)};
    }
    qt_scale code = qt_scale_for(grid, range);
    float lowest = (float)(grid->lowest - code.zero_point);
    float highest = (float)(grid->highest - code.zero_point);
    for (int64_t channel = first; channel < end; channel++) {
        float level = rintf(weights[channel] * layer->scales[channel] / code.scale);
        float error = QT_CLAMP(level, lowest, highest) * code.scale / layer->scales[channel] -
                      weights[channel];
        const float *restrict inputs = layer->inputs + channel * INPUT_ROWS;
        for (int row = 0; row < INPUT_ROWS; row++) {
            sums[row] += error * inputs[row];
        }
    }
}

static void measure_channel(void *context, size_t output, int worker) {
    (void)worker;
    layer_sample *layer = context;
    const qt_spec *spec = &layer->scalable->layer->weight->spec;
    int64_t width = layer->rows.width;
    int64_t block =
        spec->granularity == QT_PER_GROUP && spec->group_size > 0 ? spec->group_size : width;
    float sums[INPUT_ROWS] = {0};
    for (int64_t first = 0; first < width; first += block) {
        add_errors(layer, layer->rows.weights + (int64_t)output * width, first,
                   QT_MIN(first + block, width), sums);
    }
    layer->errors[output] = 0;
    for (int row = 0; row < INPUT_ROWS; row++) {
        layer->errors[output] += (double)sums[row] * sums[row];
    }
}

static double output_error(void *context, bool is_scaled) {
    (void)is_scaled;
    const awq_trial *self = context;
    double total = 0;
    for (size_t index = 0; index < self->layers.count; index++) {
        layer_sample *layer = &self->layers.items[index];
        for (int64_t channel = 0; channel < layer->rows.width; channel++) {
            layer->scales[channel] =
                qt_channel_scale(self->channels, layer->scalable->inputs.ids[channel]);
        }
        qt_parallel_for((size_t)layer->rows.count, measure_channel, layer);
        for (int64_t row = 0; layer->signal > 0 && row < layer->rows.count; row++) {
            total += layer->errors[row] / (layer->signal * (double)layer->rows.count);
        }
    }
    return total;
}

/* The mean magnitude, which a few tokens with huge values do not decide. */
static void note_magnitudes(const qt_channels *channels, const layer_sample *layer,
                            float *magnitudes) {
    for (int64_t channel = 0; channel < layer->rows.width; channel++) {
        float sum = 0;
        for (int row = 0; row < INPUT_ROWS; row++) {
            sum += fabsf(layer->inputs[channel * INPUT_ROWS + row]);
        }
        int32_t root =
            qt_union_find_root(&channels->variables, layer->scalable->inputs.ids[channel]);
        magnitudes[root] = QT_MAX(magnitudes[root], sum);
    }
}

static void choose_scales(qt_channels *channels, const qt_scale_groups *groups, double alpha) {
    float *magnitudes =
        QT_NEW_ARRAY(channels->variables.arena, float, channels->variables.parents.count);
    bool precedes_gptq = qt_lists_algorithm(&channels->plan->qconfig->algorithms, QT_GPTQ);
    qt_alpha_candidates candidates = {magnitudes, NULL, ALPHAS,
                                      precedes_gptq ? ALPHAS_BEFORE_GPTQ : QT_LENGTH(ALPHAS)};
    for (size_t index = 0; index < groups->count; index++) {
        const qt_scale_group *group = &groups->items[index];
        QT_SCRATCH(scratch);
        awq_trial self = {channels};
        for (size_t sink = 0; sink < group->sinks.count; sink++) {
            if (is_weight_only(group->sinks.items[sink]->layer)) {
                QT_PUSH(&scratch, self.layers, take_sample(&scratch, group->sinks.items[sink]));
                note_magnitudes(channels, &self.layers.items[self.layers.count - 1], magnitudes);
            }
        }
        qt_alpha_search search = {&candidates, 1, output_error, &self};
        qt_search_alpha(&scratch, channels, group, alpha, &search);
    }
}

qt_status qt_awq(const qt_sim_state *sim, const qt_algorithm *options, const qt_model **model,
                 const qt_stats **stats, qt_error *error) {
    qt_rescaling rescaling = {.wants = is_weight_only,
                              .multiplies_inputs = true,
                              .rows = INPUT_ROWS,
                              .alpha = options->strength,
                              .choose = choose_scales};
    for (size_t index = 0; index < sim->plan->layers.count; index++) {
        if (is_weight_only(&sim->plan->layers.items[index])) {
            return qt_rescale(sim, &rescaling, model, stats, error);
        }
    }
    return QT_OK;
}
