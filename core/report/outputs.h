/* The report's rows of outputs. */
#ifndef QT_REPORT_OUTPUTS_H
#define QT_REPORT_OUTPUTS_H

#include "core/report/report.h"

/* One for each output of the reference, or of its file if nothing was run. */
void qt_add_output_rows(qt_report *report);

#endif
