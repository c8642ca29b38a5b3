/* The part of range_search for values whose logarithm is taken. */
#ifndef QT_ALGORITHMS_RANGE_SEARCH_LOGARITHMS_H
#define QT_ALGORITHMS_RANGE_SEARCH_LOGARITHMS_H

#include "core/sim/state.h"

/* The state's evaluation is that of its plan as it stands. */
qt_status qt_narrow_before_logarithms(const qt_sim_state *sim, qt_error *error);

#endif
