/* Precisions for speed: raising layers where the cost model finds that faster, which can only help
 * their accuracy.
 *
 * Any mode but static costs the same whatever the neighbours do, so each layer has one best of
 * those. Which layers stay static is a local search. Regions pay for conversions at their edges, so
 * its moves turn runs of consecutive layers on or off, of each power of two in length. */
#ifndef QT_TUNE_FASTEST_H
#define QT_TUNE_FASTEST_H

#include "core/tune/precision_levels.h"

/* Gives the space the cost model of its plan, which may be NULL. */
void qt_attach_costs(qt_arena *arena, qt_precision_space *space, const qt_cost_model *costs);
/* Fills in the layers' `slowdowns`, if it has one. */
void qt_find_slowdowns(qt_precision_space *space);

/* The rest is for a space with a cost model. */

qt_form qt_precision_form(const qt_precision_space *space, size_t layer, qt_precision precision);
/* By qt_relative_time. */
double qt_precision_time(const qt_precision_space *space, const qt_precision *precisions);

/* Raises the precisions to the fastest. If `in_float` is given, by node id, it also marks the
 * operators between layers that are faster in float. */
void qt_raise_for_speed(const qt_precision_space *space, qt_precision *precisions, bool *in_float);

#endif
