/* The summary for a terminal. */
#include "core/base/checked.h"
#include "core/report/formats/formats.h"
#include "core/report/formats/prose.h"

enum {
    WIDTH = 80,
    LABEL_WIDTH = 10,
    GAP = 2,
    MAX_COLUMNS = 8,
    MAX_OUTPUTS = 6,
    MAX_LAYERS = 5,
    MAX_EXAMPLE_LINES = 4,
    MAX_ITEMS = 8, /* of the lists of gates and of changes */
};

/* The bytes of printable text that fit in `*columns`, which is left with those not used. Scripts
 * from Hangul on may take two columns, so all of them count as two. */
static size_t bytes_that_fit(const char *text, size_t *columns) {
    size_t size = 0;
    while (text[size]) {
        uint32_t code = 0;
        size_t length = qt_utf8_decode(text + size, &code);
        size_t width = code >= 0x1100 ? 2 : 1;
        if (width > *columns) {
            break;
        }
        *columns -= width;
        size += length;
    }
    return size;
}

static size_t width_of(const char *text) {
    size_t left = SIZE_MAX;
    bytes_that_fit(text, &left);
    return SIZE_MAX - left;
}

/* Keeps the end, where the names of layers differ. */
static const char *shortened(qt_arena *arena, const char *text, size_t width) {
    size_t full = width_of(text);
    if (full <= width) {
        return text;
    }
    size_t dropped = full - width + 4;
    return qt_format(arena, "...%s", text + bytes_that_fit(text, &dropped));
}

/* Takes as many words off printable text as fit. */
static const char *take_line(qt_arena *arena, const char **rest, size_t columns) {
    const char *line = *rest;
    size_t size = bytes_that_fit(line, &columns);
    size_t space = size;
    while (line[size] && space > 0 && line[space] != ' ') {
        space--;
    }
    size = space ? space : size;
    *rest += size + strspn(line + size, " ");
    return qt_copy_span(arena, line, size);
}

static void add_wrapped(qt_text *text, const char *lead, const char *raw) {
    size_t indent = strlen(lead);
    const char *rest = qt_printable(text->arena, raw);
    do {
        qt_text_print(text, "%-*s%s\n", (int)indent, lead,
                      take_line(text->arena, &rest, WIDTH - indent));
        lead = "";
    } while (*rest);
}

/* Generated text is full of line ends, which would read badly as escapes. */
static const char *on_one_line(qt_arena *arena, const char *raw) {
    char *line = qt_copy_text(arena, raw + strspn(raw, " \n"));
    for (char *end = line; (end = strchr(end, '\n'));) {
        *end = ' ';
    }
    return qt_printable(arena, line);
}

static void add_side_by_side(qt_text *text, const char *left, const char *right) {
    size_t width = (WIDTH - strlen("   | ")) / 2;
    left = on_one_line(text->arena, left);
    right = on_one_line(text->arena, right);
    for (int count = 0; (*left || *right) && count < MAX_EXAMPLE_LINES; count++) {
        const char *line = take_line(text->arena, &left, width);
        qt_text_print(text, "  %s%*s |%s", line, (int)(width - width_of(line)), "",
                      *right ? " " : "");
        qt_text_print(text, "%s\n", take_line(text->arena, &right, width));
    }
}

static void add_examples(qt_text *text, qt_table table) {
    for (size_t row = 0; row < table.rows.count; row++) {
        const char **cells = table.rows.items[row].items;
        const char *prompt = on_one_line(text->arena, cells[0]);
        qt_text_print(text, "%s%s\n", row ? "> " : "",
                      row ? shortened(text->arena, prompt, WIDTH - strlen("> ")) : "");
        add_side_by_side(text, cells[1], cells[2]);
    }
}

static void add_fact(qt_text *text, const char *label, const char *raw) {
    add_wrapped(text, qt_format(text->arena, "%-*s", LABEL_WIDTH, label), raw);
}

/* Cutting a folder's "FILE.onnx: NAME" would hide which model it is in, so the file gets a line. */
static const char *fit_name(qt_text *text, const char *name, size_t width) {
    const char *end = strstr(name, ".onnx: ");
    if (!end || width_of(name) <= width) {
        return shortened(text->arena, name, width);
    }
    end += strlen(".onnx:");
    const char *file = qt_copy_span(text->arena, name, (size_t)(end - name));
    qt_text_print(text, "%s\n", shortened(text->arena, file, WIDTH));
    return qt_format(text->arena, "  %s", shortened(text->arena, end + 1, width - 2));
}

