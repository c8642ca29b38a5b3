/* The report's `speed`: the cost model's estimate for the plan that was written, and for what the
 * user might write instead. Speed-ups are against the float model, on one thread. */
#ifndef QT_REPORT_SPEED_H
#define QT_REPORT_SPEED_H

#include "core/data/dataset.h"
#include "core/plan/plan.h"

typedef struct qt_speed {
    double speed_up;             /* the least of the next */
    double by_cpu[QT_CPU_COUNT]; /* NAN for a class that the qconfig or the target leaves out */
    bool is_assumed;             /* some sizes are guesses */
    double *layer_times;         /* by layer: its kernel's, as a share of its float kernel's */
    double if_unpacked;          /* with `unpack_at_load`; NAN where that does not apply */
    double if_auto;              /* likewise with the preset auto, before it tunes */
    double bytes_saved_by_auto;
} qt_speed;

/* What --runtime found. */
typedef struct {
    const char *version;
    const char *refusal;  /* the runtime's message; NULL if it runs the model */
    double float_seconds; /* for one feed; NAN if they were not timed */
    double quantized_seconds;
} qt_runtime_trial;

/* NAN without a trial or its times. */
double qt_measured_speed_up(const qt_runtime_trial *trial);

/* NULL if the target has no costs. There may be no batches. The arena owns the result. */
const qt_speed *qt_estimate_speed(qt_arena *arena, const qt_plan *plan, const qt_batch *batches,
                                  size_t count);

/* As in "estimated at 1.4 times float's on avx2, 2.3 on vnni". */
const char *qt_speed_text(qt_arena *arena, const qt_speed *speed);

#endif
