#include "core/report/formats/prose.h"

#include "core/base/checked.h"
#include "core/report/formats/tuning.h"

#include "core/report/outputs.h"
#include "core/report/verdict.h"
#include <inttypes.h>
#include <math.h>

const char *qt_decibel_text(qt_arena *arena, double decibels) {
    if (isnan(decibels)) {
        return "-";
    }
    return decibels >= QT_EXACT_DB ? "exact" : qt_format(arena, "%.1f dB", decibels);
}

const char *qt_percent_text(qt_arena *arena, double share) {
    if (isnan(share)) {
        return "-";
    }
    if ((share > 0 && share < 0.0005) || (share > 0.9995 && share < 0.999999)) {
        return share < 0.5 ? "<0.1%" : ">99.9%";
    }
    return qt_format(arena, "%.1f%%", 100 * share);
}

/* Rounded down, so that a miss never reads as its bound. */
const char *qt_fidelity_text(qt_arena *arena, double fidelity) {
    return isnan(fidelity) ? "-" : qt_format(arena, "%.4f", floor(fidelity * 1e4 + 1e-6) / 1e4);
}

const char *qt_figure_text(qt_arena *arena, int digits, double number) {
    return isnan(number) ? "-" : qt_format(arena, "%.*g", digits, number + 0.0);
}

