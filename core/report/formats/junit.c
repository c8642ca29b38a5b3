/* JUnit XML: a test case for each output and for each check of a gate. Only gates can fail. */
#include "core/report/formats/formats.h"
#include "core/report/formats/prose.h"
#include "core/report/verdict.h"

static void open_case(qt_text *text, const char *class, const char *name) {
    qt_text_print(text, "    <testcase classname=\"qtool.%s\" name=\"%s\">\n", class,
                  qt_markup_text(text->arena, name));
}

/* With the message as its output, unless an `outcome` element is to carry it. */
static void close_case(qt_text *text, const char *outcome, const char *message) {
    message = qt_markup_text(text->arena, message);
    if (outcome) {
        qt_text_print(text, "      <%s message=\"%s\">%s</%s>\n", outcome, message, message,
                      outcome);
    } else {
        qt_text_print(text, "      <system-out>%s</system-out>\n", message);
    }
    qt_text_print(text, "    </testcase>\n");
}

static const char *figures_of(qt_arena *arena, const qt_output_row *output) {
    const char *detail = qt_output_detail(arena, output);
    qt_text text = {.arena = arena};
    qt_text_print(&text, "%s, fidelity %s%s%s", output->kind,
                  qt_fidelity_text(arena, output->fidelity), *detail ? ", " : "", detail);
    if (qt_sqnr_applies(output->spec)) {
        qt_text_print(&text, ", SQNR %s, cosine %s, largest error %s%s%s",
                      qt_decibel_text(arena, output->sqnr_db),
                      qt_figure_text(arena, 6, output->cosine),
                      qt_figure_text(arena, 3, output->max_error), *output->problem ? "; " : "",
                      output->problem);
    }
    return text.data;
}

void qt_write_junit_report(const qt_report *report, qt_text *text) {
    qt_arena *arena = text->arena;
    const char *counts =
        qt_format(arena, "tests=\"%zu\" failures=\"%zu\" errors=\"0\"",
                  report->outputs.count + report->gates.count, qt_failed_gates(report));
    qt_text_print(text,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites %s>\n"
                  "  <testsuite name=\"%s\" %s skipped=\"%zu\">\n",
                  counts, qt_markup_text(arena, report->title), counts,
                  report->unmeasured ? report->outputs.count : 0);
    qt_text_print(text,
                  "    <properties>\n      <property name=\"verdict\" value=\"%s\"/>\n"
                  "      <property name=\"verdict_reason\" value=\"%s\"/>\n    </properties>\n",
                  qt_verdict_name(report->verdict), qt_markup_text(arena, report->verdict_reason));
    for (size_t index = 0; index < report->gates.count; index++) {
        const qt_gate_result *gate = &report->gates.items[index];
        open_case(text, gate->gate, gate->subject);
        close_case(text, gate->passed != 0 ? NULL : "failure", gate->message);
    }
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *output = &report->outputs.items[index];
        open_case(text, "outputs", output->name);
        close_case(text, report->unmeasured ? "skipped" : NULL,
                   report->unmeasured ? report->unmeasured : figures_of(arena, output));
    }
    qt_text summary = {.arena = arena};
    qt_write_summary(report, &summary);
    qt_text_print(text, "    <system-out>");
    for (const char *line = summary.data; *line; line += strcspn(line, "\n") + 1) {
        qt_text_print(text, "%s\n",
                      qt_markup_text(arena, qt_copy_span(arena, line, strcspn(line, "\n"))));
    }
    qt_text_print(text, "</system-out>\n  </testsuite>\n</testsuites>\n");
}
