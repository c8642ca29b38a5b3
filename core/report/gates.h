/* Gates: limits on a report's figures, given outright or by an earlier report. A figure that was
 * not measured, or comes from a result that is not finite, passes none. */
#ifndef QT_REPORT_GATES_H
#define QT_REPORT_GATES_H

#include "core/report/report.h"

/* NAN where there is none. */
typedef struct {
    double min_sqnr;
    double min_cosine;
    double min_agreement;
    double max_size;
    double min_fidelity;
    double max_kl;
    double min_speed_up;
    bool is_strict;
} qt_limits;

void qt_apply_limits(qt_report *report, const qt_limits *limits);

typedef enum {
    QT_FIGURE_SQNR,
    QT_FIGURE_COSINE,
    QT_FIGURE_TOP1,
    QT_FIGURE_EQUAL,
    QT_FIGURE_FIDELITY,
    QT_FIGURE_KL,
    QT_FIGURE_ACCURACY,
    QT_FIGURE_SIZE,
    QT_FIGURE_DROP,
    QT_FIGURE_SPEED_UP,
} qt_figure;

typedef struct {
    qt_figure figure;
    const char *output; /* whose figure it is; NULL for the model's */
    double value;
    double limit;
    const char *obstacle; /* fails it whatever the value; NULL or "" if there is none */
    const char *remark;   /* may be NULL */
} qt_check;

qt_check qt_check_of_output(const qt_output_row *output, qt_figure figure, double limit);
void qt_add_gate_result(qt_report *report, const char *gate, qt_check check);
const char *qt_figure_value_text(qt_arena *arena, qt_figure figure, double value);

#endif
