#include "core/kernels/gemm.h"

#include "core/base/checked.h"
#include "core/kernels/set.h"
#include "core/kernels/work.h"

#include <stdalign.h>
#include <string.h>

/* A task is a block of the result, summed in slices of the depth. A slice of the right side stays
 * in the nearest caches while the rows pass over it. No size here changes the result. */
enum {
    BLOCK_ROWS = 240,
    BLOCK_COLUMNS = 4 * QT_PANEL,
    BLOCK_DEPTH = 256,
    FEW_ROWS = 24, /* so few do not repay packing the right side */
};

static qt_matrix part_of(qt_matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    return (qt_matrix){m.data + row * m.row_stride + column * m.column_stride, rows, columns,
                       m.row_stride, m.column_stride};
}

static void pack_panel(qt_matrix m, float *panel) {
    if (m.columns < QT_PANEL) {
        memset(panel, 0, (size_t)m.rows * QT_PANEL * sizeof *panel);
    }
    if (m.column_stride == 1) {
        qt_kernels()->copy(m.data, m.row_stride, m.rows, m.columns, panel, QT_PANEL);
    } else if (m.row_stride == 1) {
        qt_kernels()->transpose(m.data, m.column_stride, m.columns, m.rows, panel, QT_PANEL);
    } else {
        for (int64_t column = 0; column < m.columns; column++) {
            qt_kernels()->copy(m.data + column * m.column_stride, m.row_stride, m.rows, 1,
                               panel + column, QT_PANEL);
        }
    }
}

static void pack_panels(qt_matrix m, float *panels) {
    for (int64_t column = 0; column < m.columns && m.rows; column += QT_PANEL) {
        pack_panel(part_of(m, 0, m.rows, column, QT_MIN(QT_PANEL, m.columns - column)),
                   panels + column * m.rows);
    }
}

qt_factor qt_pack(qt_arena *arena, qt_matrix matrix) {
    int64_t columns = qt_divide_up(matrix.columns, QT_PANEL) * QT_PANEL;
    float *panels = qt_arena_buffer(arena, (size_t)(columns * matrix.rows), sizeof(float));
    pack_panels(matrix, panels);
    return (qt_factor){qt_dense_matrix(NULL, matrix.rows, matrix.columns), panels};
}

qt_factor qt_factor_columns(qt_factor factor, int64_t first, int64_t count) {
    factor.matrix.columns = count;
    if (factor.panels) {
        factor.panels += first * factor.matrix.rows;
    } else {
        factor.matrix.data += first * factor.matrix.column_stride;
    }
    return factor;
}

static void expand_panels(const qt_factor *right, const qt_block *block, int64_t step,
                          int64_t column, float *panels) {
    int64_t blocks = qt_divide_up(right->matrix.rows, right->narrow.block);
    int64_t words = qt_divide_up(blocks * right->narrow.block * right->narrow.bits, 32);
    for (int64_t at = 0; at < block->columns; at += QT_PANEL) {
        qt_narrow_panel panel = right->narrow;
        panel.codes += (column + at) * words;
        panel.scales += (column + at) * blocks;
        panel.zeros = panel.zeros ? panel.zeros + (column + at) * blocks : NULL;
        qt_kernels()->expand(panel, step, block->depth, panels + at * block->depth);
    }
}

/* Points the block at its slice of the right side, packing that into `room` if need be. */
static void set_right(qt_block *block, const qt_factor *right, int64_t step, int64_t column,
                      float *room) {
    qt_matrix m = right->matrix;
    block->step_stride = QT_PANEL;
    if (right->panels) {
        block->panel_stride = m.rows * QT_PANEL;
        block->right = right->panels + column * m.rows + step * QT_PANEL;
        block->upcoming = block->right;
        if (step + block->depth < m.rows) {
            block->upcoming += block->depth * QT_PANEL;
        } else if (column + 2 * BLOCK_COLUMNS <= m.columns) {
            block->upcoming = right->panels + (column + BLOCK_COLUMNS) * m.rows;
        }
        return;
    }
    if (right->narrow.codes) {
        expand_panels(right, block, step, column, room);
        block->panel_stride = block->depth * QT_PANEL;
        block->upcoming = block->right = room;
        return;
    }
    m = part_of(m, step, block->depth, column, block->columns);
    if (block->rows <= FEW_ROWS && m.column_stride == 1 && m.columns % QT_PANEL == 0) {
        block->panel_stride = QT_PANEL;
        block->step_stride = m.row_stride;
        block->upcoming = block->right = m.data;
        return;
    }
    pack_panels(m, room);
    block->panel_stride = m.rows * QT_PANEL;
    block->upcoming = block->right = room;
}

