/* A power of two is split in halves. Any other length becomes a convolution with a chirp, which is
 * done at a power of two (Bluestein's algorithm). */
#include "core/kernels/fourier.h"

#include <math.h>
#include <string.h>

struct qt_fourier {
    int64_t length;
    int64_t padded;    /* the power of two */
    qt_complex *roots; /* half a turn of its roots of unity */
    qt_complex *chirp; /* NULL if `length` is the power of two */
    qt_complex *filter;
    qt_complex *work;
};

static inline qt_complex times(qt_complex a, qt_complex b) {
    return (qt_complex){a.real * b.real - a.imaginary * b.imaginary,
                        a.real * b.imaginary + a.imaginary * b.real};
}

static inline qt_complex conjugate(qt_complex a) {
    return (qt_complex){a.real, -a.imaginary};
}

static qt_complex clockwise(int64_t part, int64_t whole) {
    double angle = -2 * M_PI * (double)part / (double)whole;
    return (qt_complex){cos(angle), sin(angle)};
}

static void reverse_index_bits(qt_complex *values, int64_t count) {
    for (int64_t index = 1, reversed = 0; index < count; index++) {
        int64_t bit = count / 2;
        for (; reversed & bit; bit /= 2) {
            reversed ^= bit;
        }
        reversed |= bit;
        if (index < reversed) {
            qt_complex moved = values[index];
            values[index] = values[reversed];
            values[reversed] = moved;
        }
    }
}

static void transform_padded(const qt_fourier *fourier, qt_complex *values) {
    int64_t count = fourier->padded;
    reverse_index_bits(values, count);
    for (int64_t half = 1; half < count; half *= 2) {
        int64_t root_step = count / (2 * half);
        for (qt_complex *part = values; part < values + count; part += 2 * half) {
            for (int64_t index = 0; index < half; index++) {
                qt_complex even = part[index];
                qt_complex odd = times(part[half + index], fourier->roots[index * root_step]);
                part[index] = (qt_complex){even.real + odd.real, even.imaginary + odd.imaginary};
                part[half + index] =
                    (qt_complex){even.real - odd.real, even.imaginary - odd.imaginary};
            }
        }
    }
}

static void make_chirp(qt_arena *arena, qt_fourier *fourier) {
    int64_t length = fourier->length;
    int64_t padded = fourier->padded;
    fourier->chirp = QT_NEW_ARRAY(arena, qt_complex, (size_t)length);
    fourier->filter = QT_NEW_ARRAY(arena, qt_complex, (size_t)padded);
    fourier->work = QT_NEW_ARRAY(arena, qt_complex, (size_t)padded);
    qt_complex normalizer = {1 / (double)padded, 0};
    for (int64_t index = 0, square = 0; index < length; index++) {
        fourier->chirp[index] = clockwise(square, 2 * length);
        fourier->filter[index] = times(conjugate(fourier->chirp[index]), normalizer);
        fourier->filter[(padded - index) % padded] = fourier->filter[index];
        square = (square + 2 * index + 1) % (2 * length);
    }
    transform_padded(fourier, fourier->filter);
}

qt_fourier *qt_fourier_create(qt_arena *arena, int64_t length) {
    qt_fourier *fourier = QT_NEW(arena, qt_fourier);
    int64_t least = length & (length - 1) ? 2 * length - 1 : length;
    *fourier = (qt_fourier){.length = length, .padded = 1};
    while (fourier->padded < least) {
        fourier->padded *= 2;
    }
    fourier->roots = QT_NEW_ARRAY(arena, qt_complex, (size_t)fourier->padded / 2);
    for (int64_t index = 0; index < fourier->padded / 2; index++) {
        fourier->roots[index] = clockwise(index, fourier->padded);
    }
    if (fourier->padded != length) {
        make_chirp(arena, fourier);
    }
    return fourier;
}

void qt_fourier_transform(qt_fourier *fourier, qt_complex *values) {
    if (!fourier->chirp) {
        transform_padded(fourier, values);
        return;
    }
    qt_complex *work = fourier->work;
    memset(work, 0, (size_t)fourier->padded * sizeof *work);
    for (int64_t index = 0; index < fourier->length; index++) {
        work[index] = times(values[index], fourier->chirp[index]);
    }
    transform_padded(fourier, work);
    /* Between two conjugations, the forward transform is the inverse one. */
    for (int64_t index = 0; index < fourier->padded; index++) {
        work[index] = conjugate(times(work[index], fourier->filter[index]));
    }
    transform_padded(fourier, work);
    for (int64_t index = 0; index < fourier->length; index++) {
        values[index] = times(conjugate(work[index]), fourier->chirp[index]);
    }
}
