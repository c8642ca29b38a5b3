/* The stages that a job's chains add: text for a model that has no data, calibration of decoders on
 * their own answers, and judging by generating. */
#ifndef QT_PIPELINE_PARTS_GENERATING_H
#define QT_PIPELINE_PARTS_GENERATING_H

#include "core/pipeline/parts/parts.h"

/* Whether the part's chain can write its own text, and has a use for it. */
bool qt_writes_own_text(const qt_parts *parts, const qt_part *part);
/* Sets its statistics. */
qt_status qt_calibrate_on_own_text(qt_parts *parts, qt_part *part, qt_error *error);

/* Sets the statistics of each part that `is_fed_answers`, if the part that starts its chain has
 * retained samples. The validation batches among those are spared for judging. */
qt_status qt_calibrate_on_answers(qt_parts *parts, qt_error *error);

/* Of each chain that has evaluation data or retained samples, and that qtool can run. The parts
 * have their reports, and one whose chain is not judged keeps its own verdict. */
qt_status qt_judge_chains(qt_parts *parts, qt_generations *generations, qt_error *error);

#endif
