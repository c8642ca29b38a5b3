/* The layers, constants and inserted Muls that take up the scales of channels, so that the model
 * computes the same. The arena of the variables owns everything. */
#ifndef QT_ALGORITHMS_RESCALE_LAYERS_H
#define QT_ALGORITHMS_RESCALE_LAYERS_H

#include "core/algorithms/rescale/channel_stats.h"
#include "core/algorithms/rescale/scale_variables.h"

enum {
    QT_MAX_SCALED_ELEMENTS = 1 << 27 /* of a value or a constant */
};

/* A layer whose weight takes up scales: it is multiplied by those of its inputs and divided by
 * those of its outputs. */
typedef struct {
    const qt_layer *layer;
    int64_t groups;
    int64_t taps; /* weights between one input channel and one output channel */
    const qt_layer_channel_stats *input;
    const qt_layer_channel_stats *result;
    qt_scale_map inputs; /* a variable for each channel */
    qt_scale_map outputs;
} qt_scalable_layer;
typedef QT_VEC(qt_scalable_layer *) qt_scalable_layers;

/* A constant that is divided by the scales of its map. */
typedef struct {
    const qt_node *node;
    size_t index;
    qt_scale_map map;
} qt_divided;

/* A place for a Mul, beside a value that must stay as it is. Either it divides the value for the
 * layers that read it, or it restores a value that its layer gives divided. */
typedef struct {
    const qt_value *value;
    qt_dtype dtype;
    qt_scale_map map;
    qt_scalable_layers readers;                /* none if it restores */
    const qt_activation_quantizer *activation; /* the quantizer there; NULL unless static */
} qt_multiplier;

typedef struct {
    const qt_plan *plan;
    qt_channel_stats observed;
    qt_union_find variables;
    qt_scale_map *maps; /* by value id */
    qt_scalable_layers layers;
    QT_VEC(qt_divided) divided;
    QT_VEC(qt_multiplier) multipliers;
    const struct qt_importance *importances; /* by value id, if they were measured; or NULL */
    float *scales;                           /* by root variable, once the variables are final */
} qt_channels;

typedef bool qt_layer_test(const qt_layer *layer);

/* Each adds Muls, and so new variables, where channels are unscalable: at the inputs of the layers
 * that pass the test, or at the quantized results of convolutions. */
void qt_multiply_inputs(qt_channels *channels, qt_layer_test *wants);
void qt_multiply_results(qt_channels *channels);

/* Adds a scalable layer and maps its result, or returns false if it cannot take up scales. */
bool qt_trace_layer(qt_channels *channels, const qt_layer *layer);

/* Some of a layer's output channels, evenly spread, each with all the weights that it sums over. */
typedef struct {
    int64_t count;
    int64_t width;     /* input channels in a group */
    int64_t *channels; /* which output channel each is */
    float *weights;    /* by row, input channel and tap */
} qt_rows;

qt_rows qt_scalable_layer_rows(qt_arena *arena, const qt_scalable_layer *scalable,
                               int64_t max_rows);

/* The first input channel of an output channel's group. */
static inline int64_t qt_scalable_layer_first_input(const qt_scalable_layer *scalable,
                                                    int64_t output) {
    return output / (scalable->result->count / scalable->groups) *
           (scalable->input->count / scalable->groups);
}

/* Has a constant input divided by the map's scales, or else makes those unscalable. */
void qt_divide_constant(qt_channels *channels, const qt_node *node, size_t index, qt_scale_map map);

static inline float qt_channel_scale(const qt_channels *channels, int32_t variable) {
    return channels->scales[qt_union_find_root(&channels->variables, variable)];
}

#endif
