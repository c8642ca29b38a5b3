#include "core/algorithms/gptq/cholesky.h"

#include "core/base/checked.h"
#include "core/kernels/gemm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    GRAM_BAND = 128
};

static qt_matrix part(qt_cholesky matrix, int64_t row, int64_t row_end, int64_t column,
                      int64_t column_end) {
    return (qt_matrix){matrix.data + row * matrix.size + column, row_end - row, column_end - column,
                       matrix.size, 1};
}

/* gemm: result -= left right. */
static void subtract_product(qt_matrix left, qt_matrix right, float *result, int64_t stride) {
    float *negated = qt_allocate((size_t)(left.rows * left.columns), sizeof *negated);
    for (int64_t row = 0; row < left.rows; row++) {
        for (int64_t column = 0; column < left.columns; column++) {
            negated[row * left.columns + column] =
                -left.data[row * left.row_stride + column * left.column_stride];
        }
    }
    qt_gemm(qt_dense_matrix(negated, left.rows, left.columns), right, result, stride, true);
    free(negated);
}

static void divide(float *row, int64_t width, float divisor) {
    for (int64_t column = 0; column < width; column++) {
        row[column] /= divisor;
    }
}

/* syrk, in bands of columns that each stop at the diagonal. */
void qt_cholesky_add_gram(qt_cholesky gram, qt_matrix x) {
    for (int64_t first = 0; first < gram.size; first += GRAM_BAND) {
        int64_t end = QT_MIN(first + GRAM_BAND, gram.size);
        qt_gemm(qt_dense_matrix(x.data, end, x.columns),
                qt_transposed(qt_dense_matrix(x.data + first * x.columns, end - first, x.columns)),
                gram.data + first, gram.size, true);
    }
}

void qt_cholesky_mirror(qt_cholesky gram) {
    for (int64_t first = GRAM_BAND; first < gram.size; first += GRAM_BAND) {
        qt_kernels()->transpose(gram.data + first, gram.size, first,
                                QT_MIN(GRAM_BAND, gram.size - first), gram.data + first * gram.size,
                                gram.size);
    }
}

/* potrf on whole rows, which does the trsm for R12 on the way:
 *
 *     [R11 R12] from [H11 H12],  then H22 -= R12' R12 (syrk),  then R22 from H22 */
static void factor_rows(qt_cholesky matrix, int64_t first, int64_t end, float least) {
    if (end - first == 1) {
        float *diagonal = matrix.data + first * (matrix.size + 1);
        *diagonal = QT_MAX(*diagonal, least);
        divide(diagonal, matrix.size - first, sqrtf(*diagonal));
        return;
    }
    int64_t middle = first + (end - first) / 2;
    factor_rows(matrix, first, middle, least);
    subtract_product(qt_transposed(part(matrix, first, middle, middle, end)),
                     part(matrix, first, middle, middle, matrix.size),
                     matrix.data + middle * (matrix.size + 1), matrix.size);
    factor_rows(matrix, middle, end, least);
}

void qt_cholesky_factor(qt_cholesky matrix, float least) {
    QT_ASSERT(matrix.size > 0);
    factor_rows(matrix, 0, matrix.size, least);
}

typedef struct {
    qt_cholesky factor;
    float *rows;
    int64_t width;
    qt_row_adjuster *adjust;
    void *context;
    int64_t group;
    qt_group_solver *solve_group;
} triangular_system;

static void solve_row(const triangular_system *work, int64_t index) {
    float *row = work->rows + index * work->width;
    divide(row, work->width, work->factor.data[index * (work->factor.size + 1)]);
    if (work->adjust) {
        work->adjust(work->context, index, row);
    }
}

/* Takes the solved rows from `solved` on out of the rows from `open` on. */
static void eliminate(const triangular_system *work, qt_matrix coefficients, int64_t solved,
                      int64_t open) {
    subtract_product(
        coefficients,
        qt_dense_matrix(work->rows + solved * work->width, coefficients.columns, work->width),
        work->rows + open * work->width, work->width);
}

/* trsm by forward substitution: R11' X1 = B1, then R22' X2 = B2 - R12' X1. */
static void solve_downwards(const triangular_system *work, int64_t first, int64_t end) {
    int64_t middle = first + (end - first) / 2;
    if (middle == first) {
        solve_row(work, first);
        return;
    }
    solve_downwards(work, first, middle);
    eliminate(work, qt_transposed(part(work->factor, first, middle, middle, end)), first, middle);
    solve_downwards(work, middle, end);
}

static void solve_group(const triangular_system *work, int64_t first, int64_t end) {
    qt_matrix corner = part(work->factor, first, end, first, end);
    qt_cholesky own = {qt_allocate((size_t)(corner.rows * corner.rows), sizeof(float)),
                       corner.rows};
    for (int64_t row = 0; row < own.size; row++) {
        memcpy(own.data + row * own.size, corner.data + row * corner.row_stride,
               (size_t)own.size * sizeof(float));
    }
    work->solve_group(work->context, first, own, work->rows + first * work->width);
    free(own.data);
}

/* trsm by back substitution: R22 X2 = B2, then R11 X1 = B1 - R12 X2. */
static void solve_upwards(const triangular_system *work, int64_t first, int64_t end) {
    int64_t middle = first + qt_divide_up(end - first, work->group) / 2 * work->group;
    if (middle == first) {
        work->solve_group ? solve_group(work, first, end) : solve_row(work, first);
        return;
    }
    solve_upwards(work, middle, end);
    eliminate(work, part(work->factor, first, middle, middle, end), middle, first);
    solve_upwards(work, first, middle);
}

void qt_cholesky_solve_transposed(qt_cholesky factor, float *rows, int64_t width) {
    solve_downwards(&(triangular_system){factor, rows, width}, 0, factor.size);
}

void qt_cholesky_solve(qt_cholesky factor, float *rows, int64_t width, qt_row_adjuster *adjust,
                       void *context) {
    triangular_system work = {factor, rows, width, adjust, context, .group = 1};
    solve_upwards(&work, 0, factor.size);
}

void qt_cholesky_solve_groups(qt_cholesky factor, float *rows, int64_t width, int64_t group,
                              qt_group_solver *solve, void *context) {
    triangular_system work = {
        factor, rows, width, .context = context, .group = group, .solve_group = solve};
    solve_upwards(&work, 0, factor.size);
}
