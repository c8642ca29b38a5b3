/* The file behind a tuning log: JSON Lines, which docs/formats.md describes. It is locked while it
 * is open and only grows, a line at a time, so an interruption can spoil only its last line. */
#ifndef QT_TUNE_LOG_TRIAL_FILE_H
#define QT_TUNE_LOG_TRIAL_FILE_H

#include "core/plan/plan.h"

/* Hashes of all that a trial's result depends on. They follow from a version's passes and presets,
 * so only those of the same version can be compared. */
typedef struct {
    uint64_t model;
    uint64_t data;
    uint64_t qconfig;
} qt_log_subject;

typedef struct {
    size_t index; /* among the layers, as the writer's version found them */
    const char *layer;
    const char *precision;
} qt_logged_change;

typedef struct {
    qt_figures figures;
    double integer_share;
    uint32_t skipped; /* as in qt_choice */
    QT_VEC(qt_logged_change) raises;
    const char *version; /* of the qtool that wrote it; this and the line are set by reading */
    size_t line;
} qt_logged_trial;

typedef struct {
    const char *path;
    int descriptor;
    QT_VEC(qt_logged_trial) earlier;
    size_t count; /* of those and the trials added since */
} qt_trial_file;

/* Reads the file or starts it. What this version wrote in it must be of this subject. The arena
 * owns the result. */
qt_status qt_trial_file_open(qt_arena *arena, const char *path, qt_log_subject subject,
                             qt_trial_file **file, qt_error *error);

qt_status qt_trial_file_add(qt_trial_file *file, const qt_logged_trial *trial, bool is_met,
                            qt_error *error);

#endif
