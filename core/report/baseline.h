/* An earlier JSON report as a gate. */
#ifndef QT_REPORT_BASELINE_H
#define QT_REPORT_BASELINE_H

#include "core/report/report.h"

#define QT_DEFAULT_TOLERANCE 1.0

typedef struct cJSON qt_baseline;

/* The arena owns it. */
qt_status qt_baseline_read(qt_arena *arena, const char *path, const qt_baseline **baseline,
                           qt_error *error);

/* Adds a verdict for each figure of the baseline, and the layers that changed. A tolerance of T
 * allows T dB more error, T points less agreement or accuracy, and T percent more size. */
void qt_apply_baseline(qt_report *report, const qt_baseline *baseline, double tolerance);

#endif
