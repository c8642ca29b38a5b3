/* The one verdict on whether the quantized model still does its task. */
#ifndef QT_REPORT_VERDICT_H
#define QT_REPORT_VERDICT_H

#include "core/report/report.h"

/* Sets `verdict` and `verdict_reason`, and warns of a poor one. */
void qt_add_verdict(qt_report *report);

/* "good", "poor" or "unknown". */
const char *qt_verdict_name(qt_verdict verdict);

#endif
