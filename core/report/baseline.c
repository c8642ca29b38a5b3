#include "core/report/baseline.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/report/formats/prose.h"
#include "core/report/gates.h"
#include "core/text/encoding.h"
#include "core/text/json_write.h"

#include <math.h>

enum {
    MAX_BYTES = 256 << 20
};

/* The most that writing a figure can have moved it, so that a report passes against itself. */
static const double DECIBEL_ROUNDING = 0.00501;
static const double SHARE_ROUNDING = 1e-6;
static const double COSINE_ROUNDING = 1e-9;

static void delete_tree(void *tree) {
    cJSON_Delete(tree);
}

/* A figure of another type would silently switch its check off. */
static const char *flaw_in_figures(const cJSON *object, const char *const *keys) {
    for (; *keys; keys++) {
        const cJSON *figure = qt_json_at(object, *keys);
        if (figure && !cJSON_IsNull(figure) && !isfinite(cJSON_GetNumberValue(figure))) {
            return *keys;
        }
    }
    return NULL;
}

/* The key that is missing or wrong, or NULL. */
static const char *flaw_in(const cJSON *tree) {
    static const char *const output_keys[] = {"sqnr_db",     "cosine",   "top1_agreement",
                                              "equal_share", "fidelity", NULL};
    if (!isfinite(qt_json_number_at(qt_json_at(tree, "size"), "quantized_bytes"))) {
        return "size";
    }
    if (!cJSON_IsArray(qt_json_at(tree, "outputs")) || !cJSON_IsArray(qt_json_at(tree, "layers"))) {
        return cJSON_IsArray(qt_json_at(tree, "outputs")) ? "layers" : "outputs";
    }
    for (const cJSON *output = qt_json_at(tree, "outputs")->child; output; output = output->next) {
        const char *flaw = !qt_json_text_at(output, "name") ? "name"
                           : !qt_json_at(output, "sqnr_db") ? "sqnr_db"
                                                            : flaw_in_figures(output, output_keys);
        if (flaw) {
            return flaw;
        }
    }
    return flaw_in_figures(qt_json_at(tree, "accuracy"), (const char *const[]){"quantized", NULL});
}

static size_t line_of(const char *text, const char *place) {
    size_t line = 1;
    for (; *text && text < place; text++) {
        line += *text == '\n';
    }
    return line;
}

qt_status qt_baseline_read(qt_arena *arena, const char *path, const qt_baseline **baseline,
                           qt_error *error) {
    static const char advice[] = "give a .json report that qtool wrote";
    const char *text = NULL;
    const char *end = NULL;
    QT_TRY(qt_read_text(arena, path, MAX_BYTES, &text, error));
    cJSON *tree = cJSON_ParseWithOpts(text, &end, true);
    if (!tree) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s:%zu: not valid JSON; %s", path, line_of(text, end),
                       advice);
    }
    qt_arena_defer(arena, delete_tree, tree);
    double format = qt_json_number_at(tree, "format");
    if (format > QT_REPORT_FORMAT) {
        return QT_FAIL(error, QT_UNSUPPORTED, "%s: a report of format %g needs a newer qtool", path,
                       format);
    }
    const char *flaw = format == QT_REPORT_FORMAT ? flaw_in(tree) : "format";
    if (flaw) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: '%s' is missing or of the wrong type; %s", path,
                       flaw, advice);
    }
    *baseline = tree;
    return QT_OK;
}

/* Does nothing if the baseline lacks the figure. */
static void hold_to(qt_report *report, qt_check check, double earlier) {
    if (!isnan(earlier)) {
        check.remark = qt_format(report->arena, "; it was %s",
                                 qt_figure_value_text(report->arena, check.figure, earlier));
        qt_add_gate_result(report, "baseline", check);
    }
}

static void hold_output(qt_report *report, const qt_output_row *now, const cJSON *earlier,
                        double tolerance) {
    double sqnr = qt_json_number_at(earlier, "sqnr_db");
    double cosine = qt_json_number_at(earlier, "cosine");
    double top1 = qt_json_number_at(earlier, "top1_agreement");
    double equal = qt_json_number_at(earlier, "equal_share");
    const char *kind = qt_json_text_at(earlier, "kind");
    double points = tolerance / 100 + SHARE_ROUNDING;
    double distance = (1 - cosine + COSINE_ROUNDING) * pow(10, tolerance / 10);
    hold_to(report, qt_check_of_output(now, QT_FIGURE_SQNR, sqnr - tolerance - DECIBEL_ROUNDING),
            sqnr);
    hold_to(report, qt_check_of_output(now, QT_FIGURE_COSINE, fmax(1 - distance, -1)), cosine);
    hold_to(report, qt_check_of_output(now, QT_FIGURE_TOP1, top1 - points), top1);
    hold_to(report, qt_check_of_output(now, QT_FIGURE_EQUAL, equal - points), equal);
    if (!isnan(now->min_fidelity) && qt_equal(now->kind, kind ? kind : "")) {
        double fidelity = qt_json_number_at(earlier, "fidelity");
        double loss = (1 - fidelity + COSINE_ROUNDING) * pow(10, tolerance / 10);
        hold_to(report,
                qt_check_of_output(now, QT_FIGURE_FIDELITY, fmin(1 - loss, fidelity - points)),
                fidelity);
    }
}

