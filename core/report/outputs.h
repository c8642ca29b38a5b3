/* The report's rows of outputs. */
#ifndef QT_REPORT_OUTPUTS_H
#define QT_REPORT_OUTPUTS_H

#include "core/report/report.h"

/* One for each output of the reference, or of its file if nothing was run. */
void qt_add_output_rows(qt_report *report);

qt_output_row qt_generation_row(qt_arena *arena, const qt_generation *generation);

#endif
