/* GPTQ on one layer; gptq.c has the method. */
#ifndef QT_ALGORITHMS_GPTQ_GPTQ_H
#define QT_ALGORITHMS_GPTQ_GPTQ_H

#include "core/algorithms/gptq/hessian.h"

/* Replaces the layer's codes, the scales that it searches, and its bias if the inputs are centred,
 * unless the old ones do better. */
qt_status qt_gptq_layer(const qt_linear *linear, const qt_hessian *hessian, qt_error *error);

#endif
