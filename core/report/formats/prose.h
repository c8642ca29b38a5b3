/* The report in words and small tables, for the formats that people read. Texts are still raw. */
#ifndef QT_REPORT_FORMATS_PROSE_H
#define QT_REPORT_FORMATS_PROSE_H

#include "core/report/report.h"

/* Each gives "-" for NAN. */
const char *qt_decibel_text(qt_arena *arena, double decibels);
const char *qt_percent_text(qt_arena *arena, double share);
const char *qt_fidelity_text(qt_arena *arena, double fidelity);
const char *qt_figure_text(qt_arena *arena, int digits, double number);

/* "1 layer", "2 layers". */
const char *qt_counted(qt_arena *arena, uint64_t count, const char *noun);
const char *qt_size_text(qt_arena *arena, uint64_t bytes);
const char *qt_qconfig_text(qt_arena *arena, const qt_qconfig *qconfig);

/* Safe as the text or an attribute of HTML and XML. */
const char *qt_markup_text(qt_arena *arena, const char *text);

typedef struct {
    const char *label;
    const char *text;
} qt_fact;
typedef QT_VEC(qt_fact) qt_facts;

/* The lines that every format opens with: the verdict, size, qconfig, layers and so on. */
qt_facts qt_report_facts(qt_arena *arena, const qt_report *report);

/* The first row is the heading, and the first column holds names. The rest are the product's own
 * words and numbers. */
typedef struct {
    QT_VEC(qt_strings) rows; /* none if there is nothing to show */
    const char *footnote;    /* "" if there is none */
} qt_table;

/* "-" where an SQNR means nothing. */
const char *qt_output_sqnr_text(qt_arena *arena, const qt_output_row *row);
/* The figures of the output's own kind in a few words; "" if it has none. */
const char *qt_output_detail(qt_arena *arena, const qt_output_row *row);
qt_table qt_output_table(qt_arena *arena, const qt_report *report, size_t max_rows);
/* Of a folder with several. */
qt_table qt_model_table(qt_arena *arena, const qt_report *report);
/* A generator's prompts, with both models' continuations. Every cell is users' text. */
qt_table qt_example_table(qt_arena *arena, const qt_report *report);
/* By their share of the error, or without data by their weights' SQNR. */
qt_table qt_worst_layer_table(qt_arena *arena, const qt_report *report, size_t max_rows);

/* Says how to use the suggested qconfig. */
const char *qt_suggestion_lead(qt_arena *arena, const qt_report *report);

#endif
