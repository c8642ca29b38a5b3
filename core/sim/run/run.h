/* Runs a whole model on retained samples: a variant of it, from its inputs or from
 * stored values, with a hook. layerwise/sequential.h is the same a node at a time. */
#ifndef QT_SIM_RUN_RUN_H
#define QT_SIM_RUN_RUN_H

#include "core/data/padding.h"
#include "core/sim/run/store.h"
#include "core/sim/run/variant.h"

/* One batch's run. The hook gets it in place of its context. */
typedef struct {
    void *context; /* the hook's own */
    size_t index;  /* among the request's batches */
    const qt_batch *batch;
    qt_batch_padding padding;
    qt_arena *scratch; /* freed when the run ends */
    void *state;       /* NULL, until the hook sets it */
} qt_batch_run;

/* What need not be computed again: a tensor for each of the request's batches. */
typedef struct {
    qt_value *value;
    const qt_tensor *tensors;
} qt_known_value;
typedef QT_VEC(qt_known_value) qt_known_values;

typedef struct {
    const qt_model *model;
    const qt_program *program; /* of the whole model */
    const qt_batch *batches;
    size_t batch_count;

    /* The rest is optional. */
    const qt_variant *variant;
    qt_known_values known;
    qt_store *store; /* gets the values that it wants */
    qt_tap hook;     /* with `see`, `context` and `interest` only */
    qt_status (*finish)(void *context, const qt_batch_run *run, const qt_tensor *outputs,
                        qt_error *error);
    void *context;     /* of `finish` */
    bool is_noiseless; /* as in a qt_tap */
    bool is_in_order;  /* one batch at a time */
    double share;      /* of the stage that is under way */
} qt_run_request;

qt_status qt_run_batches(const qt_run_request *request, qt_error *error);

/* Runs the request, which has no `finish`, and gives a copy of its batches with their outputs, held
 * or spilled. The arena owns them. */
qt_status qt_run_for_outputs(qt_arena *arena, qt_run_request request, const qt_batch **batches,
                             qt_error *error);

#endif
