/* For a size of m 2^k with an odd m, a vector x becomes
 *
 *     (I - 2 v v') (C kron H) D x
 *
 * where D holds random signs, H is Sylvester's Hadamard matrix of size 2^k, and C is the Hartley
 * matrix of size m, which is orthogonal for any m and nearly as flat. The reflection in v brings
 * the vector of ones back to itself. So the mean is kept as well as the length, and a
 * LayerNormalization commutes with the rotation just as an RMS normalization does. */
#include "core/algorithms/rotate/hadamard.h"

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/kernels/gemm.h"
#include "core/kernels/rows.h"

#include <math.h>

enum {
    SLAB = 64 /* vectors at a time */
};

struct qt_hadamard {
    int64_t size;
    int64_t odd; /* m */
    float *signs;
    float *hartley; /* over the square root of the size, which normalizes H too */
    float *normal;  /* v */
};

/* (C kron H) x for each column of `columns`, which is overwritten. */
static void transform(const qt_hadamard *self, float *columns, int64_t width, float *result) {
    int64_t run = self->size / self->odd * width;
    for (int64_t half = width; half < run; half *= 2) {
        for (int64_t first = 0; first < self->size * width; first += 2 * half) {
            float *restrict upper = columns + first;
            float *restrict lower = upper + half;
            for (int64_t index = 0; index < half; index++) {
                float sum = upper[index] + lower[index];
                lower[index] = upper[index] - lower[index];
                upper[index] = sum;
            }
        }
    }
    qt_gemm(qt_dense_matrix(self->hartley, self->odd, self->odd),
            qt_dense_matrix(columns, self->odd, run), result, run, false);
}

const qt_hadamard *qt_rotation_create(qt_arena *arena, int64_t size) {
    int64_t odd = size / (size & -size);
    qt_hadamard *self = QT_NEW(arena, qt_hadamard);
    *self = (qt_hadamard){.size = size,
                          .odd = odd,
                          .signs = QT_NEW_ARRAY(arena, float, (size_t)size),
                          .hartley = QT_NEW_ARRAY(arena, float, (size_t)(odd * odd)),
                          .normal = QT_NEW_ARRAY(arena, float, (size_t)size)};
    for (int64_t index = 0; index < size; index++) {
        self->signs[index] = qt_hash_number(0, (uint64_t)index) >> 32 & 1 ? 1 : -1;
    }
    for (int64_t index = 0; index < odd * odd; index++) {
        double angle = 2 * M_PI * (double)(index / odd * (index % odd) % odd) / (double)odd;
        self->hartley[index] = (float)((cos(angle) + sin(angle)) / sqrt((double)size));
    }
    transform(self, qt_arena_copy(arena, self->signs, (size_t)size, sizeof(float)), 1,
              self->normal);
    double length = sqrt(qt_row_squares(self->normal, 1, size));
    qt_row_affine(self->normal, 1, length > 0 ? (float)(1 / length) : 0, 0, self->normal, size);
    return self;
}

static void rotate_slab(const qt_hadamard *self, qt_vectors slab, float *columns, float *result) {
    int64_t width = slab.count;
    for (int64_t row = 0; row < self->size; row++) {
        const float *from = slab.data + row * slab.element_stride;
        for (int64_t vector = 0; vector < width; vector++) {
            columns[row * width + vector] = self->signs[row] * from[vector * slab.vector_stride];
        }
    }
    transform(self, columns, width, result);
    float along[SLAB];
    qt_gemm(qt_dense_matrix(self->normal, 1, self->size),
            qt_dense_matrix(result, self->size, width), along, width, false);
    for (int64_t row = 0; row < self->size; row++) {
        float *to = slab.data + row * slab.element_stride;
        qt_row_add(along, -2 * self->normal[row], result + row * width, width);
        for (int64_t vector = 0; vector < width; vector++) {
            to[vector * slab.vector_stride] = result[row * width + vector];
        }
    }
}

void qt_rotate_vectors(const qt_hadamard *rotation, qt_vectors vectors) {
    QT_SCRATCH(scratch);
    float *columns = qt_arena_buffer(&scratch, (size_t)rotation->size * SLAB, sizeof(float));
    float *result = qt_arena_buffer(&scratch, (size_t)rotation->size * SLAB, sizeof(float));
    for (int64_t first = 0; first < vectors.length; first += rotation->size) {
        for (int64_t vector = 0; vector < vectors.count; vector += SLAB) {
            qt_vectors slab = vectors;
            slab.data += first * vectors.element_stride + vector * vectors.vector_stride;
            slab.count = QT_MIN(SLAB, vectors.count - vector);
            rotate_slab(rotation, slab, columns, result);
        }
    }
}
