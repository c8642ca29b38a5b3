/* Transcendental functions of our own, so that every machine and kernel set gives the same bits.
 * `y` may be `x`. */
#ifndef QT_KERNELS_FUNCTIONS_H
#define QT_KERNELS_FUNCTIONS_H

#include <stdint.h>

void qt_exp(const float *x, float *y, int64_t count);
void qt_log(const float *x, float *y, int64_t count);
void qt_erf(const float *x, float *y, int64_t count);
void qt_tanh(const float *x, float *y, int64_t count);
void qt_sigmoid(const float *x, float *y, int64_t count);

#endif
