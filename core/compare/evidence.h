/* Which of the data's batches count as evidence of fidelity, and what they then show. */
#ifndef QT_COMPARE_EVIDENCE_H
#define QT_COMPARE_EVIDENCE_H

#include "core/compare/compare.h"

typedef struct {
    uint64_t hash;
    uint64_t ordinal;
    unsigned failed_checks;
    const qt_score *scores; /* by output */
} qt_scored_batch;

/* Start with an arena, which owns the rest. */
typedef struct {
    qt_arena *arena;
    QT_VEC(uint64_t) outliers; /* their hashes, in order */
    QT_VEC(qt_scored_batch) batches;
} qt_evidence_log;

typedef struct {
    const qt_model *model; /* float */
    const qt_program *program;
    const qt_qconfig *qconfig;
    qt_dataset *batches;
} qt_data_survey;

/* A first pass over the data. It names the outliers in a warning and notes them in the log, and
 * recognizes the task from a few of the other batches, whatever their order. */
qt_status qt_survey_data(qt_arena *arena, const qt_data_survey *survey, qt_evidence_log *log,
                         const qt_task_spec **task, qt_error *error);

/* False for an outlier, which is left out. Not for two threads. */
bool qt_evidence_add(qt_evidence_log *log, const qt_batch *batch, unsigned failed_checks,
                     const qt_score *scores, size_t count);
/* Counts one batch, and says whether it is usable. */
bool qt_evidence_count(qt_evidence *evidence, unsigned failed_checks);
/* Sets the measurement's evidence, and its outputs' estimates. */
void qt_weigh_evidence(qt_evidence_log *log, qt_measurement *measurement);

#endif
