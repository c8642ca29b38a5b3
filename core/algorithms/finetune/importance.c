/* The diagonal of the Fisher matrix, as in BRECQ. One squared gradient for each element
 * is mostly chance, and fits no other batch, so it is taken to be a product with one factor for
 * each axis, as in Shazeer and Stern, "Adafactor", 2018. That finds the channels that matter, and
 * also a language model's first token, whose huge values would otherwise be all of a block's error.
 */
#include "core/algorithms/finetune/importance.h"

#include "core/calib/stats/ranges.h"
#include "core/kernels/rows.h"

#include <math.h>

/* What few batches found to be of no account may not be so in others. */
static const double LEAST_FACTOR = 0.01;

static void widen(qt_range *ranges, const qt_tensor *value, int axis) {
    QT_SCRATCH(scratch);
    qt_channel_layout layout = qt_channel_layout_of(&value->shape, axis);
    qt_range *found = QT_NEW_ARRAY(&scratch, qt_range, (size_t)layout.channels);
    qt_channel_ranges(value->data, layout, -INFINITY, found);
    for (int64_t index = 0; index < layout.channels; index++) {
        ranges[index] = qt_range_join(ranges[index], found[index]);
    }
}

void qt_importance_add(qt_arena *arena, qt_importance *importance, const qt_tensor *value,
                       const float *gradient) {
    QT_SCRATCH(scratch);
    const qt_shape *shape = &value->shape;
    int64_t count = qt_tensor_count(value);
    float *squares = qt_arena_buffer(&scratch, (size_t)count, sizeof *squares);
    for (int64_t index = 0; index < count; index++) {
        float square = gradient[index] * gradient[index];
        squares[index] = ((const float *)value->data)[index] != 0 ? square : 0;
    }
    double total = qt_row_sum(squares, count);
    if (!isnormal(total)) {
        return;
    }
    if (!importance->count) {
        importance->shape = *shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            importance->sums[axis] = QT_NEW_ARRAY(arena, double, (size_t)shape->dims[axis]);
            importance->ranges[axis] = QT_NEW_ARRAY(arena, qt_range, (size_t)shape->dims[axis]);
        }
    }
    importance->total += total;
    importance->count += (double)count;
    for (int axis = 0; axis < importance->shape.rank; axis++) {
        int64_t size = importance->shape.dims[axis];
        if (shape->rank != importance->shape.rank || shape->dims[axis] != size) {
            importance->shape.dims[axis] = 0;
            continue;
        }
        widen(importance->ranges[axis], value, axis);
        int64_t inner = qt_shape_product(shape, axis + 1, shape->rank);
        for (const float *next = squares; next < squares + count;) {
            for (int64_t index = 0; index < size; index++, next += inner) {
                importance->sums[axis][index] += inner > 1 ? qt_row_sum(next, inner) : *next;
            }
        }
    }
}

double qt_importance_mean(const qt_importance *importance) {
    return importance->count ? importance->total / importance->count : 0;
}

void qt_importance_apply(const qt_importance *importance, const qt_shape *shape, float *numbers) {
    int64_t count = qt_shape_product(shape, 0, shape->rank);
    for (int axis = 0; shape->rank == importance->shape.rank && axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size < 2 || size != importance->shape.dims[axis]) {
            continue;
        }
        QT_SCRATCH(scratch);
        float *factors = qt_arena_buffer(&scratch, (size_t)size, sizeof *factors);
        for (int64_t index = 0; index < size; index++) {
            factors[index] = (float)(LEAST_FACTOR + importance->sums[axis][index] * (double)size /
                                                        importance->total);
        }
        int64_t inner = qt_shape_product(shape, axis + 1, shape->rank);
        for (float *next = numbers; next < numbers + count; next += size * inner) {
            if (inner == 1) {
                qt_row_multiply(factors, next, size);
                continue;
            }
            for (int64_t index = 0; index < size; index++) {
                qt_row_affine(next + index * inner, 0, factors[index], 0, next + index * inner,
                              inner);
            }
        }
    }
}
