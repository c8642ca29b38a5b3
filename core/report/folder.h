/* One report for the models of a folder. */
#ifndef QT_REPORT_FOLDER_H
#define QT_REPORT_FOLDER_H

#include "core/report/report.h"

/* From the models' own, which have their titles and sizes, and get their findings here. It has all
 * of their layers and outputs, and an output for each generation. What cannot be added up is as the
 * largest model has it, and the speed is the least. The verdict and gates are still to be added. */
qt_report *qt_join_reports(qt_arena *arena, qt_reports models, qt_generations generations);

#endif
