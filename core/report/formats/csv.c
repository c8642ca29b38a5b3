/* The layers, one on a row. A table has no top to put the verdict at, so each row ends with it. */
#include "core/report/fields.h"
#include "core/report/formats/formats.h"
#include "core/report/verdict.h"

/* A spreadsheet would run text that starts like a formula, so that gets an apostrophe first. */
static void add_text(qt_text *text, const char *cell) {
    cell = qt_printable(text->arena, cell);
    char first = cell[strspn(cell, " ")];
    qt_text_print(text, "\"%s", first && strchr("=+-@", first) ? "'" : "");
    for (; *cell; cell++) {
        qt_text_add(text, "\"", *cell == '"');
        qt_text_add(text, cell, 1);
    }
    qt_text_print(text, "\"");
}

void qt_write_csv_report(const qt_report *report, qt_text *text) {
    for (const qt_field *field = qt_layer_fields; field->name; field++) {
        qt_text_print(text, "%s,", field->name);
    }
    qt_text_print(text, "verdict,verdict_reason\r\n");
    for (size_t index = 0; index < report->layers.count; index++) {
        for (const qt_field *field = qt_layer_fields; field->name; field++) {
            const char *value = qt_field_value(text->arena, field, &report->layers.items[index]);
            if (value && field->kind == QT_FIELD_TEXT) {
                add_text(text, value);
            } else if (value) {
                qt_text_print(text, "%s", value);
            }
            qt_text_print(text, ",");
        }
        qt_text_print(text, "\"%s\",", qt_verdict_name(report->verdict));
        add_text(text, report->verdict_reason);
        qt_text_print(text, "\r\n");
    }
}
