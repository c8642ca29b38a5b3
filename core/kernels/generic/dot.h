/* Products of quads: the two kernels that use `dot`. */
#ifndef QT_KERNELS_GENERIC_DOT_H
#define QT_KERNELS_GENERIC_DOT_H

#include "core/kernels/generic/strided.h"

INLINE words repeated(uint32_t quad) {
    return (words){0} + quad;
}

typedef struct {
    const qt_quad_block *block;
    int64_t row;
    int64_t column;
} quad_place;

/* `rows` and `vectors` are constants. The place is read again after the loop, which has no
 * registers to spare. */
INLINE void quad_tile(const volatile quad_place *place, int rows, int vectors) {
    const qt_quad_block *block = place->block;
    int64_t first = place->row;
    int64_t column = place->column;
    const uint32_t *left[DOT_ROWS];
    words sums[DOT_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        left[row] = block->left + block->row_offsets[first + row];
        UNROLLED for (int part = 0; part < vectors; part++) {
            sums[row][part] = (words)load(block->start + column + part * LANES);
        }
    }

    /* A tile starts where a panel does, or lies inside one. */
    int64_t panel = block->steps * QT_PANEL;
    const uint32_t *right = block->right + column / QT_PANEL * panel + column % QT_PANEL;
    const int64_t *step = block->step_offsets;
    for (const int64_t *end = step + block->steps; step < end; step++, right += QT_PANEL) {
        words factors[TILE_VECTORS];
        UNROLLED for (int part = 0; part < vectors; part++) {
            factors[part] =
                (words)load(right + part * LANES / QT_PANEL * panel + part * LANES % QT_PANEL);
        }
        UNROLLED for (int row = 0; row < rows; row++) {
            words quad = repeated(left[row][*step]);
            UNROLLED for (int part = 0; part < vectors; part++) {
                sums[row][part] = dot(sums[row][part], quad, factors[part]);
            }
        }
    }

    int64_t stride = place->block->sums_stride;
    uint32_t *result = place->block->sums + place->row * stride + place->column;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int part = 0; part < vectors; part++) {
            store(result + row * stride + part * LANES, (vector)sums[row][part]);
        }
    }
}

KERNEL __attribute__((noinline)) void any_quad_tile(const quad_place *place, int64_t rows,
                                                    int64_t vectors) {
    UNROLLED for (int width = 1; width <= TILE_VECTORS; width++) {
        UNROLLED for (int height = 1; height <= DOT_ROWS; height++) {
            if (width == vectors && height == rows) {
                quad_tile(place, height, width);
            }
        }
    }
}

KERNEL void multiply_quads(const qt_quad_block *block) {
    for (int64_t column = 0; column < block->columns; column += TILE_VECTORS * LANES) {
        int64_t vectors = QT_MIN(qt_divide_up(block->columns - column, LANES), TILE_VECTORS);
        for (int64_t row = 0, rows = 0; row < block->rows; row += rows) {
            int64_t left = block->rows - row; /* the last two tiles share them, as with floats */
            rows = left <= DOT_ROWS ? left : QT_MIN((left + 1) / 2, DOT_ROWS);
            any_quad_tile(&(quad_place){block, row, column}, rows, vectors);
        }
    }
}

/* `stride` is a constant where it is 1 or 2, and so is `steps` where it is 3. A line's last vector
 * runs into the next line, which then overwrites that part. */
INLINE void slide_quad_lines(qt_quad_slide slide, int64_t stride, int64_t steps) {
    for (int64_t line = 0; line < slide.lines; line++) {
        for (int64_t x = 0; x < slide.width; x += LANES) {
            const float *input = (const float *)slide.input + slide.line_offsets[line] + x * stride;
            words sums = repeated(slide.start);
            for (int64_t step = 0; step < steps; step++) {
                vector quads = load_strided(input + slide.step_offsets[step], stride,
                                            QT_MIN(slide.width - x, LANES));
                sums = dot(sums, (words)quads, repeated(slide.weights[step * QT_PANEL]));
            }
            store(slide.sums + line * slide.width + x, (vector)sums);
        }
    }
}

KERNEL void slide_quads(const qt_quad_slide *slide) {
    if (slide->stride == 1 && slide->steps == 3) {
        slide_quad_lines(*slide, 1, 3);
    } else if (slide->stride == 1) {
        slide_quad_lines(*slide, 1, slide->steps);
    } else if (slide->stride == 2) {
        slide_quad_lines(*slide, 2, slide->steps);
    } else {
        slide_quad_lines(*slide, slide->stride, slide->steps);
    }
}

#endif
