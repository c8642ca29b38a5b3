/* A transformer's GELU is near zero for most elements, and its few large results can decide the
 * output. Their share of the squared error does not show that, so an observer may be told to spare
 * them. */
#ifndef QT_CALIB_GELU_H
#define QT_CALIB_GELU_H

#include "core/graph/graph.h"

/* As one operator or spelled out, and perhaps scaled or reshaped since. */
bool qt_comes_from_gelu(const qt_value *value);

#endif
