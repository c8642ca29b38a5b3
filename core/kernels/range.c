#include "core/kernels/range.h"

#include "core/kernels/set.h"

void qt_finite_range(const float *x, int64_t count, float floor, float *min, float *max,
                     int64_t *left_out) {
    *left_out += qt_kernels()->range(x, count, floor, min, max);
}

void qt_finite_range_columns(const float *x, int64_t rows, int64_t columns, float floor,
                             float *mins, float *maxes) {
    for (int64_t row = 0; row < rows; row++) {
        qt_kernels()->ranges(x + row * columns, columns, floor, mins, maxes);
    }
}
