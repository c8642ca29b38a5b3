/* One page that needs nothing else: page.html with its style, its script and the JSON report. */
#include "core/base/checked.h"
#include "core/report/formats/formats.h"
#include "core/report/formats/prose.h"
#include "core/report/formats/samples.h"

#include "report_page.h"

/* For each output its SQNR and its kind's figures, as the other formats word them. */
static const char *output_texts(qt_arena *arena, const qt_report *report) {
    cJSON *rows = cJSON_CreateArray();
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *output = &report->outputs.items[index];
        cJSON *row = qt_json_add(rows, NULL, cJSON_CreateArray());
        qt_json_add_text(row, NULL, qt_output_sqnr_text(arena, output));
        qt_json_add_text(row, NULL, qt_output_detail(arena, output));
    }
    qt_text text = {.arena = arena};
    qt_json_print(&text, rows, false);
    return text.data;
}

void qt_write_html_report(const qt_report *report, qt_text *text) {
    qt_arena *arena = text->arena;
    qt_facts facts = qt_report_facts(arena, report);
    qt_text definitions = {.arena = arena};
    /* The page draws the first, which is the verdict, above all else. */
    for (size_t index = 1; index < facts.count; index++) {
        qt_text_print(&definitions, "<dt>%s</dt><dd>%s</dd>", facts.items[index].label,
                      qt_markup_text(arena, facts.items[index].text));
    }
    qt_text json = {.arena = arena};
    qt_write_json_report(report, &json);
    qt_text samples = {.arena = arena};
    qt_write_worst_samples(report, &samples);
    const qt_property parts[] = {
        {"{{outputs}}", output_texts(arena, report)},
        {"{{samples}}", samples.data},
        {"{{title}}", qt_markup_text(arena, report->title)},
        {"{{facts}}", definitions.data},
        {"{{lead}}", qt_markup_text(arena, qt_suggestion_lead(arena, report))},
        {"{{report}}", json.data},
        {"{{style}}", (const char *)page_css},
        {"{{script}}", (const char *)page_js},
    };
    for (const char *at = (const char *)page_html; *at;) {
        size_t part = 0;
        while (part < QT_LENGTH(parts) && !qt_starts_with(at, parts[part].key)) {
            part++;
        }
        if (part < QT_LENGTH(parts)) {
            qt_text_print(text, "%s", parts[part].value);
            at += strlen(parts[part].key);
        } else {
            qt_text_add(text, at++, 1);
        }
    }
}
