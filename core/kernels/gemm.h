/* Float matrix products. Each result is one chain of fused multiply-adds in rising order of the
 * inner index, whatever the kernel set or the thread count. */
#ifndef QT_KERNELS_GEMM_H
#define QT_KERNELS_GEMM_H

#include "core/base/memory.h"
#include "core/kernels/epilogue.h"
#include "core/kernels/set.h"

#include <stdbool.h>
#include <stdint.h>

/* Element (row, column) is data[row * row_stride + column * column_stride]. */
typedef struct {
    const float *data;
    int64_t rows;
    int64_t columns;
    int64_t row_stride;
    int64_t column_stride;
} qt_matrix;

static inline qt_matrix qt_dense_matrix(const float *data, int64_t rows, int64_t columns) {
    return (qt_matrix){data, rows, columns, columns, 1};
}

static inline qt_matrix qt_transposed(qt_matrix m) {
    return (qt_matrix){m.data, m.columns, m.rows, m.column_stride, m.row_stride};
}

/* result = a x b, or with `accumulate`, the chains start from what the result holds. */
void qt_gemm(qt_matrix a, qt_matrix b, float *result, int64_t result_stride, bool accumulate);

/* The right side of products. One that serves many is worth packing once. */
typedef struct {
    qt_matrix matrix;    /* without data once packed */
    const float *panels; /* NULL if it is not; the layout is the same for every kernel set */
    /* Or the first of its panels of narrow codes, which a product expands a slice at a time. */
    qt_narrow_panel narrow;
} qt_factor;

qt_factor qt_pack(qt_arena *arena, qt_matrix matrix);
/* Some of its columns, from a multiple of QT_PANEL on. Not for narrow codes. */
qt_factor qt_factor_columns(qt_factor factor, int64_t first, int64_t count);

/* result = start + left x right. */
typedef struct {
    qt_matrix left;
    /* Where given, these replace the strides of `left`: they hold the offset of each row and of
     * each column. A convolution reads its windows in place that way. */
    const int64_t *row_offsets;
    const int64_t *column_offsets;
    qt_factor right;
    const void *start;    /* NULL for zeros; it may be the result, unless that is transposed */
    int64_t start_stride; /* 0 repeats one row */
    bool starts_rows;     /* `start` holds one float for each row */
    void *result;
    int64_t result_stride;
    bool transposes_result;
    const qt_epilogue *epilogue; /* or NULL */
} qt_product;

void qt_multiply(const qt_product *product);

#endif