static void add_table(qt_text *text, qt_table table) {
    size_t widths[MAX_COLUMNS] = {0};
    for (size_t row = 0; row < table.rows.count; row++) {
        qt_strings *cells = &table.rows.items[row];
        for (size_t column = 0; column < cells->count; column++) {
            cells->items[column] = qt_printable(text->arena, cells->items[column]);
            widths[column] = QT_MAX(widths[column], width_of(cells->items[column]));
        }
    }
    size_t room = WIDTH;
    for (size_t column = 1; column < MAX_COLUMNS && widths[column]; column++) {
        room -= widths[column] + GAP;
    }
    widths[0] = QT_MIN(widths[0], room);
    for (size_t row = 0; row < table.rows.count; row++) {
        const qt_strings *cells = &table.rows.items[row];
        const char *name = fit_name(text, cells->items[0], widths[0]);
        qt_text_print(text, "%s%s%*s", row ? "" : "\n", name, (int)(widths[0] - width_of(name)),
                      "");
        for (size_t column = 1; column < cells->count; column++) {
            qt_text_print(text, "%*s", (int)(widths[column] + GAP), cells->items[column]);
        }
        qt_text_print(text, "\n");
    }
    if (*table.footnote) {
        qt_text_print(text, "%s\n", table.footnote);
    }
}

static void add_rest_count(qt_text *text, size_t count) {
    if (count > MAX_ITEMS) {
        qt_text_print(text, "  and %zu more in the report\n", count - MAX_ITEMS);
    }
}

static void add_findings(qt_text *text, const qt_report *report) {
    for (size_t index = 0; index < report->findings.count; index++) {
        qt_text_print(text, "%s", index ? "" : "\nFindings\n");
        add_wrapped(text, "- ", report->findings.items[index].message);
    }
    if (*report->suggested_qconfig) {
        qt_text_print(text, "\n");
        add_wrapped(text, "", qt_suggestion_lead(text->arena, report));
        qt_text_print(text, "\n%s", report->suggested_qconfig);
    }
}

static void add_changes(qt_text *text, const qt_report *report) {
    for (size_t index = 0; index < QT_MIN(report->changes.count, MAX_ITEMS); index++) {
        const qt_change *change = &report->changes.items[index];
        qt_text_print(text, "%s", index ? "" : "\nChanged since the baseline\n");
        add_wrapped(text, "- ", qt_format(text->arena, "'%s': %s", change->layer, change->message));
    }
    add_rest_count(text, report->changes.count);
}

static void add_gates(qt_text *text, const qt_report *report) {
    size_t failed = qt_failed_gates(report);
    if (report->gates.count) {
        qt_text_print(text, "\nGates: %zu passed, %zu failed\n", report->gates.count - failed,
                      failed);
    }
    for (size_t index = 0, shown = 0; index < report->gates.count; index++) {
        if (report->gates.items[index].passed == 0 && shown++ < MAX_ITEMS) {
            add_wrapped(text, "FAILED  ", report->gates.items[index].message);
        }
    }
    add_rest_count(text, failed);
}

void qt_write_summary(const qt_report *report, qt_text *text) {
    qt_arena *arena = text->arena;
    qt_facts facts = qt_report_facts(arena, report);
    for (size_t index = 0; index < facts.count; index++) {
        add_fact(text, facts.items[index].label, facts.items[index].text);
        if (!index) {
            add_fact(text, "Model", report->title);
        }
    }
    add_table(text, qt_model_table(arena, report));
    add_table(text, qt_output_table(arena, report, MAX_OUTPUTS));
    add_examples(text, qt_example_table(arena, report));
    add_table(text, qt_worst_layer_table(arena, report, MAX_LAYERS));
    add_findings(text, report);
    add_changes(text, report);
    add_gates(text, report);
    if (report->files.count) {
        qt_text_print(text, "\n");
        add_fact(text, "Report", qt_join(arena, &report->files, ", "));
    }
}
