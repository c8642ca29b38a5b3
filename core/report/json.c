/* docs/report.schema.json describes what this writes. */
#include "core/report/json.h"

#include "core/report/fields.h"
#include "core/report/forms.h"
#include "core/report/tuning.h"

#include <inttypes.h>
#include <math.h>

void qt_json_string(qt_text *text, const char *string) {
    if (!string) {
        qt_text_print(text, "null");
        return;
    }
    qt_text_print(text, "\"");
    while (*string) {
        uint32_t code = 0;
        size_t length = qt_utf8_decode(string, &code);
        if (!length) {
            qt_text_print(text, "\\\\x%02x", (uint8_t)*string);
        } else if (code == '"' || code == '\\' || code == '\n') {
            qt_text_print(text, "\\%c", code == '\n' ? 'n' : *string);
        } else if (qt_is_control(code) || code == '<' || code == '>' || code == '&') {
            qt_text_print(text, "\\u%04x", code);
        } else {
            qt_text_add(text, string, length);
        }
        string += length ? length : 1;
    }
    qt_text_print(text, "\"");
}

void qt_json_member(qt_text *text, const char *before, const char *key, const char *string) {
    qt_text_print(text, "%s\"%s\": ", before, key);
    qt_json_string(text, string);
}

static const char *or_null(const char *literal) {
    return literal ? literal : "null";
}

static void add_strings(qt_text *text, const char *before, const char *key,
                        const qt_strings *strings) {
    qt_text_print(text, "%s\"%s\": [", before, key);
    for (size_t index = 0; index < strings->count; index++) {
        qt_text_print(text, "%s", index ? ", " : "");
        qt_json_string(text, strings->items[index]);
    }
    qt_text_print(text, "]");
}

/* With the dot; 0 if the field is in no group. */
static size_t group_length(const qt_field *field) {
    const char *dot = field->name ? strchr(field->name, '.') : NULL;
    return dot ? (size_t)(dot - field->name) + 1 : 0;
}

static bool in_one_group(const qt_field *a, const qt_field *b) {
    size_t length = group_length(a);
    return length == group_length(b) && (!length || !memcmp(a->name, b->name, length));
}

static void add_fields(qt_text *text, const qt_field *fields, const void *row) {
    for (const qt_field *field = fields; field->name; field++) {
        size_t group = group_length(field);
        bool starts_line = field > fields && !in_one_group(field - 1, field);
        qt_text_print(text, "%s", field == fields ? "" : starts_line ? ",\n   " : ", ");
        if (group && starts_line) {
            qt_text_print(text, "\"%.*s\": {", (int)group - 1, field->name);
        }
        const char *value = qt_field_value(text->arena, field, row);
        if (field->kind == QT_FIELD_TEXT) {
            qt_json_member(text, "", field->name + group, value);
        } else {
            qt_text_print(text, "\"%s\": %s", field->name + group, or_null(value));
        }
        if (group && !in_one_group(field, field + 1)) {
            qt_text_print(text, "}");
        }
    }
}

typedef void row_writer(qt_text *text, const void *row);

static void add_rows(qt_text *text, const char *key, const qt_field *fields, row_writer *add_more,
                     const void *rows, size_t count, size_t size) {
    qt_text_print(text, ",\n \"%s\": [", key);
    for (size_t index = 0; index < count; index++) {
        const void *row = (const char *)rows + index * size;
        qt_text_print(text, "%s\n  {", index ? "," : "");
        if (fields) {
            add_fields(text, fields, row);
        }
        if (add_more) {
            add_more(text, row);
        }
        qt_text_print(text, "}");
    }
    qt_text_print(text, "]");
}

#define ROWS(vec) (vec).items, (vec).count, sizeof *(vec).items

static void add_histogram(qt_text *text, const void *row) {
    const qt_spread *spread = &((const qt_layer_row *)row)->figures->input;
    qt_text_print(text, ",\n   \"histogram\": ");
    if (!spread->has_range || !spread->count) {
        qt_text_print(text, "null");
        return;
    }
    qt_text_print(text, "{\"min\": %.9g, \"max\": %.9g, \"counts\": [", spread->span.min,
                  spread->span.max);
    for (size_t bin = 0; bin < QT_SPREAD_BINS; bin++) {
        qt_text_print(text, "%s%" PRIu64, bin ? "," : "", spread->bins[bin]);
    }
    qt_text_print(text, "]}");
}

