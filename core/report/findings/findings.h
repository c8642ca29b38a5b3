/* What a report's figures mean, in plain words, and the qconfig lines that act on it. */
#ifndef QT_REPORT_FINDINGS_FINDINGS_H
#define QT_REPORT_FINDINGS_FINDINGS_H

#include "core/report/report.h"

/* Fills in `findings` and `suggested_qconfig`, and warns of outputs that have a problem. */
void qt_add_findings(qt_report *report);

#endif
