/* From a model, a qconfig and statistics to a plan with all its numbers, algorithms applied. */
#ifndef QT_IMPROVE_FIT_H
#define QT_IMPROVE_FIT_H

#include "core/improve/judge.h"

typedef struct {
    qt_plan *plan;         /* its model is a rescaled copy if an algorithm has made one */
    const qt_stats *stats; /* of the plan's model */
    const qt_judge *judge; /* NULL skips the algorithms */
    qt_score score;        /* of the plan; no outcomes until something has needed it */
} qt_fitting;

/* Takes a fresh plan through the choice of scales and then the qconfig's algorithms, each of which
 * is undone unless it helps. The plan's arena owns all that is made. */
qt_status qt_fit(qt_fitting *fitting, qt_error *error);

bool qt_lists_algorithm(const qt_qconfig *qconfig, qt_algorithm_kind kind);

/* Measures the plan, unless that has been done. */
qt_status qt_fitting_score(qt_fitting *fitting, qt_error *error);

#endif
