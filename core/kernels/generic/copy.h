/* Copies of matrices, plain and transposed. */
#ifndef QT_KERNELS_GENERIC_COPY_H
#define QT_KERNELS_GENERIC_COPY_H

#include "core/kernels/generic/vector.h"

KERNEL void copy(const void *from, int64_t from_stride, int64_t rows, int64_t columns, void *to,
                 int64_t to_stride) {
    for (int64_t row = 0; row < rows; row++) {
        const char *source = (const char *)from + 4 * row * from_stride;
        char *target = (char *)to + 4 * row * to_stride;
        for (int64_t column = 0; column < columns; column += LANES) {
            store_up_to(target + 4 * column, load_up_to(source + 4 * column, columns - column),
                        columns - column);
        }
    }
}

/* Interleaving the two halves of the rows, once for each bit of LANES, transposes them. */
INLINE void transpose_square(const char *from, int64_t from_bytes, int64_t rows, int64_t columns,
                             char *to, int64_t to_bytes) {
    vector square[LANES];
    UNROLLED for (int row = 0; row < LANES; row++) {
        square[row] = row < rows ? load_up_to(from + row * from_bytes, columns) : splat(0);
    }
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vector zipped[LANES];
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            zipped[2 * row] = zip_low(square[row], square[row + LANES / 2]);
            zipped[2 * row + 1] = zip_high(square[row], square[row + LANES / 2]);
        }
        UNROLLED for (int row = 0; row < LANES; row++) {
            square[row] = zipped[row];
        }
    }
    UNROLLED for (int column = 0; column < LANES; column++) {
        if (column < columns) {
            store_up_to(to + column * to_bytes, square[column], rows);
        }
    }
}

KERNEL void transpose(const void *from, int64_t from_stride, int64_t rows, int64_t columns,
                      void *to, int64_t to_stride) {
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t row = 0; row < rows; row += LANES) {
            const char *source = (const char *)from + 4 * (row * from_stride + column);
            char *target = (char *)to + 4 * (column * to_stride + row);
            if (rows - row >= LANES && columns - column >= LANES) {
                transpose_square(source, 4 * from_stride, LANES, LANES, target, 4 * to_stride);
            } else {
                transpose_square(source, 4 * from_stride, rows - row, columns - column, target,
                                 4 * to_stride);
            }
        }
    }
}

#endif