/* Part of a table of offsets, or of the one that a stride stands for. */
static const int64_t *offsets_from(const int64_t *table, int64_t stride, int64_t first,
                                   int64_t count, int64_t *room) {
    if (table) {
        return table + first;
    }
    for (int64_t index = 0; index < count; index++) {
        room[index] = (first + index) * stride;
    }
    return room;
}

static void sum_slices(const qt_product *product, qt_block block, int64_t row, int64_t column) {
    alignas(QT_ALIGNMENT) float panels[BLOCK_DEPTH * BLOCK_COLUMNS];
    int64_t rows[BLOCK_ROWS];
    int64_t steps[BLOCK_DEPTH];
    qt_matrix left = product->left;
    block.left = left.data;
    block.row_offsets = offsets_from(product->row_offsets, left.row_stride, row, block.rows, rows);
    int64_t slices = QT_MAX(qt_divide_up(left.columns, BLOCK_DEPTH), 1);
    for (int64_t step = 0; slices; slices--, step += block.depth) {
        block.depth = qt_divide_up(left.columns - step, slices);
        block.step_offsets =
            offsets_from(product->column_offsets, left.column_stride, step, block.depth, steps);
        set_right(&block, &product->right, step, column, panels);
        qt_kernels()->multiply(&block);
        block.start = block.result;
        block.starts_rows = false;
        block.start_stride = block.result_stride;
    }
}

static void multiply_block(void *context, size_t index, int worker) {
    (void)worker;
    const qt_product *product = context;
    int64_t columns = product->right.matrix.columns;
    int64_t across = qt_divide_up(columns, BLOCK_COLUMNS);
    int64_t row = (int64_t)index / across * BLOCK_ROWS;
    int64_t column = (int64_t)index % across * BLOCK_COLUMNS;
    qt_block block = {.rows = QT_MIN(BLOCK_ROWS, product->left.rows - row),
                      .columns = QT_MIN(BLOCK_COLUMNS, columns - column),
                      .start_stride = product->start_stride,
                      .starts_rows = product->starts_rows};
    if (product->start) {
        block.start = (const float *)product->start +
                      (product->starts_rows ? row : row * product->start_stride + column);
    }
    alignas(QT_ALIGNMENT) float sums[BLOCK_ROWS * BLOCK_COLUMNS];
    float *result = product->result;
    int64_t stride = product->result_stride;
    bool transposes = product->transposes_result;
    qt_rectangle place =
        transposes
            ? (qt_rectangle){result + column * stride + row, block.columns, block.rows, stride}
            : (qt_rectangle){result + row * stride + column, block.rows, block.columns, stride};
    block.result = transposes ? sums : place.values;
    block.result_stride = transposes ? BLOCK_COLUMNS : stride;
    sum_slices(product, block, row, column);
    if (transposes) {
        qt_kernels()->transpose(sums, BLOCK_COLUMNS, block.rows, block.columns, place.values,
                                stride);
    }
    qt_finish_block(product->epilogue, place);
}

void qt_multiply(const qt_product *product) {
    qt_matrix left = product->left;
    int64_t columns = product->right.matrix.columns;
    int64_t blocks = qt_divide_up(left.rows, BLOCK_ROWS) * qt_divide_up(columns, BLOCK_COLUMNS);
    double work = (double)QT_MAX(left.rows, FEW_ROWS) * (double)left.columns * (double)columns;
    qt_share_work(blocks, work, multiply_block, (void *)product);
}

void qt_gemm(qt_matrix a, qt_matrix b, float *result, int64_t result_stride, bool accumulate) {
    qt_multiply(&(qt_product){.left = a,
                              .right = {b},
                              .start = accumulate ? result : NULL,
                              .start_stride = result_stride,
                              .result = result,
                              .result_stride = result_stride});
}