static void fail_baseline(qt_report *report, const char *output, const char *obstacle) {
    qt_add_gate_result(report, "baseline",
                       (qt_check){.figure = QT_FIGURE_SQNR,
                                  .output = output,
                                  .value = NAN,
                                  .limit = NAN,
                                  .obstacle = obstacle});
}

/* Names are matched in their printable form, since JSON cannot hold stray bytes. */
static void hold_outputs(qt_report *report, const cJSON *outputs, double tolerance) {
    qt_map current = {0};
    for (size_t index = 0; index < report->outputs.count; index++) {
        qt_output_row *row = &report->outputs.items[index];
        qt_map_put(&current, report->arena, qt_printable(report->arena, row->name), row);
    }
    size_t before = report->gates.count;
    for (const cJSON *earlier = outputs->child; earlier; earlier = earlier->next) {
        const char *name = qt_json_text_at(earlier, "name");
        const qt_output_row *now = qt_map_get(&current, qt_printable(report->arena, name));
        if (now) {
            hold_output(report, now, earlier, tolerance);
        } else {
            fail_baseline(report, name, "the model no longer has this output");
        }
    }
    if (report->gates.count == before) {
        fail_baseline(report, NULL, "the baseline has none; write it again with data");
    }
}

static void note_text(qt_arena *arena, qt_strings *parts, const char *what, const char *earlier,
                      const char *now) {
    if (earlier && now && !qt_equal(earlier, now)) {
        QT_PUSH(arena, *parts, qt_format(arena, "%s %s to %s", what, earlier, now));
    }
}

static const char *layer_change(qt_arena *arena, const cJSON *earlier, const qt_layer_row *now,
                                double tolerance) {
    const cJSON *weight = qt_json_at(earlier, "weight");
    const cJSON *activation = qt_json_at(earlier, "activation");
    qt_strings parts = {0};
    note_text(arena, &parts, "status", qt_json_text_at(earlier, "status"), now->status);
    note_text(arena, &parts, "weights", qt_json_text_at(weight, "dtype"), now->weight.dtype);
    note_text(arena, &parts, "weights", qt_json_text_at(weight, "granularity"),
              now->weight.granularity);
    note_text(arena, &parts, "input", qt_json_text_at(activation, "dtype"), now->activation.dtype);
    note_text(arena, &parts, "observer", qt_json_text_at(activation, "observer"),
              now->activation.observer);
    double local = qt_json_number_at(earlier, "own_sqnr_db");
    if (fabs(local - now->own_sqnr_db) > tolerance + DECIBEL_ROUNDING) {
        note_text(arena, &parts, "own SQNR", qt_decibel_text(arena, local),
                  qt_decibel_text(arena, now->own_sqnr_db));
    }
    return qt_join(arena, &parts, ", ");
}

static void add_change(qt_report *report, const char *layer, const char *message) {
    if (*message) {
        QT_PUSH(report->arena, report->changes, (qt_change){layer, message});
    }
}

static void list_changes(qt_report *report, const cJSON *layers, double tolerance) {
    qt_arena *arena = report->arena;
    qt_map unmatched = {0};
    for (cJSON *earlier = layers->child; earlier; earlier = earlier->next) {
        if (qt_json_text_at(earlier, "name")) {
            qt_map_put(&unmatched, arena, qt_printable(arena, qt_json_text_at(earlier, "name")),
                       earlier);
        }
    }
    for (size_t index = 0; index < report->layers.count; index++) {
        const qt_layer_row *now = &report->layers.items[index];
        const char *key = qt_printable(arena, now->name);
        const cJSON *earlier = qt_map_get(&unmatched, key);
        add_change(report, now->name,
                   earlier ? layer_change(arena, earlier, now, tolerance) : "new");
        qt_map_put(&unmatched, arena, key, NULL);
    }
    for (const cJSON *earlier = layers->child; earlier; earlier = earlier->next) {
        const char *name = qt_json_text_at(earlier, "name");
        add_change(report, name,
                   name && qt_map_get(&unmatched, qt_printable(arena, name)) ? "gone" : "");
    }
}

void qt_apply_baseline(qt_report *report, const qt_baseline *baseline, double tolerance) {
    double batches = qt_json_number_at(qt_json_at(baseline, "data"), "feeds");
    if (batches > 0 && report->measurement->batches &&
        batches != (double)report->measurement->batches) {
        qt_warn("the baseline was measured on %.0f feeds and this model on %s, so their figures "
                "may differ for that reason alone",
                batches, qt_counted(report->arena, report->measurement->batches, "feed"));
    }
    hold_outputs(report, qt_json_at(baseline, "outputs"), tolerance);
    double accuracy = qt_json_number_at(qt_json_at(baseline, "accuracy"), "quantized");
    hold_to(report,
            (qt_check){.figure = QT_FIGURE_ACCURACY,
                       .value = report->quantized_accuracy,
                       .limit = accuracy - tolerance / 100 - SHARE_ROUNDING,
                       .obstacle = isnan(report->quantized_accuracy)
                                       ? "the baseline has one, which needs compare --labels"
                                       : NULL},
            accuracy);
    double size = qt_json_number_at(qt_json_at(baseline, "size"), "quantized_bytes");
    hold_to(report,
            (qt_check){.figure = QT_FIGURE_SIZE,
                       .value = (double)report->quantized_bytes,
                       .limit = floor(size * (1 + tolerance / 100))},
            size);
    list_changes(report, qt_json_at(baseline, "layers"), tolerance);
}
