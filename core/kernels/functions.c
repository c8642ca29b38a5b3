#include "core/kernels/functions.h"

#include "core/kernels/set.h"

void qt_exp(const float *x, float *y, int64_t count) {
    qt_kernels()->exp(x, y, count);
}

void qt_log(const float *x, float *y, int64_t count) {
    qt_kernels()->log(x, y, count);
}

void qt_erf(const float *x, float *y, int64_t count) {
    qt_kernels()->erf(x, y, count);
}

void qt_tanh(const float *x, float *y, int64_t count) {
    qt_kernels()->tanh(x, y, count);
}

void qt_sigmoid(const float *x, float *y, int64_t count) {
    qt_kernels()->sigmoid(x, y, count);
}
