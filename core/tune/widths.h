/* Mixing weights of 2, 4 and 8 bits for a budget of size: what each width does to each layer. */
#ifndef QT_TUNE_WIDTHS_H
#define QT_TUNE_WIDTHS_H

#include "core/tune/precision_levels.h"

/* If all of the plan's quantized layers are weights-only, lets them take other widths, down as well
 * as up, and sets the space's `mixes_widths`. The plan has its scales. */
qt_status qt_offer_widths(qt_arena *arena, qt_precision_space *space, qt_error *error);

/* What the plan's weights would take at that average, less what they take now. Scales and zero
 * points count, and a weight that is shared counts once. */
double qt_bytes_to_reach(const qt_plan *plan, double bits_per_weight);

#endif
