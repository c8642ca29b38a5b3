/* The worst samples as JSON for the page to draw. Each has `origin`, `output` and `fidelity`, and
 * by its kind `pictures` (with boxes over the first), `changes` of class, or two `series` of
 * numbers. */
#ifndef QT_REPORT_FORMATS_SAMPLES_H
#define QT_REPORT_FORMATS_SAMPLES_H

#include "core/report/report.h"

void qt_write_worst_samples(const qt_report *report, qt_text *text);

#endif
