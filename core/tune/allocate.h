/* Mixed precision as a knapsack, solved without running anything:
 *
 *     minimize sum of cost(layer, precision), where sum over sources of S(source) <= target noise
 *
 * Moves are taken greedily by gain over cost, and those that later ones made needless are undone.
 * A source that several layers use only goes when all of them are raised, so that is a move too.
 * Where widths are mixed, every layer starts from its narrowest, and the cost is bytes. */
#ifndef QT_TUNE_ALLOCATE_H
#define QT_TUNE_ALLOCATE_H

#include "core/tune/noise_prediction.h"

typedef struct {
    const qt_precision_space *space;
    const qt_noise_sources *sources;
    double noise;         /* to get down to */
    double bytes;         /* the most that may be added; negative to take some away */
    const double *prices; /* by layer: factors on the precision space's costs; or NULL */
} qt_noise_target;

double qt_predict_noise(const qt_noise_sources *sources, const qt_precision_space *space,
                        const qt_precision *precisions);

/* Fills in a precision for each layer: the cheapest that reach the target, or else all that help.
 */
void qt_allocate_precision(const qt_noise_target *target, qt_precision *precisions);

#endif
