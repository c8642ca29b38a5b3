/* The three transforms of Winograd's F(4x4, 3x3) on the points 0, 1, -1, 2, -2 and infinity, with
 * the vectors along the channels. Each applies one map to the columns, then to the rows. */
#ifndef QT_KERNELS_GENERIC_WINOGRAD_H
#define QT_KERNELS_GENERIC_WINOGRAD_H

#include "core/kernels/generic/vector.h"

INLINE void map_pixels(const vector x[QT_PATCH], vector y[QT_PATCH]) {
    vector near_even = fused(splat(-4), x[2], x[4]);
    vector near_odd = fused(splat(-4), x[1], x[3]);
    vector far_even = x[4] - x[2];
    vector far_odd = x[3] - x[1];
    y[0] = fused(splat(4), x[0] - x[2], far_even);
    y[1] = near_even + near_odd;
    y[2] = near_even - near_odd;
    y[3] = fused(splat(2), far_odd, far_even);
    y[4] = fused(splat(-2), far_odd, far_even);
    y[5] = fused(splat(-4), far_odd, x[5] - x[3]);
}

/* The textbook's factors 1/4, -1/6 and 1/24 are left to map_sums, which has far less to do. */
INLINE void map_taps(const vector x[3], vector y[QT_PATCH]) {
    vector near = x[0] + x[2];
    vector far = fused(splat(4), x[2], x[0]);
    y[0] = x[0];
    y[1] = near + x[1];
    y[2] = near - x[1];
    y[3] = fused(splat(2), x[1], far);
    y[4] = fused(splat(-2), x[1], far);
    y[5] = x[2];
}

/* Gives 24 times the results, so that small integers stay exact. */
INLINE void map_sums(const vector x[QT_PATCH], vector y[QT_PATCH_STEP]) {
    vector near_even = (x[1] + x[2]) * -4.0F;
    vector near_odd = (x[1] - x[2]) * -4.0F;
    vector far_even = x[3] + x[4];
    vector far_odd = x[3] - x[4];
    y[0] = fused(splat(6), x[0], near_even + far_even);
    y[1] = fused(splat(2), far_odd, near_odd);
    y[2] = fused(splat(4), far_even, near_even);
    y[3] = fused(splat(24), x[5], fused(splat(8), far_odd, near_odd));
}

KERNEL void transform_pixels(const float *const *pixels, int64_t channels, float *to,
                             int64_t stride) {
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        vector half[QT_PATCH][QT_PATCH];
        vector x[QT_PATCH];
        vector y[QT_PATCH];
        UNROLLED for (int column = 0; column < QT_PATCH; column++) {
            UNROLLED for (int row = 0; row < QT_PATCH; row++) {
                x[row] = load(pixels[row * QT_PATCH + column] + channel);
            }
            map_pixels(x, y);
            UNROLLED for (int row = 0; row < QT_PATCH; row++) {
                half[row][column] = y[row];
            }
        }
        UNROLLED for (int row = 0; row < QT_PATCH; row++) {
            map_pixels(half[row], y);
            UNROLLED for (int column = 0; column < QT_PATCH; column++) {
                store(to + (row * QT_PATCH + column) * stride + channel, y[column]);
            }
        }
    }
}

/* `row` is a constant, so that only what it needs of the first map is computed. */
INLINE void transform_taps_row(const float *panel, int64_t channels, int row, float *to,
                               int64_t stride) {
    for (int64_t channel = 0; channel < channels; channel++) {
        UNROLLED for (int lane = 0; lane < QT_PANEL; lane += LANES) {
            const float *taps = panel + channel * 9 * QT_PANEL + lane;
            vector half[3];
            vector y[QT_PATCH];
            UNROLLED for (int column = 0; column < 3; column++) {
                vector x[3];
                UNROLLED for (int tap = 0; tap < 3; tap++) {
                    x[tap] = load(taps + (tap * 3 + column) * QT_PANEL);
                }
                map_taps(x, y);
                half[column] = y[row];
            }
            map_taps(half, y);
            UNROLLED for (int column = 0; column < QT_PATCH; column++) {
                store(to + column * stride + channel * QT_PANEL + lane, y[column]);
            }
        }
    }
}

KERNEL void transform_taps(const float *panel, int64_t channels, int row, float *to,
                           int64_t stride) {
    UNROLLED for (int each = 0; each < QT_PATCH; each++) {
        if (each == row) {
            transform_taps_row(panel, channels, each, to, stride);
        }
    }
}

KERNEL void transform_sums(const float *sums, int64_t stride, const float *bias, int64_t channels,
                           float *const *pixels) {
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        vector start = bias ? load_up_to(bias + channel, channels - channel) : splat(0);
        vector half[QT_PATCH_STEP][QT_PATCH];
        vector x[QT_PATCH];
        vector y[QT_PATCH_STEP];
        UNROLLED for (int column = 0; column < QT_PATCH; column++) {
            UNROLLED for (int row = 0; row < QT_PATCH; row++) {
                x[row] = load(sums + (row * QT_PATCH + column) * stride + channel);
            }
            map_sums(x, y);
            UNROLLED for (int row = 0; row < QT_PATCH_STEP; row++) {
                half[row][column] = y[row];
            }
        }
        UNROLLED for (int row = 0; row < QT_PATCH_STEP; row++) {
            map_sums(half[row], y);
            UNROLLED for (int column = 0; column < QT_PATCH_STEP; column++) {
                store(pixels[row * QT_PATCH_STEP + column] + channel, y[column] / 576.0F + start);
            }
        }
    }
}

#endif
