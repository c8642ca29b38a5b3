/* The memory of `qtool tune` between runs: a search takes trials from its log, and adds those that
 * it makes. For the main thread. */
#ifndef QT_TUNE_LOG_TRIAL_LOG_H
#define QT_TUNE_LOG_TRIAL_LOG_H

#include "core/tune/log/trial_file.h"
#include "core/tune/trials.h"

typedef struct qt_trial_log qt_trial_log;

/* The arena owns the log. */
qt_status qt_trial_log_open(qt_arena *arena, const char *path, qt_log_subject subject,
                            size_t layer_count, qt_trial_log **log, qt_error *error);

qt_trial_memory qt_trial_log_memory(qt_trial_log *log);

/* Adds to the search the logged trials that it did not come to, so that none is lost. */
qt_status qt_trial_log_replay(const qt_trial_log *log, qt_search *search, qt_error *error);

#endif
