/* Scales and zero points that are found during GPTQ; scale_search.c has the method. */
#ifndef QT_ALGORITHMS_GPTQ_SCALE_SEARCH_H
#define QT_ALGORITHMS_GPTQ_SCALE_SEARCH_H

#include "core/algorithms/gptq/cholesky.h"
#include "core/sim/layerwise/linear.h"

/* How many inputs lie under each of the layer's scales if GPTQ searches them, or else 0. */
int64_t qt_searched_group(const qt_linear *linear);

/* `targets` are one group's, as [factor.size, width]. Fills in a scale and a zero point for each of
 * the `width` outputs. */
void qt_search_scales(const qt_weight *weight, qt_cholesky factor, const float *targets,
                      int64_t width, float *scales, float *zero_points);

#endif
