/* A randomized Hadamard rotation of any size; hadamard.c has the construction. */
#ifndef QT_ALGORITHMS_ROTATE_HADAMARD_H
#define QT_ALGORITHMS_ROTATE_HADAMARD_H

#include "core/base/memory.h"

#include <stdint.h>

/* The same for the same size. The arena owns it. */
typedef struct qt_hadamard qt_hadamard;
const qt_hadamard *qt_rotation_create(qt_arena *arena, int64_t size);

/* Element `index` of a vector is data[index * element_stride + vector * vector_stride]. */
typedef struct {
    float *data;
    int64_t length; /* a multiple of the rotation's size, each run of which is rotated by itself */
    int64_t element_stride;
    int64_t count;
    int64_t vector_stride;
} qt_vectors;

void qt_rotate_vectors(const qt_hadamard *rotation, qt_vectors vectors);

#endif
