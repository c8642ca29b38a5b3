/* What happens to a layer's result piece by piece, while the piece is in the cache: the sums and
 * clamps that follow the layer, and the observers. The bits are those of separate passes. */
#ifndef QT_KERNELS_EPILOGUE_H
#define QT_KERNELS_EPILOGUE_H

#include "core/kernels/set.h"

enum {
    QT_EPILOGUE_STEPS = 3, /* a bias, a residual and an activation */
    QT_PIECE = 4096,       /* floats, which fit in the first cache with their addend */
};

/* A sum or, without an addend, a clamp. */
typedef struct {
    const float *addend; /* laid out like the result */
    bool repeats;        /* or it is one row of a product, which serves them all */
    float low;
    float high;
} qt_epilogue_step;

typedef struct {
    const float *result; /* where the whole of it starts */
    int count;
    qt_epilogue_step steps[QT_EPILOGUE_STEPS];
    /* By the count of steps taken: what `see` is to call the result then, or NULL to skip it. */
    const void *watched[QT_EPILOGUE_STEPS + 1];
    void (*see)(void *context, const void *watched, const float *piece, int64_t count);
    void *context;
} qt_epilogue;

/* These two apply an epilogue, which may be NULL, in place. A block of a product has at most
 * QT_PIECE columns; a stretch is of any length, but none of its addends may repeat. */
void qt_finish_block(const qt_epilogue *epilogue, qt_rectangle block);
void qt_finish_stretch(const qt_epilogue *epilogue, float *values, int64_t count);

#endif
