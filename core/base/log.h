/* Warnings, notes and the progress bar, all on standard error. Safe from any thread. */
#ifndef QT_BASE_LOG_H
#define QT_BASE_LOG_H

#include "core/base/text.h"

#include <stdio.h>

typedef enum {
    QT_QUIET,
    QT_NORMAL,
    QT_VERBOSE,
} qt_verbosity;

void qt_log_set_verbosity(qt_verbosity verbosity);

/* Names what the next warnings and notes are about, or NULL. It is borrowed. For the main thread.
 */
void qt_log_set_subject(const char *subject);

/* Each prints one line, with control characters escaped. */
void qt_log_error(const char *format, ...) QT_PRINTF(1, 2);
/* Shown even when quiet. A warning or note is given once, however often it is raised. */
void qt_warn(const char *format, ...) QT_PRINTF(1, 2);
void qt_note(const char *format, ...) QT_PRINTF(1, 2);
/* Shown when verbose. */
void qt_log_detail(const char *format, ...) QT_PRINTF(1, 2);

/* What has been raised so far, for the report. The log owns them. */
const qt_strings *qt_log_warnings(void);
const qt_strings *qt_log_notes(void);

/* For progress.h: a line for a log, and one for a terminal that the next replaces or NULL erases.
 */
void qt_log_status(const char *format, ...) QT_PRINTF(1, 2);
void qt_log_bar(const char *line);

#endif
