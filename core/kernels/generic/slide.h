/* A window over one plane, with the vectors along its lines: depthwise Conv and pooling. */
#ifndef QT_KERNELS_GENERIC_SLIDE_H
#define QT_KERNELS_GENERIC_SLIDE_H

#include "core/kernels/generic/strided.h"

enum {
    STRIPS = 8 /* vectors in flight, enough to hide the latency of their sums */
};

typedef struct {
    const float *input;
    float *output;
    int64_t count;
} strip;

/* `weighted` is a constant, and so is `stride` where it is 1 or 2. */
INLINE void slide_strips(const qt_slide *slide, const strip *strips, int64_t stride,
                         bool weighted) {
    vector results[STRIPS];
    UNROLLED for (int index = 0; index < STRIPS; index++) {
        results[index] = splat(slide->start);
    }
    for (int64_t tap = 0; tap < slide->taps; tap++) {
        int64_t offset = slide->tap_offsets[tap];
        vector weight = splat(weighted ? slide->weights[tap] : 0);
        UNROLLED for (int index = 0; index < STRIPS; index++) {
            vector value = load_strided(strips[index].input + offset, stride, strips[index].count);
            results[index] =
                weighted ? fused(value, weight, results[index]) : maximum(value, results[index]);
        }
    }
    UNROLLED for (int index = 0; index < STRIPS; index++) {
        store_up_to(strips[index].output, results[index], strips[index].count);
    }
}

INLINE void slide_lines(const qt_slide *slide, int64_t stride, bool weighted) {
    strip strips[STRIPS];
    for (int64_t line = 0, x = 0; line < slide->lines;) {
        UNROLLED for (int index = 0; index < STRIPS; index++) {
            if (line == slide->lines) {
                strips[index] = (strip){slide->input + slide->line_offsets[0], slide->output, 0};
                continue;
            }
            strips[index] =
                (strip){slide->input + slide->line_offsets[line] + x * stride,
                        slide->output + line * slide->width + x, QT_MIN(slide->width - x, LANES)};
            x = x + LANES < slide->width ? x + LANES : 0;
            line += x == 0;
        }
        slide_strips(slide, strips, stride, weighted);
    }
}

INLINE void slide_any_stride(const qt_slide *slide, bool weighted) {
    if (slide->stride == 1) {
        slide_lines(slide, 1, weighted);
    } else if (slide->stride == 2) {
        slide_lines(slide, 2, weighted);
    } else {
        slide_lines(slide, slide->stride, weighted);
    }
}

KERNEL void slide_window(const qt_slide *slide) {
    qt_slide own = *slide; /* so that stores to the output cannot be taken to change it */
    if (own.weights) {
        slide_any_stride(&own, true);
    } else {
        slide_any_stride(&own, false);
    }
}

#endif
