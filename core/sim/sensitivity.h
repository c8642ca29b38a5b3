/* The sensitivity table. A row is a source of error: a quantizer for the tuner, a layer for the
 * report. Its sensitivity is what it alone does to the outputs y of the float model,
 *
 *     S = sum over outputs of the noise in their fidelity (see fidelity/score.h)
 *
 * or, for a budget of SQNR, of |y' - y|^2 / |y|^2.
 *
 * One run for each row is the usual way, and costs layers x layers. Here the work is bounded by a
 * number of inferences. Neighbouring rows are run as a group, from the last cut ahead of them; the
 * noisiest groups are divided first; and the rows of a group that stays whole share its noise by
 * their local errors. */
#ifndef QT_SIM_SENSITIVITY_H
#define QT_SIM_SENSITIVITY_H

#include "core/fidelity/task.h"
#include "core/sim/profile.h"
#include "core/sim/run/run.h"

typedef struct {
    const qt_node *node; /* the first whose inputs or results it changes */
    double local_error;  /* the noise ratio where it arises */
    double noise;
    bool is_estimated; /* it was not run alone */
} qt_sensitivity_row;

/* Sets the run's variant, or its hook, so that the rows from `first` up to before `end`
 * are on. The arena lasts for the run. */
typedef qt_status qt_rows_switch(void *context, size_t first, size_t end, qt_arena *arena,
                                 qt_run_request *run, qt_error *error);

typedef struct {
    /* The float model on the batches to measure by, with a hook that finds the local errors. */
    qt_run_request run;
    const qt_task_spec *task; /* NULL for the pooled error */
    const double *weights;    /* of the batches; NULL for equal ones */
    const qt_profile *profile;
    double work;    /* the most, as the profile counts it */
    bool wants_all; /* so no group is run if that allows for running each row alone */
} qt_sensitivity_request;

typedef struct qt_sensitivity qt_sensitivity;

/* How many batches leave work for running rows at all of these nodes alone. */
double qt_sensitivity_batches(const qt_profile *profile, const qt_sensitivity_row *rows,
                              size_t count, double work);
/* Of one inference. */
double qt_inference_work(const qt_profile *profile);

/* Makes the request's run. The arena owns the table, and what the request points to must last. */
qt_status qt_sensitivity_create(qt_arena *arena, const qt_sensitivity_request *request,
                                qt_sensitivity **table, qt_error *error);
/* The rows are in the order of the graph, and stay the caller's. Divides them once. */
qt_status qt_sensitivity_set_rows(qt_sensitivity *table, qt_sensitivity_row *rows, size_t count,
                                  qt_rows_switch *turn_on, void *context, qt_error *error);

/* Divides the groups with more noise than `level`, as far as the work goes. */
qt_status qt_sensitivity_refine(qt_sensitivity *table, double level, qt_error *error);

/* The noise of a variant that changes nothing ahead of the node; NAN if no work is left for it. */
qt_status qt_sensitivity_of(qt_sensitivity *table, const qt_node *node, const qt_variant *variant,
                            double *noise, qt_error *error);

#endif
