/* Float matrix products. Each result is one chain of fused multiply-adds in rising order of the
 * inner index, whatever the kernel set or the thread count. */
#ifndef QT_KERNELS_GEMM_H
#define QT_KERNELS_GEMM_H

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

#endif
