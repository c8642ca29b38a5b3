/* Conversion between element types, so that an operator is written once, for doubles or for
 * int64_t, and serves every type. None of it takes an opaque type. Elements may be unaligned. */
#ifndef QT_TENSOR_CAST_H
#define QT_TENSOR_CAST_H

#include "core/tensor/tensor.h"

/* Elements `first` to `first + count` of a tensor. A float becomes an integer by truncation, NaN
 * becomes 0, integers wrap, and float8 saturates. A uint64 keeps its bits in an int64_t. */
void qt_load_doubles(const qt_tensor *tensor, int64_t first, int64_t count, double *values);
void qt_load_integers(const qt_tensor *tensor, int64_t first, int64_t count, int64_t *values);
void qt_load_floats(const qt_tensor *tensor, int64_t first, int64_t count, float *values);
void qt_store_doubles(qt_tensor *tensor, int64_t first, int64_t count, const double *values);
void qt_store_integers(qt_tensor *tensor, int64_t first, int64_t count, const int64_t *values);
void qt_store_floats(qt_tensor *tensor, int64_t first, int64_t count, const float *values);

double qt_tensor_double(const qt_tensor *tensor, int64_t index);
int64_t qt_tensor_integer(const qt_tensor *tensor, int64_t index);

/* An aligned tensor of the given type: `source` shared, if it is one already. */
qt_status qt_tensor_cast(const qt_tensor *source, qt_dtype dtype, qt_tensor *result,
                         qt_error *error);

#endif