static void add_finding(qt_text *text, const void *row) {
    const qt_finding *finding = row;
    qt_json_member(text, "", "kind", finding->kind);
    qt_json_member(text, ",\n   ", "message", finding->message);
    add_strings(text, ",\n   ", "layers", &finding->layers);
    qt_json_member(text, ",\n   ", "qconfig", finding->qconfig);
}

void qt_json_qconfig(qt_text *text, const qt_qconfig *qconfig) {
    qt_text_print(text, ",\n \"qconfig\": ");
    if (!qconfig) {
        qt_text_print(text, "null");
        return;
    }
    qt_json_member(text, "{", "name", qconfig->name);
    qt_json_member(text, ", ", "base", qconfig->base);
    qt_json_member(text, ", ", "target", qconfig->target.name);
    qt_text_print(text, "}");
}

static void add_data(qt_text *text, const qt_report *report) {
    static const char *const sources[] = {"none", "kept_feeds", "eval"};
    const qt_measurement *measurement = report->measurement;
    qt_json_member(text, ",\n \"data\": {", "source", sources[report->source]);
    qt_text_print(text,
                  ", \"feeds\": %" PRIu64 ", \"traced_feeds\": %" PRIu64
                  ", \"calibration_feeds\": %" PRIu64,
                  measurement->feeds, measurement->traced_feeds, report->calibration_feeds);
    qt_json_member(text, ", ", "reason", report->unmeasured ? report->unmeasured : "");
    qt_text_print(text, "},\n \"accuracy\": ");
    if (!measurement->accuracy.samples) {
        qt_text_print(text, "null");
        return;
    }
    qt_text_print(text, "{\"samples\": %" PRIu64 ", \"float\": %s, \"quantized\": %s}",
                  measurement->accuracy.samples,
                  qt_number_text(text->arena, QT_FIELD_SHARE, report->float_accuracy),
                  qt_number_text(text->arena, QT_FIELD_SHARE, report->quantized_accuracy));
}

static const char *finite_or_null(qt_arena *arena, double number) {
    return isfinite(number) ? qt_number_text(arena, QT_FIELD_NUMBER, number) : "null";
}

static void add_perplexity(qt_text *text, const qt_predictions *predictions) {
    qt_text_print(text, ",\n \"perplexity\": ");
    if (!predictions->tokens) {
        qt_text_print(text, "null");
        return;
    }
    qt_perplexity perplexity = qt_perplexity_of(predictions);
    qt_text_print(
        text, "{\"tokens\": %" PRIu64 ", \"float\": %s, \"quantized\": %s, \"kl_divergence\": %s}",
        predictions->tokens, finite_or_null(text->arena, perplexity.reference),
        finite_or_null(text->arena, perplexity.quantized),
        finite_or_null(text->arena, perplexity.kl_divergence));
}

void qt_write_json_report(const qt_report *report, qt_text *text) {
    qt_text_print(text,
                  "{\"format\": %d,\n \"size\": {\"float_bytes\": %" PRIu64
                  ", \"quantized_bytes\": %" PRIu64 "}",
                  QT_REPORT_FORMAT, report->float_bytes, report->quantized_bytes);
    qt_json_qconfig(text, report->qconfig);
    add_data(text, report);
    add_perplexity(text, &report->measurement->predictions);
    qt_json_tuning(text, report->measurement->pair->plan);
    add_rows(text, "outputs", qt_output_fields, NULL, ROWS(report->outputs));
    add_rows(text, "findings", NULL, add_finding, ROWS(report->findings));
    qt_json_member(text, ",\n ", "suggested_qconfig", report->suggested_qconfig);
    add_rows(text, "gates", qt_verdict_fields, NULL, ROWS(report->verdicts));
    add_rows(text, "changes", qt_change_fields, NULL, ROWS(report->changes));
    add_strings(text, ",\n ", "warnings", &report->warnings);
    add_strings(text, ",\n ", "notes", &report->notes);
    add_rows(text, "layers", qt_layer_fields, add_histogram, ROWS(report->layers));
    qt_text_print(text, "}\n");
}
