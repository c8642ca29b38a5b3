/* What a model is asked to compute: the shapes of its values, and how often each node runs. They
 * are inferred from the shapes of a few batches. Only where that leaves some unknown, as with
 * branches and loops, is the model run. The arena owns the result. */
#ifndef QT_COST_WORKLOAD_H
#define QT_COST_WORKLOAD_H

#include "core/data/dataset.h"
#include "core/plan/plan.h"

enum {
    QT_LAST_CACHE_BYTES = 20 << 20
};

typedef struct {
    qt_shape *shapes; /* by value id, constants included */
    double *runs;     /* by node id */
} qt_traced_run;

typedef struct {
    QT_VEC(qt_traced_run) runs;
    bool is_assumed; /* some sizes are guesses, for want of data */
} qt_workload;

/* There may be no batches. */
qt_workload qt_find_workload(qt_arena *arena, const qt_plan *plan, const qt_batch *batches,
                             size_t count);

/* Whether it looks tokens up in a table, and ends in a layer that scores each of them. */
bool qt_is_language_model(const qt_plan *plan);
/* Whether it is one with a cache and no encoder. Its data is running text, but its time goes into
 * one token after another, so that is its workload whatever the batches are. */
bool qt_continues_text(const qt_plan *plan);

#endif
