/* Arithmetic on elements. A result may lie where an operand does. */
#ifndef QT_KERNELS_GENERIC_ARITHMETIC_H
#define QT_KERNELS_GENERIC_ARITHMETIC_H

#include "core/kernels/generic/vector.h"

INLINE vector operate(qt_operation operation, vector a, vector b) {
    switch (operation) {
    case QT_ADD:
        return a + b;
    case QT_SUBTRACT:
        return a - b;
    case QT_MULTIPLY:
        return a * b;
    default:
        return a / b;
    }
}

/* `operation` is a constant. */
INLINE void combine_rows(qt_operation operation, const float *a, int64_t a_step, const float *b,
                         int64_t b_step, float *y, int64_t count) {
    /* A repeated operand is read from a vector of its own, so that one loop serves. */
    float repeated[LANES];
    store(repeated, splat(a_step ? *b : *a));
    a = a_step ? a : repeated;
    b = b_step || !a_step ? b : repeated;
    for (; count >= LANES; count -= LANES, a += a_step * LANES, b += b_step * LANES, y += LANES) {
        store(y, operate(operation, load(a), load(b)));
    }
    if (count) {
        store_few(y, operate(operation, load_few(a, (int)count), load_few(b, (int)count)),
                  (int)count);
    }
}

KERNEL void combine(qt_operation operation, const float *a, int64_t a_step, const float *b,
                    int64_t b_step, float *y, int64_t count) {
    UNROLLED for (qt_operation each = QT_ADD; each <= QT_DIVIDE; each++) {
        if (each == operation && count) {
            combine_rows(each, a, a_step, b, b_step, y, count);
        }
    }
}

KERNEL void add_rows(const qt_rectangle *sums, const float *addend, int64_t addend_stride) {
    qt_rectangle own = *sums;
    for (; own.rows; own.rows--, own.values += own.stride, addend += addend_stride) {
        combine_rows(QT_ADD, own.values, 1, addend, 1, own.values, own.columns);
    }
}

INLINE void clamp_row(const float *x, vector low, vector high, float *y, int64_t count) {
    for (; count >= LANES; count -= LANES, x += LANES, y += LANES) {
        store(y, minimum(high, maximum(low, load(x))));
    }
    if (count) {
        store_few(y, minimum(high, maximum(low, load_few(x, (int)count))), (int)count);
    }
}

KERNEL void clamp(const float *x, float low, float high, float *y, int64_t count) {
    clamp_row(x, splat(low), splat(high), y, count);
}

KERNEL void clamp_rows(const qt_rectangle *values, float low, float high) {
    qt_rectangle own = *values;
    for (; own.rows; own.rows--, own.values += own.stride) {
        clamp_row(own.values, splat(low), splat(high), own.values, own.columns);
    }
}

KERNEL void affine(const float *x, float center, float factor, float offset, float *y,
                   int64_t count) {
    for (int64_t index = 0; index < count; index += LANES) {
        vector value = load_up_to(x + index, count - index);
        store_up_to(y + index, (value - center) * factor + offset, count - index);
    }
}

#endif
