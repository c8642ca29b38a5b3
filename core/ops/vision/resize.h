/* Resize is linear along each axis, which is all that its backward pass needs. */
#ifndef QT_OPS_VISION_RESIZE_H
#define QT_OPS_VISION_RESIZE_H

#include "core/ops/op.h"

/* `width` taps for each output position. A negative first source asks for extrapolation. */
typedef struct {
    int64_t width;
    int64_t *sources;
    float *weights;
} qt_resize_taps;

/* For a call that has run, in its scratch memory. There are none if that axis stayed as it was. */
qt_status qt_resize_taps_along(qt_call *call, int at, qt_resize_taps *taps);

#endif
