/* Named arrays to batches: matching them to the inputs, and splitting what is stacked. */
#ifndef QT_DATA_INPUTS_ARRAYS_H
#define QT_DATA_INPUTS_ARRAYS_H

#include "core/data/source.h"

typedef struct qt_array qt_array;
struct qt_array {
    const char *name;      /* "" serves the only input */
    qt_dtype dtype;        /* QT_UNDEFINED if qtool has no such type */
    const char *type_name; /* then what it is */
    qt_shape shape;
    void *context;
    /* Fills `piece`, which has the array's type, with the elements from `first` on, in row-major
     * order. */
    qt_status (*read)(const qt_array *array, int64_t first, qt_tensor *piece, qt_error *error);
};
typedef QT_VEC(qt_array) qt_arrays;

/* Between tensors of one type, whose elements may be narrower than a byte. */
void qt_copy_elements(qt_tensor *to, int64_t place, const qt_tensor *from, int64_t first,
                      int64_t count);

/* The tensor is borrowed. */
qt_array qt_array_of(const char *name, qt_tensor *tensor);

/* Whether the input could take the array, whole or in parts. */
bool qt_array_fits(const qt_input *input, const qt_array *array);

/* If no name is that of the only input, and just one is neither another input's nor a label's, it
 * becomes "". */
void qt_unname_lone_array(const qt_inputs *inputs, qt_strings *names);

/* Makes the source yield the batches that the arrays, which live in its arena, hold. */
qt_status qt_serve_arrays(qt_source *source, const qt_arrays *arrays, qt_error *error);

#endif