const char *qt_counted(qt_arena *arena, uint64_t count, const char *noun) {
    return qt_format(arena, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *qt_markup_text(qt_arena *arena, const char *text) {
    qt_text safe = {.arena = arena};
    for (text = qt_printable(arena, text); *text;) {
        uint32_t code = 0;
        size_t length = qt_utf8_decode(text, &code);
        if (code == 0xfffe || code == 0xffff) { /* XML has no way to hold these */
            qt_text_print(&safe, "\\u%04x", code);
        } else if (strchr("<>&\"'", *text)) {
            qt_text_print(&safe, "&#%d;", *text);
        } else {
            qt_text_add(&safe, text, length);
        }
        text += length;
    }
    return qt_text_string(&safe);
}

const char *qt_size_text(qt_arena *arena, uint64_t bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB"};
    double size = (double)bytes / 1000;
    size_t unit = 0;
    for (; size >= 999.95 && unit + 1 < QT_LENGTH(units); unit++) {
        size /= 1000;
    }
    return bytes < 1000 ? qt_counted(arena, bytes, "byte")
                        : qt_format(arena, "%.1f %s", size, units[unit]);
}

static const char *runtime_fact(qt_arena *arena, const qt_report *report) {
    const qt_runtime_trial *trial = report->runtime;
    if (trial->refusal) {
        return trial->refusal;
    }
    double speed_up = qt_measured_speed_up(trial);
    return qt_format(arena, "ONNX Runtime %s loads it%s%s", trial->version,
                     report->measurement->is_from_runtime ? " and gave the outputs" : "",
                     isnan(speed_up)
                         ? ""
                         : qt_format(arena, "; %.2f times float's speed (%.3g ms against %.3g)",
                                     speed_up, 1e3 * trial->quantized_seconds,
                                     1e3 * trial->float_seconds));
}

static const char *size_fact(qt_arena *arena, const qt_report *report) {
    return qt_format(arena, "%s, %.0f%% of the float model's %s",
                     qt_size_text(arena, report->quantized_bytes),
                     100 * (double)report->quantized_bytes / (double)QT_MAX(report->float_bytes, 1),
                     qt_size_text(arena, report->float_bytes));
}

const char *qt_qconfig_text(qt_arena *arena, const qt_qconfig *qconfig) {
    if (qt_equal(qconfig->name, qconfig->base)) {
        return qt_format(arena, "the preset %s, for the target %s", qconfig->base,
                         qconfig->target.name);
    }
    return qt_format(arena, "%s, based on %s, for the target %s", qconfig->name, qconfig->base,
                     qconfig->target.name);
}

static const char *layers_fact(qt_arena *arena, const qt_report *report) {
    static const char *const statuses[] = {"static", "dynamic", "weight_only", "float",
                                           "unmatched"};
    qt_strings parts = {0};
    for (size_t status = 0; status < QT_LENGTH(statuses); status++) {
        size_t count = 0;
        for (size_t index = 0; index < report->layers.count; index++) {
            count += qt_equal(report->layers.items[index].status, statuses[status]);
        }
        if (count) {
            QT_PUSH(arena, parts, qt_format(arena, "%zu %s", count, statuses[status]));
        }
    }
    return parts.count ? qt_join(arena, &parts, ", ") : "none with stored weights";
}

/* Without data the weights stand in for the multiply-adds, of which a table has none. */
static double work_of(const qt_layer_row *row) {
    if (!isnan(row->multiply_adds)) {
        return row->multiply_adds;
    }
    return qt_layer_is(row->match->layer, QT_EMBEDDING) ? 0 : row->parameters;
}

static const char *kernels_fact(qt_arena *arena, const qt_report *report) {
    size_t count = 0;
    const qt_layer_row *slowest = NULL;
    for (size_t index = 0; index < report->layers.count; index++) {
        const qt_layer_row *row = &report->layers.items[index];
        if (row->has_integer_kernel == 1) {
            count++;
        } else if (!slowest || work_of(row) > work_of(slowest)) {
            slowest = row;
        }
    }
    qt_text text = {.arena = arena};
    qt_text_print(&text, "integer for %zu of %s", count,
                  qt_counted(arena, report->layers.count, "layer"));
    if (!isnan(report->integer_share)) {
        qt_text_print(&text, ", %s of the multiply-adds%s",
                      qt_percent_text(arena, report->integer_share),
                      report->measurement->pair->reference->interface ? " that qtool can run" : "");
    }
    if (slowest && *slowest->kernel_reason) {
        qt_text_print(&text, "; not for '%s': %s", slowest->name, slowest->kernel_reason);
    }
    return text.data;
}

static const char *float_constants_fact(qt_arena *arena, const qt_report *report) {
    const qt_constant_row *largest = report->float_constants.items;
    size_t count = report->float_constants.count;
    double bytes = 0;
    for (size_t index = 0; index < count; index++) {
        bytes += largest[index].bytes;
    }
    const char *all = qt_format(arena, "%s in %zu large constants; the largest is ",
                                qt_size_text(arena, (uint64_t)bytes), count);
    return qt_format(arena, "%s'%s' (%s): %s", count > 1 ? all : "", largest->name,
                     qt_size_text(arena, (uint64_t)largest->bytes), largest->reason);
}

static const char *data_fact(qt_arena *arena, const qt_report *report) {
    if (report->unmeasured) {
        return qt_format(arena, "no: %s", report->unmeasured);
    }
    const char *batches = qt_counted(arena, report->measurement->batches, "feed");
    const qt_task_spec *task = report->measurement->task;
    return qt_format(arena, "on %s %s%s%s%s%s", batches,
                     report->source == QT_EVAL_DATA ? "of evaluation data"
                     : report->is_fitted_data       ? "kept from calibration"
                                                    : "held out of calibration",
                     report->is_self_calibrated && report->source != QT_EVAL_DATA
                         ? ", which the model wrote itself"
                         : "",
                     task->has_state ? ", running on its own state" : "",
                     task->is_noiseless ? ", with random draws at their mean" : "",
                     report->source == QT_EVAL_DATA ? "" : "; --eval DATA uses others");
}

/* NULL if every kind is sure. */
static const char *unsure_fact(qt_arena *arena, const qt_report *report) {
    const qt_output_row *first = NULL;
    size_t count = 0;
    for (size_t index = report->outputs.count; index-- > 0;) {
        const qt_output_row *row = &report->outputs.items[index];
        if (row->spec && row->spec->guess) {
            first = row;
            count++;
        }
    }
    return !first ? NULL
                  : qt_format(arena,
                              "of the kind of '%s'%s, so it is judged as values; a qconfig line "
                              "such as %s settles that",
                              first->name,
                              count > 1 ? qt_format(arena, " and %zu more", count - 1) : "",
                              first->kind_qconfig);
}

static const char *perplexity_fact(qt_arena *arena, const qt_predictions *predictions) {
    qt_perplexity perplexity = qt_perplexity_of(predictions);
    return qt_format(arena, "perplexity %.5g quantized, %.5g float; KL divergence %.3g; on %s",
                     perplexity.quantized, perplexity.reference, perplexity.kl_divergence,
                     qt_counted(arena, predictions->tokens, "token"));
}

static const char *generation_fact(qt_arena *arena, const qt_report *report,
                                   const qt_generation *generation) {
    qt_output_row row = qt_generation_row(arena, generation);
    return qt_format(arena,
                     "%s%s%" PRIu64 " of %s as float's; along float's %s%s: KL divergence %.3g, "
                     "perplexity %.4g quantized, %.4g float",
                     report->models.count > 1 ? generation->name : "",
                     report->models.count > 1 ? ": " : "", generation->identical,
                     qt_counted(arena, generation->answers, "greedy answer"),
                     qt_counted(arena, generation->figures.top1.decisions, "token"),
                     generation->has_cache ? ", on its own cache" : "", row.kl_divergence,
                     row.perplexity, row.float_perplexity);
}

/* The first output that predicts the tokens of the data; NULL if there is none. */
static const qt_output_row *predicting_output(const qt_report *report) {
    size_t first = report->models.count ? report->generations.count : 0;
    for (size_t index = first; index < report->outputs.count; index++) {
        if (!isnan(report->outputs.items[index].perplexity)) {
            return &report->outputs.items[index];
        }
    }
    return NULL;
}

qt_facts qt_report_facts(qt_arena *arena, const qt_report *report) {
    qt_facts facts = {0};
    QT_PUSH(arena, facts,
            (qt_fact){"Verdict", qt_format(arena, "%s: %s", qt_verdict_name(report->verdict),
                                           report->verdict_reason)});
    QT_PUSH(arena, facts, (qt_fact){"Size", size_fact(arena, report)});
    bool has_several = report->models.count > 1;
    if (report->speed && !has_several) {
        QT_PUSH(arena, facts, (qt_fact){"Speed", qt_speed_text(arena, report->speed)});
    }
    if (report->runtime) {
        QT_PUSH(arena, facts, (qt_fact){"Runtime", runtime_fact(arena, report)});
    }
    if (report->qconfig) {
        QT_PUSH(arena, facts, (qt_fact){"Qconfig", qt_qconfig_text(arena, report->qconfig)});
    }
    QT_PUSH(arena, facts, (qt_fact){"Layers", layers_fact(arena, report)});
    if (report->qconfig && report->layers.count) {
        QT_PUSH(arena, facts, (qt_fact){"Kernels", kernels_fact(arena, report)});
    }
    if (report->float_constants.count) {
        QT_PUSH(arena, facts, (qt_fact){"In float", float_constants_fact(arena, report)});
    }
    const qt_plan *plan = qt_report_plan(report);
    if (plan && plan->effects.count) {
        QT_PUSH(arena, facts, (qt_fact){"Recovery", qt_effects_text(arena, &plan->effects)});
    }
    if (plan && plan->tuning) {
        QT_PUSH(arena, facts,
                (qt_fact){"Tuning",
                          qt_format(arena, "%s%s", qt_tuning_text(arena, plan->tuning),
                                    report->source == QT_EVAL_DATA ? ", on the kept feeds" : "")});
    }
    if (!has_several || report->unmeasured || report->is_self_calibrated) {
        QT_PUSH(arena, facts, (qt_fact){"Measured", data_fact(arena, report)});
    }
    const char *unsure = unsure_fact(arena, report);
    if (unsure) {
        QT_PUSH(arena, facts, (qt_fact){"Unsure", unsure});
    }
    const qt_user_scores *scores = &report->user_scores;
    if (!isnan(scores->reference)) {
        QT_PUSH(arena, facts,
                (qt_fact){"Score", qt_format(arena, "%s quantized, %.6g float, by --metric-command",
                                             qt_figure_text(arena, 6, scores->quantized),
                                             scores->reference)});
    }
    if (report->measurement->accuracy.samples) {
        const char *text =
            qt_format(arena, "%.2f%% quantized, %.2f%% float, on %s",
                      100 * report->quantized_accuracy, 100 * report->float_accuracy,
                      qt_counted(arena, report->measurement->accuracy.samples, "sample"));
        QT_PUSH(arena, facts, (qt_fact){"Accuracy", text});
    }
    const qt_output_row *predicting = predicting_output(report);
    if (report->measurement->predictions.tokens) {
        QT_PUSH(arena, facts,
                (qt_fact){"Tokens", perplexity_fact(arena, &report->measurement->predictions)});
    } else if (predicting) {
        QT_PUSH(
            arena, facts,
            (qt_fact){"Tokens",
                      qt_format(arena, "perplexity %.5g quantized, %.5g float; KL divergence %.3g",
                                predicting->perplexity, predicting->float_perplexity,
                                predicting->kl_divergence)});
    }
    for (size_t index = 0; index < report->generations.count; index++) {
        QT_PUSH(arena, facts,
                (qt_fact){"Generated",
                          generation_fact(arena, report, report->generations.items[index])});
    }
    return facts;
}

static void add_row(qt_arena *arena, qt_table *table, const char *const *cells, size_t count) {
    qt_strings row = {qt_arena_copy(arena, cells, count, sizeof *cells), count, count};
    QT_PUSH(arena, table->rows, row);
}

#define ADD_ROW(arena, table, ...)                                                                 \
    add_row(arena, table, (const char *[]){__VA_ARGS__}, QT_LENGTH(((const char *[]){__VA_ARGS__})))

const char *qt_output_sqnr_text(qt_arena *arena, const qt_output_row *row) {
    return qt_decibel_text(arena, row->spec && qt_sqnr_applies(row->spec) ? row->sqnr_db : NAN);
}

const char *qt_output_detail(qt_arena *arena, const qt_output_row *row) {
    if (!isnan(row->recall)) {
        return qt_format(arena, "%s of %.0f found", qt_percent_text(arena, row->recall),
                         row->detections);
    }
    if (!isnan(row->log_mel_db)) {
        return qt_format(arena, "log-mel %.2f dB", row->log_mel_db);
    }
    if (isnan(row->agreement)) {
        return "";
    }
    const char *agreement = qt_format(arena, "%s agree", qt_percent_text(arena, row->agreement));
    return isnan(row->kl_divergence)
               ? agreement
               : qt_format(arena, "%s, KL %.2g", agreement, row->kl_divergence);
}

qt_table qt_output_table(qt_arena *arena, const qt_report *report, size_t max_rows) {
    qt_table table = {.footnote = ""};
    if (report->unmeasured) {
        return table;
    }
    ADD_ROW(arena, &table, "Output", "Kind", "Fidelity", "Bound", "SQNR", "Detail");
    const qt_output_row *worst = qt_worst_output(report);
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *row = &report->outputs.items[index];
        const char *detail = qt_output_detail(arena, row);
        if (index < max_rows || row == worst) {
            ADD_ROW(arena, &table, row->name, row->kind,
                    qt_fidelity_text(arena, qt_is_judged(row->spec) ? row->fidelity : NAN),
                    qt_figure_text(arena, 4, row->min_fidelity), qt_output_sqnr_text(arena, row),
                    *detail ? detail : "-");
        }
    }
    size_t left_out = report->outputs.count + 1 - table.rows.count;
    if (left_out) {
        table.footnote = qt_format(arena, "and %zu more, none of them worse", left_out);
    }
    return table;
}

qt_table qt_model_table(qt_arena *arena, const qt_report *report) {
    qt_table table = {.footnote = ""};
    if (report->models.count < 2) {
        return table;
    }
    ADD_ROW(arena, &table, "Model", "Float", "Quantized", "Speed-up", "Verdict");
    for (size_t index = 0; index < report->models.count; index++) {
        const qt_report *model = report->models.items[index];
        double measured = qt_measured_speed_up(model->runtime);
        bool is_estimated = isnan(measured) && model->speed;
        ADD_ROW(
            arena, &table, model->title, qt_size_text(arena, model->float_bytes),
            qt_size_text(arena, model->quantized_bytes),
            qt_format(arena, "%s%s", is_estimated ? "~" : "",
                      qt_figure_text(arena, 2, is_estimated ? model->speed->speed_up : measured)),
            qt_verdict_name(model->verdict));
        table.footnote = is_estimated ? "~ estimated" : table.footnote;
    }
    return table;
}

qt_table qt_example_table(qt_arena *arena, const qt_report *report) {
    qt_table table = {.footnote = ""};
    const qt_generation *generation = report->generations.count ? *report->generations.items : NULL;
    for (size_t index = 0; generation && index < generation->examples.count; index++) {
        const qt_continuation *example = &generation->examples.items[index];
        if (!index) {
            ADD_ROW(arena, &table, "Prompt", "Float", "Quantized");
        }
        ADD_ROW(arena, &table, example->prompt, example->reference, example->quantized);
    }
    return table;
}

static int worst_weight_first(const void *a, const void *b) {
    const qt_layer_row *first = *(const qt_layer_row *const *)a;
    const qt_layer_row *second = *(const qt_layer_row *const *)b;
    if (first->weight.sqnr_db != second->weight.sqnr_db) {
        return first->weight.sqnr_db < second->weight.sqnr_db ? -1 : 1;
    }
    return first < second ? -1 : 1;
}

static qt_table worst_weight_table(qt_arena *arena, const qt_report *report, size_t max_rows) {
    qt_table table = {.footnote = ""};
    QT_VEC(const qt_layer_row *) rows = {0};
    for (size_t index = 0; index < report->layers.count; index++) {
        if (report->layers.items[index].weight.sqnr_db < QT_EXACT_DB) {
            QT_PUSH(arena, rows, &report->layers.items[index]);
        }
    }
    QT_SORT(rows, worst_weight_first);
    if (rows.count) {
        ADD_ROW(arena, &table, "Worst weights", "SQNR", "Type", "Status");
    }
    for (size_t index = 0; index < QT_MIN(rows.count, max_rows); index++) {
        const qt_layer_row *row = rows.items[index];
        ADD_ROW(arena, &table, row->name, qt_decibel_text(arena, row->weight.sqnr_db),
                row->weight.dtype, row->status);
    }
    return table;
}

qt_table qt_worst_layer_table(qt_arena *arena, const qt_report *report, size_t max_rows) {
    if (!report->ranking.count) {
        return worst_weight_table(arena, report, max_rows);
    }
    qt_table table = {.footnote = ""};
    ADD_ROW(arena, &table, "Worst layers", "Error share", "Alone", "Weights", "Clipped");
    for (size_t index = 0; index < QT_MIN(report->ranking.count, max_rows); index++) {
        const qt_layer_row *row = report->ranking.items[index];
        bool is_estimated = row->figures->sensitivity_is_estimated;
        ADD_ROW(arena, &table, row->name,
                qt_format(arena, "%s%.1f%%", is_estimated ? "~" : "", 100 * row->error_share),
                qt_decibel_text(arena, row->own_sqnr_db),
                qt_decibel_text(arena, row->weight.sqnr_db),
                qt_percent_text(arena, row->activation.clipped_share));
        table.footnote = is_estimated ? "~ estimated from the layer's own error" : table.footnote;
    }
    return table;
}

const char *qt_suggestion_lead(qt_arena *arena, const qt_report *report) {
    const qt_qconfig *qconfig = report->qconfig;
    if (!qconfig || qt_equal(qconfig->name, qconfig->base)) {
        return "To try next, save these lines and pass the file to qtool quantize -c:";
    }
    return qt_format(
        arena, "To try next, save these lines beside %s and pass that file to -c:", qconfig->name);
}
