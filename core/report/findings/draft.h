/* A finding in the making, and what the finders share. Private to this folder. */
#ifndef QT_REPORT_FINDINGS_DRAFT_H
#define QT_REPORT_FINDINGS_DRAFT_H

#include "core/report/findings/advice.h"
#include "core/report/report.h"

enum {
    QT_AMPLE_DB = 40,         /* above it, no layer is worth a word for its share alone */
    QT_DOMINANT_CHANNEL = 16, /* times the median one, which is then left with half of its 8 bits */
};

#define QT_MUCH_CLIPPED 0.001
#define QT_WEIGHTS_ONLY "{activation: null}"

typedef struct {
    const qt_report *report;
    qt_arena *arena;
    QT_VEC(const qt_layer_row *) rows;
    qt_strings nodes; /* named beside the rows */
    qt_advice advice;
} qt_finding_draft;

/* Picks layers and advises on them. Gives the message, or NULL if there is nothing to say. */
typedef const char *qt_finder(qt_finding_draft *found);

qt_finder qt_find_worst_layers;
qt_finder qt_find_error_between_layers;
qt_finder qt_find_cpu_fallback;
qt_finder qt_find_open_shapes;
qt_finder qt_find_slowness;
qt_finder qt_find_gain_from_auto;
qt_finder qt_find_gain_from_unpacking;

/* False if there is none. */
bool qt_pick_where(qt_finding_draft *found,
                   bool (*applies)(const qt_report *, const qt_layer_row *));
/* The first few, and how many more. */
const char *qt_picked_names(const qt_finding_draft *found);

void qt_advise_layer(qt_finding_draft *found, const qt_layer_row *row, const char *rule);
/* Also for the layer before, if its kernel would go on rounding the same value. */
void qt_advise_float_input(qt_finding_draft *found, const qt_layer_row *row, const char *rule);

/* The worst output's fidelity on the scale of an SQNR, where its bound is QT_POOR_DB; NAN if no
 * output has one. */
double qt_task_decibels(const qt_report *report);

#endif
