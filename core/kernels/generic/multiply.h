/* A block of a product, as tiles whose sums stay in registers. */
#ifndef QT_KERNELS_GENERIC_MULTIPLY_H
#define QT_KERNELS_GENERIC_MULTIPLY_H

#include "core/kernels/generic/vector.h"

enum {
    TILE_ROWS = 6,
    TILE_COLUMNS = TILE_VECTORS * LANES,
};

typedef struct {
    int64_t row;
    int64_t column;
    const float *upcoming; /* one panel */
} tile_place;

INLINE vector tile_start(const qt_block *block, int64_t row, int64_t column, int64_t count) {
    if (!block->start) {
        return splat(0);
    }
    if (block->starts_rows) {
        return splat(((const float *)block->start)[row]);
    }
    return load_up_to((const float *)block->start + row * block->start_stride + column, count);
}

/* `rows` and `vectors` are constants. */
INLINE void tile(const qt_block *block, tile_place at, int rows, int vectors) {
    const float *left[TILE_ROWS];
    vector sums[TILE_ROWS][TILE_VECTORS];
    int64_t last = block->columns - at.column - (vectors - 1) * LANES;
    int64_t panel_stride = block->panel_stride;
    const float *right = block->right + at.column / QT_PANEL * panel_stride + at.column % QT_PANEL;
    UNROLLED for (int row = 0; row < rows; row++) {
        left[row] = block->left + block->row_offsets[at.row + row];
        UNROLLED for (int part = 0; part < vectors; part++) {
            sums[row][part] = tile_start(block, at.row + row, at.column + part * LANES,
                                         part < vectors - 1 ? LANES : last);
        }
    }

    const int64_t *step = block->step_offsets;
    const int64_t *end = step + block->depth;
    for (int64_t stride = block->step_stride; step < end;
         step++, right += stride, at.upcoming += stride) {
        __builtin_prefetch(at.upcoming, 0, 2);
        vector factors[TILE_VECTORS];
        UNROLLED for (int part = 0; part < vectors; part++) {
            factors[part] =
                load(right + part * LANES / QT_PANEL * panel_stride + part * LANES % QT_PANEL);
        }
        UNROLLED for (int row = 0; row < rows; row++) {
            vector value = splat(left[row][*step]);
            UNROLLED for (int part = 0; part < vectors; part++) {
                sums[row][part] = fused(value, factors[part], sums[row][part]);
            }
        }
    }

    int64_t stride = block->result_stride;
    float *result = (float *)block->result + at.row * stride + at.column;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int part = 0; part < vectors; part++) {
            store_up_to(result + row * stride + part * LANES, sums[row][part],
                        part < vectors - 1 ? LANES : last);
        }
    }
}

INLINE void tile_of_width(const qt_block *block, tile_place at, int rows, int vectors) {
    UNROLLED for (int height = 1; height <= TILE_ROWS; height++) {
        if (height == rows) {
            tile(block, at, height, vectors);
        }
    }
}

KERNEL __attribute__((noinline)) void any_tile(const qt_block *block, int64_t row, int64_t column,
                                               const float *upcoming, int rows, int vectors) {
    tile_place at = {row, column, upcoming}; /* as an argument, it would go through memory */
    UNROLLED for (int width = 1; width <= TILE_VECTORS; width++) {
        if (width == vectors) {
            tile_of_width(block, at, rows, width);
        }
    }
}

KERNEL void multiply(const qt_block *block) {
    int64_t panels = qt_divide_up(block->columns, QT_PANEL);
    int64_t fetched = 0;
    for (int64_t column = 0; column < block->columns; column += TILE_COLUMNS) {
        int vectors = (int)QT_MIN(qt_divide_up(block->columns - column, LANES), TILE_VECTORS);
        for (int64_t row = 0, rows = 0; row < block->rows; row += rows) {
            /* The last two tiles share their rows, because a thin one waits on its own sums. */
            int64_t left = block->rows - row;
            rows = left <= TILE_ROWS ? left : QT_MIN((left + 1) / 2, TILE_ROWS);
            const float *upcoming =
                fetched < panels ? block->upcoming + fetched++ * block->panel_stride : block->right;
            any_tile(block, row, column, upcoming, (int)rows, vectors);
        }
    }
}

#endif
