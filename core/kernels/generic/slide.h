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

/* What the three taps of a window's row see of one line. The masks zero what lies beside it. */
INLINE void load_taps(const qt_small_slide *slide, int64_t line, int64_t x, int stride,
                      const words masks[3], vector taps[3]) {
    bool inside = line >= 0 && line < slide->down.size;
    UNROLLED for (int tap = 0; tap < 3; tap++) {
        taps[tap] = splat(0);
        if (inside) {
            const float *from = slide->input + line * slide->across.size + x + tap;
            taps[tap] = (vector)((words)load_strided(from, stride, LANES) & masks[tap]);
        }
    }
}

/* Goes down a strip that is one vector wide, and loads each line once. `stride` is a constant. */
INLINE void slide_small_strip(const qt_small_slide *slide, int64_t first, int stride) {
    int64_t x = first * stride - slide->across.before;
    int64_t width = slide->across.positions;
    vector weights[9];
    vector seen[9];
    words masks[3];
    UNROLLED for (int tap = 0; tap < 9; tap++) {
        weights[tap] = splat(slide->weights[tap]);
    }
    UNROLLED for (int tap = 0; tap < 3; tap++) {
        vector along = lane_numbers() * (float)stride + (float)tap;
        vector kept = if_less(along, splat((float)-x), splat(0), (vector) ~(words){0});
        masks[tap] = (words)if_less(along, splat((float)(slide->across.size - x)), kept, splat(0));
    }
    int64_t line = -slide->down.before;
    UNROLLED for (int row = stride; row < 3; row++) {
        load_taps(slide, line++, x, stride, masks, &seen[3 * row]);
    }
    for (int64_t y = 0; y < slide->down.positions; y++) {
        UNROLLED for (int tap = 3 * stride; tap < 9; tap++) {
            seen[tap - 3 * stride] = seen[tap];
        }
        UNROLLED for (int row = 3 - stride; row < 3; row++) {
            load_taps(slide, line++, x, stride, masks, &seen[3 * row]);
        }
        vector sum = splat(slide->start);
        UNROLLED for (int tap = 0; tap < 9; tap++) {
            sum = fused(seen[tap], weights[tap], sum);
        }
        store_up_to(slide->output + y * width + first, sum, width - first);
    }
}

KERNEL void slide_small(const qt_small_slide *slide) {
    qt_small_slide own = *slide;
    for (int64_t first = 0; first < own.across.positions; first += LANES) {
        if (own.stride == 1) {
            slide_small_strip(&own, first, 1);
        } else {
            slide_small_strip(&own, first, 2);
        }
    }
}

#endif
