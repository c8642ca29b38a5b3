/* The discrete Fourier transform of any length, in n log n steps. */
#ifndef QT_KERNELS_FOURIER_H
#define QT_KERNELS_FOURIER_H

#include "core/base/memory.h"

#include <stdint.h>

typedef struct {
    double real;
    double imaginary;
} qt_complex;

/* About what a transform needs for each element of its length. */
#define QT_FOURIER_BYTES (8 * sizeof(qt_complex))

/* Tables and work space for one positive length, in the arena. Not for two threads. */
typedef struct qt_fourier qt_fourier;
qt_fourier *qt_fourier_create(qt_arena *arena, int64_t length);

/* The forward transform, in place. */
void qt_fourier_transform(qt_fourier *fourier, qt_complex *values);

#endif
