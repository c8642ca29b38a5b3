/* Loading and storing part of a vector, for sets that have no instructions with masks. */
#ifndef QT_KERNELS_GENERIC_UNMASKED_H
#define QT_KERNELS_GENERIC_UNMASKED_H

#include "core/kernels/generic/vector.h"

INLINE vector load_few(const void *from, int count) {
    vector value = {0};
    memcpy(&value, from, (size_t)count % LANES * sizeof(float));
    return value;
}

INLINE void store_few(void *to, vector value, int count) {
    memcpy(to, &value, (size_t)count % LANES * sizeof(float));
}

#endif
