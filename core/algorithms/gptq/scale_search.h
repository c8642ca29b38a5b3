/* The scales and zero points of narrow groups, found during GPTQ; scale_search.c has the method. */
#ifndef QT_ALGORITHMS_GPTQ_SCALE_SEARCH_H
#define QT_ALGORITHMS_GPTQ_SCALE_SEARCH_H

#include "core/algorithms/gptq/cholesky.h"
#include "core/plan/plan.h"

/* The weight's group size if GPTQ searches its scales, or else 0. */
int64_t qt_searched_group(const qt_weight *weight);

/* `targets` are one group's, as [factor.size, width]. Fills in a scale and a zero point for each of
 * the `width` outputs. */
void qt_search_scales(const qt_weight *weight, qt_cholesky factor, const float *targets,
                      int64_t width, float *scales, float *zero_points);

#endif
