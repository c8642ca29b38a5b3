/* The trials of `qtool tune` as JSON Lines, from which a later run resumes. docs/tuning.md has the
 * format. For the main thread. */
#ifndef QT_PIPELINE_TRIAL_LOG_H
#define QT_PIPELINE_TRIAL_LOG_H

#include "core/improve/search.h"

typedef struct qt_trial_log qt_trial_log;

/* Hashes of all that a trial's result depends on. */
typedef struct {
    uint64_t model;
    uint64_t data;
    uint64_t qconfig;
} qt_log_subject;

/* Reads the file, which must be of this subject, or starts it. The arena owns the log. */
qt_status qt_trial_log_open(qt_arena *arena, const char *path, qt_log_subject subject,
                            size_t layer_count, qt_trial_log **log, qt_error *error);

qt_memory qt_trial_log_memory(qt_trial_log *log);

/* Adds to the search the logged trials that it did not come to, so that none is lost. */
qt_status qt_trial_log_replay(const qt_trial_log *log, qt_search *search, qt_error *error);

#endif
