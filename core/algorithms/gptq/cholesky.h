/* The Cholesky factorization of a Hessian, and solving with it. All is recursive, by halves, so
 * that nearly all the work is in qt_gemm. Matrices are dense and row-major, and a prime transposes.
 * Only the upper triangle of a square one is read or kept. */
#ifndef QT_ALGORITHMS_GPTQ_CHOLESKY_H
#define QT_ALGORITHMS_GPTQ_CHOLESKY_H

#include "core/kernels/gemm.h"
#include <stdint.h>

typedef struct {
    float *data;
    int64_t size;
} qt_cholesky;

/* syrk: adds X X' to the matrix, for a dense X with as many rows. */
void qt_cholesky_add_gram(qt_cholesky gram, qt_matrix x);
/* Completes the lower triangle of such a sum. */
void qt_cholesky_mirror(qt_cholesky gram);

/* potrf: replaces H with R, where R' R = H. No pivot is let fall below `least`. */
void qt_cholesky_factor(qt_cholesky matrix, float least);

/* trsm: replaces B, of [size, width], with the X for which R' X = B. */
void qt_cholesky_solve_transposed(qt_cholesky factor, float *rows, int64_t width);

/* trsm: replaces B with the X for which R X = B, from the last row to the first. `adjust`, if not
 * NULL, may change each row as it is found, and the rows still to come then make up for that. */
typedef void qt_row_adjuster(void *context, int64_t index, float *row);
void qt_cholesky_solve(qt_cholesky factor, float *rows, int64_t width, qt_row_adjuster *adjust,
                       void *context);

/* The same, `group` rows at a time, of which the last may be fewer. `solve` gets each group's own
 * system, R11 X1 = B1 - R12 X2, and replaces its rows with the X1 that it settles for. */
typedef void qt_group_solver(void *context, int64_t first, qt_cholesky factor, float *rows);
void qt_cholesky_solve_groups(qt_cholesky factor, float *rows, int64_t width, int64_t group,
                              qt_group_solver *solve, void *context);

#endif
