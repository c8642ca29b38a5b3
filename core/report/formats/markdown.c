/* A short report for a pull request. */
#include "core/base/checked.h"
#include "core/report/formats/formats.h"
#include "core/report/formats/prose.h"
#include "core/report/formats/tuning.h"

enum {
    MAX_ROWS = 10,
    MAX_ITEMS = 30,
};

/* GitHub makes links of addresses, @names and #numbers even when they are escaped. A space of no
 * width breaks them up. */
static bool starts_link(const char *at, const char *start) {
    return *at == '@' || *at == '#' || (*at == ':' && at[1] && at[1] != ' ') ||
           (*at == '.' && at - start >= 3 && !strncasecmp(at - 3, "www", 3));
}

static const char *escaped(qt_arena *arena, const char *raw) {
    qt_text safe = {.arena = arena};
    const char *start = qt_printable(arena, raw);
    for (const char *at = start; *at; at++) {
        if (strchr("<>&|", *at)) {
            qt_text_print(&safe, "&#%d;", *at);
        } else {
            qt_text_add(&safe, "\\", strchr("\\`*_[]~$#", *at) != NULL);
            qt_text_add(&safe, at, 1);
        }
        qt_text_print(&safe, "%s", starts_link(at, start) ? "&#8203;" : "");
    }
    return qt_text_string(&safe);
}

static void add_table(qt_text *text, qt_table table) {
    for (size_t row = 0; row < table.rows.count; row++) {
        const qt_strings *cells = &table.rows.items[row];
        qt_text_print(text, "%s|", row ? "" : "\n");
        for (size_t column = 0; column < cells->count; column++) {
            qt_text_print(text, " %s |", escaped(text->arena, cells->items[column]));
        }
        for (size_t column = 0; !row && column < cells->count; column++) {
            qt_text_print(text, "%s", column ? "--:|" : "\n|---|");
        }
        qt_text_print(text, "\n");
    }
    if (*table.footnote) {
        qt_text_print(text, "\n%s\n", escaped(text->arena, table.footnote));
    }
}

static void add_list(qt_text *text, const char *heading, const qt_strings *items) {
    if (items->count) {
        qt_text_print(text, "\n### %s\n\n", heading);
    }
    for (size_t index = 0; index < QT_MIN(items->count, MAX_ITEMS); index++) {
        qt_text_print(text, "- %s\n", escaped(text->arena, items->items[index]));
    }
    if (items->count > MAX_ITEMS) {
        qt_text_print(text, "- and %zu more\n", items->count - MAX_ITEMS);
    }
}

static void add_gates(qt_text *text, const qt_report *report, const char *heading, bool passed) {
    qt_strings items = {0};
    for (size_t index = 0; index < report->gates.count; index++) {
        if (report->gates.items[index].passed == passed) {
            QT_PUSH(text->arena, items, report->gates.items[index].message);
        }
    }
    add_list(text, heading, &items);
}

static void add_findings(qt_text *text, const qt_report *report) {
    qt_strings items = {0};
    for (size_t index = 0; index < report->findings.count; index++) {
        QT_PUSH(text->arena, items, report->findings.items[index].message);
    }
    add_list(text, "Findings", &items);
    if (*report->suggested_qconfig) { /* its own quoting leaves no backtick to end the block */
        qt_text_print(text, "\n%s\n\n```yaml\n%s```\n",
                      escaped(text->arena, qt_suggestion_lead(text->arena, report)),
                      report->suggested_qconfig);
    }
}

static void add_changes(qt_text *text, const qt_report *report) {
    qt_strings items = {0};
    for (size_t index = 0; index < report->changes.count; index++) {
        const qt_change *change = &report->changes.items[index];
        QT_PUSH(text->arena, items,
                qt_format(text->arena, "'%s': %s", change->layer, change->message));
    }
    add_list(text, "Changed since the baseline", &items);
}

static void add_raises(qt_text *text, const qt_plan *plan) {
    qt_strings items = {0};
    for (size_t index = 0; plan && plan->tuning && index < plan->tuning->raises.count; index++) {
        QT_PUSH(text->arena, items, qt_raise_text(text->arena, &plan->tuning->raises.items[index]));
    }
    add_list(text, "Raised to meet the budget", &items);
}

void qt_write_markdown_report(const qt_report *report, qt_text *text) {
    qt_arena *arena = text->arena;
    qt_text_print(text, "## Quantization report for %s\n\n", escaped(arena, report->title));
    qt_facts facts = qt_report_facts(arena, report);
    for (size_t index = 0; index < facts.count; index++) {
        qt_text_print(text, "- **%s:** %s\n", facts.items[index].label,
                      escaped(arena, facts.items[index].text));
    }
    add_gates(text, report, "Gates that failed", false);
    add_table(text, qt_model_table(arena, report));
    add_table(text, qt_output_table(arena, report, MAX_ROWS));
    add_table(text, qt_example_table(arena, report));
    add_table(text, qt_worst_layer_table(arena, report, MAX_ROWS));
    add_raises(text, qt_report_plan(report));
    add_findings(text, report);
    add_changes(text, report);
    add_list(text, "Warnings", &report->warnings);
    add_gates(text, report, "Gates that passed", true);
}
