/* Checked access to the inputs of operators whose shapes must fit each other. An input that is left
 * out passes every check, and its elements are NULL. */
#ifndef QT_OPS_OPERANDS_H
#define QT_OPS_OPERANDS_H

#include "core/ops/op.h"

qt_status qt_expect_rank(qt_call *call, size_t index, int least, int most);
qt_status qt_expect_shape(qt_call *call, size_t index, qt_shape shape);

/* The elements of a float input of any width, as float32 that lasts for the call. */
qt_status qt_float_operand(qt_call *call, size_t index, const float **values);
qt_status qt_shaped_operand(qt_call *call, size_t index, qt_shape shape, const float **values);

/* Integers of the given shape, each from `least` to `most`. */
qt_status qt_index_operand(qt_call *call, size_t index, qt_shape shape, int64_t least, int64_t most,
                           const int64_t **values);

/* Creates a float32 output whose elements are unset. */
qt_status qt_float_output(qt_call *call, size_t index, qt_shape shape, float **values);
/* Converts an output that has been computed. */
qt_status qt_convert_output(qt_call *call, size_t index, qt_dtype dtype);
/* Zeros that last for the call, in a shape that is checked first. */
qt_status qt_float_scratch(qt_call *call, qt_shape shape, float **values);

/* The position of a string attribute among `words`, which end with NULL. The first is the
 * default. */
qt_status qt_attribute_choice(const qt_node *node, const char *name, const char *const *words,
                              int *choice, qt_error *error);

#endif
