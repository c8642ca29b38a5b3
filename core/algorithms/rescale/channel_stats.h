/* What a few runs of the float model show about its values, for the rescaling of channels. */
#ifndef QT_ALGORITHMS_RESCALE_CHANNEL_STATS_H
#define QT_ALGORITHMS_RESCALE_CHANNEL_STATS_H

#include "core/sim/state.h"

/* A layer's input or result, seen along the axis of its channels. */
typedef struct {
    int axis; /* from the end if negative */
    int64_t count;
    double *energies; /* each channel's mean square; NULL if no batch reached it */
    int64_t places;   /* how many numbers of each channel that is taken over */
    float *rows;      /* of an input, if asked for: by row and channel */
    int64_t row_count;
    int64_t row_capacity;
} qt_layer_channel_stats;

/* By value id. */
typedef struct {
    qt_shape *shapes; /* when first seen */
    bool *is_shaped;
    qt_tensor *settings;            /* arithmetic on shapes, likewise */
    qt_range **ranges;              /* of the channels that the statistics have too; else NULL */
    qt_layer_channel_stats *inputs; /* these two are by the id of a layer's node */
    qt_layer_channel_stats *results;
} qt_channel_stats;

/* Keeps up to `rows` rows of each layer's input. The arena owns the result. */
qt_status qt_collect_channel_stats(qt_arena *arena, const qt_sim_state *sim, int64_t rows,
                                   qt_channel_stats *observed, qt_error *error);

#endif
