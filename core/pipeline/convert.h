/* The last stage: from a plan and statistics to the quantized model. */
#ifndef QT_PIPELINE_CONVERT_H
#define QT_PIPELINE_CONVERT_H

#include "core/calib/stats/stats.h"
#include "core/pipeline/options.h"
#include "core/sim/state.h"

/* Takes a state with a plan, and with statistics if that needs data. The plan may be replaced by a
 * better one, for a model that computes the same. If there is an evaluator,
 * the evaluation is then whole. The plan's arena owns the results. */
qt_status qt_convert(qt_sim_state *sim, const qt_job_options *options, qt_model **quantized,
                     qt_error *error);

/* About how long that takes, in runs of the float model on the retained samples. */
double qt_conversion_passes(const qt_qconfig *qconfig);

/* Says so if the time limit has cut the work short. */
void qt_warn_if_time_ran_out(void);

#endif
