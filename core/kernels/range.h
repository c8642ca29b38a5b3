/* Ranges of values for calibration. Only elements that are finite and above `floor` count, and -0
 * counts as +0, so the order of the elements cannot matter. */
#ifndef QT_KERNELS_RANGE_H
#define QT_KERNELS_RANGE_H

#include <stdint.h>

/* Widens `*min` and `*max`, and adds to `*left_out` how many elements did not count. */
void qt_finite_range(const float *x, int64_t count, float floor, float *min, float *max,
                     int64_t *left_out);

/* Widens a range for each column of a dense matrix. */
void qt_finite_range_columns(const float *x, int64_t rows, int64_t columns, float floor,
                             float *mins, float *maxes);

#endif
