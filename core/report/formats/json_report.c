/* docs/report.schema.json describes what this writes. */
#include "core/lower/io.h"
#include "core/qconfig/target/costs.h"
#include "core/report/fields.h"
#include "core/report/formats/formats.h"
#include "core/report/formats/tuning.h"
#include "core/report/outputs.h"
#include "core/text/json_write.h"

#include "core/report/verdict.h"
#include <math.h>

static void add_number(cJSON *object, const char *key, qt_field_kind kind, double number) {
    QT_SCRATCH(scratch);
    const char *literal = qt_number_text(&scratch, kind, number);
    cJSON_AddRawToObject(object, key, literal ? literal : "null");
}

static void add_strings(cJSON *object, const char *key, const qt_strings *strings) {
    cJSON *array = cJSON_AddArrayToObject(object, key);
    for (size_t index = 0; index < strings->count; index++) {
        qt_json_add_text(array, NULL, strings->items[index]);
    }
}

static void add_field(qt_arena *arena, cJSON *object, const qt_field *field, const void *row) {
    const char *key = field->name;
    const char *dot = strchr(key, '.');
    if (dot) {
        const char *name = qt_copy_span(arena, key, (size_t)(dot - key));
        cJSON *group = cJSON_GetObjectItemCaseSensitive(object, name);
        object = group ? group : cJSON_AddObjectToObject(object, name);
        key = dot + 1;
    }
    const char *value = qt_field_value(arena, field, row);
    if (value && field->kind != QT_FIELD_TEXT) {
        cJSON_AddRawToObject(object, key, value);
    } else {
        qt_json_add_text(object, key, value);
    }
}

typedef void row_writer(cJSON *object, const void *row);

static void add_rows(cJSON *root, const char *key, const qt_field *fields, row_writer *add_more,
                     const void *rows, size_t count, size_t size) {
    cJSON *array = cJSON_AddArrayToObject(root, key);
    QT_SCRATCH(scratch);
    for (size_t index = 0; index < count; index++) {
        const void *row = (const char *)rows + index * size;
        cJSON *object = qt_json_add(array, NULL, cJSON_CreateObject());
        for (const qt_field *field = fields; field && field->name; field++) {
            add_field(&scratch, object, field, row);
        }
        if (add_more) {
            add_more(object, row);
        }
    }
}

#define ROWS(vec) (vec).items, (vec).count, sizeof *(vec).items

static void add_histogram(cJSON *object, const void *row) {
    const qt_input_histogram *input = &((const qt_layer_row *)row)->figures->input;
    cJSON *histogram = qt_json_add_optional(object, "histogram", input->has_range && input->count);
    if (histogram) {
        qt_json_add_real(histogram, "min", 9, input->span.min);
        qt_json_add_real(histogram, "max", 9, input->span.max);
        cJSON *counts = cJSON_AddArrayToObject(histogram, "counts");
        for (size_t bin = 0; bin < QT_HISTOGRAM_BINS; bin++) {
            qt_json_add_integer(counts, NULL, (int64_t)input->bins[bin]);
        }
    }
}

static void add_finding(cJSON *object, const void *row) {
    const qt_finding *finding = row;
    qt_json_add_text(object, "kind", finding->kind);
    qt_json_add_text(object, "message", finding->message);
    add_strings(object, "layers", &finding->layers);
    qt_json_add_text(object, "qconfig", finding->qconfig);
}

static void add_data(cJSON *root, const qt_report *report) {
    static const char *const sources[] = {"none", "kept_feeds", "eval"};
    const qt_measurement *measurement = report->measurement;
    cJSON *data = cJSON_AddObjectToObject(root, "data");
    qt_json_add_text(data, "source", sources[report->source]);
    qt_json_add_integer(data, "feeds", (int64_t)measurement->batches);
    qt_json_add_integer(data, "layer_feeds", (int64_t)measurement->layer_batches);
    qt_json_add_integer(data, "traced_feeds", (int64_t)measurement->traced_batches);
    qt_json_add_integer(data, "calibration_feeds", (int64_t)report->calibration_batches);
    cJSON_AddBoolToObject(data, "held_out", !report->unmeasured && !report->is_fitted_data);
    cJSON_AddBoolToObject(data, "self_generated", report->is_self_calibrated);
    qt_json_add_text(data, "reason", report->unmeasured ? report->unmeasured : "");
    cJSON *accuracy = qt_json_add_optional(root, "accuracy", measurement->accuracy.samples);
    if (accuracy) {
        qt_json_add_integer(accuracy, "samples", (int64_t)measurement->accuracy.samples);
        add_number(accuracy, "float", QT_FIELD_SHARE, report->float_accuracy);
        add_number(accuracy, "quantized", QT_FIELD_SHARE, report->quantized_accuracy);
    }
    cJSON *score = qt_json_add_optional(root, "score", !isnan(report->user_scores.reference));
    if (score) {
        add_number(score, "float", QT_FIELD_NUMBER, report->user_scores.reference);
        add_number(score, "quantized", QT_FIELD_NUMBER, report->user_scores.quantized);
    }
}

static void add_perplexity(cJSON *root, const qt_predictions *predictions) {
    cJSON *object = qt_json_add_optional(root, "perplexity", predictions->tokens);
    if (object) {
        qt_perplexity perplexity = qt_perplexity_of(predictions);
        qt_json_add_integer(object, "tokens", (int64_t)predictions->tokens);
        add_number(object, "float", QT_FIELD_NUMBER, perplexity.reference);
        add_number(object, "quantized", QT_FIELD_NUMBER, perplexity.quantized);
        add_number(object, "kl_divergence", QT_FIELD_NUMBER, perplexity.kl_divergence);
    }
}

static void add_speed(cJSON *root, const qt_report *report) {
    enum {
        DIGITS = 3
    };
    const qt_speed *speed = report->speed;
    cJSON *object = qt_json_add_optional(root, "speed", speed || report->runtime);
    if (!speed && !report->runtime) {
        return;
    }
    qt_json_add_real(object, "estimated_speed_up", DIGITS, speed ? speed->speed_up : NAN);
    qt_json_add_real(object, "measured_speed_up", DIGITS, qt_measured_speed_up(report->runtime));
    qt_json_add_text(object, "cpu",
                     qt_cpu_name(report->qconfig ? report->qconfig->cpu : QT_CPU_ANY));
    cJSON *by_cpu = cJSON_AddObjectToObject(object, "by_cpu");
    cJSON *measured = cJSON_AddArrayToObject(object, "measured_cpus");
    for (qt_cpu cpu = 0; speed && report->qconfig && cpu < QT_CPU_COUNT; cpu++) {
        if (isnan(speed->by_cpu[cpu])) {
            continue;
        }
        qt_json_add_real(by_cpu, qt_cpu_name(cpu), DIGITS, speed->by_cpu[cpu]);
        if (report->qconfig->target.costs[cpu]->measured) {
            qt_json_add_text(measured, NULL, qt_cpu_name(cpu));
        }
    }
    cJSON_AddBoolToObject(object, "assumes_sizes", speed && speed->is_assumed);
}

static void add_runtime(cJSON *root, const qt_report *report) {
    enum {
        DIGITS = 4
    };
    const qt_runtime_trial *trial = report->runtime;
    cJSON *object = qt_json_add_optional(root, "runtime", trial);
    if (trial) {
        qt_json_add_text(object, "version", trial->version);
        qt_json_add_text(object, "refusal", trial->refusal ? trial->refusal : "");
        cJSON_AddBoolToObject(object, "gave_outputs", report->measurement->is_from_runtime);
        qt_json_add_real(object, "float_ms", DIGITS, 1e3 * trial->float_seconds);
        qt_json_add_real(object, "quantized_ms", DIGITS, 1e3 * trial->quantized_seconds);
    }
}

static void add_effect(cJSON *object, const void *row) {
    const qt_effect *effect = row;
    qt_json_add_text(object, "name", effect->algorithm);
    cJSON_AddBoolToObject(object, "kept", effect->is_kept);
    add_number(object, "sqnr_before_db", QT_FIELD_DECIBELS, effect->before.sqnr_db);
    add_number(object, "sqnr_after_db", QT_FIELD_DECIBELS, effect->after.sqnr_db);
    add_number(object, "fidelity_before", QT_FIELD_SHARE, effect->before.fidelity);
    add_number(object, "fidelity_after", QT_FIELD_SHARE, effect->after.fidelity);
    qt_json_add_integer(object, "feeds", (int64_t)effect->batches);
}

static void add_figures(cJSON *tuning, const char *key, const qt_figures *figures) {
    cJSON *object = cJSON_AddObjectToObject(tuning, key);
    add_number(object, "sqnr_db", QT_FIELD_DECIBELS, figures->sqnr_db);
    add_number(object, "cosine", QT_FIELD_NUMBER, figures->cosine);
    add_number(object, "agreement", QT_FIELD_SHARE, figures->agreement);
    add_number(object, "fidelity", QT_FIELD_SHARE, figures->fidelity);
    add_number(object, "kl_divergence", QT_FIELD_SHARE, figures->kl_divergence);
    qt_json_add_integer(object, "bytes", (int64_t)figures->bytes);
}

static void add_bound(cJSON *budget, const char *key, double bound) {
    add_number(budget, key, QT_FIELD_NUMBER, bound ? bound : NAN);
}

static void add_tuning(qt_arena *arena, cJSON *root, const qt_tuning *tuning) {
    cJSON *object = qt_json_add_optional(root, "tuning", tuning);
    if (!tuning) {
        return;
    }
    cJSON *budget = cJSON_AddObjectToObject(object, "budget");
    if (tuning->budget.min_fidelity == QT_DEFAULT_FIDELITY) {
        qt_json_add_text(budget, "min_fidelity", "default");
    } else {
        add_bound(budget, "min_fidelity", tuning->budget.min_fidelity);
    }
    add_bound(budget, "max_kl", tuning->budget.max_kl);
    add_bound(budget, "min_sqnr", tuning->budget.min_sqnr);
    add_bound(budget, "min_cosine", tuning->budget.min_cosine);
    add_bound(budget, "min_agreement", tuning->budget.min_agreement);
    add_bound(budget, "max_size", (double)tuning->budget.max_size);
    add_bound(budget, "bits_per_weight", tuning->budget.bits_per_weight);
    cJSON_AddBoolToObject(object, "met", !*tuning->shortfall);
    qt_json_add_text(object, "shortfall", tuning->shortfall);
    qt_json_add_integer(object, "trials", (int64_t)tuning->trials);
    add_figures(object, "before", &tuning->before);
    add_figures(object, "after", &tuning->after);
    cJSON *raised = cJSON_AddArrayToObject(object, "raised");
    for (size_t index = 0; index < tuning->raises.count; index++) {
        const qt_precision_change *raise = &tuning->raises.items[index];
        cJSON *item = qt_json_add(raised, NULL, cJSON_CreateObject());
        qt_json_add_text(item, "layer", raise->layer);
        qt_json_add_text(item, "to", raise->precision);
        add_number(item, "noise_share", QT_FIELD_SHARE, raise->noise_share);
        qt_json_add_text(item, "message", qt_raise_text(arena, raise));
    }
}

static void add_example(cJSON *object, const void *row) {
    const qt_continuation *example = row;
    qt_json_add_text(object, "prompt", example->prompt);
    qt_json_add_text(object, "float", example->reference);
    qt_json_add_text(object, "quantized", example->quantized);
}

static void add_generation(cJSON *object, const void *row) {
    const qt_generation *generation = *(const qt_generation *const *)row;
    QT_SCRATCH(scratch);
    qt_output_row figures = qt_generation_row(&scratch, generation);
    qt_json_add_text(object, "model", generation->name);
    cJSON_AddBoolToObject(object, "with_cache", generation->has_cache);
    cJSON_AddBoolToObject(object, "held_out", !generation->is_fitted_data);
    qt_json_add_integer(object, "answers", (int64_t)generation->answers);
    qt_json_add_integer(object, "identical", (int64_t)generation->identical);
    qt_json_add_integer(object, "tokens", (int64_t)generation->figures.top1.decisions);
    add_number(object, "fidelity", QT_FIELD_SHARE, figures.fidelity);
    add_number(object, "agreement", QT_FIELD_SHARE, figures.agreement);
    add_number(object, "kl_divergence", QT_FIELD_NUMBER, figures.kl_divergence);
    add_number(object, "perplexity", QT_FIELD_NUMBER, figures.perplexity);
    add_number(object, "float_perplexity", QT_FIELD_NUMBER, figures.float_perplexity);
    add_rows(object, "examples", NULL, add_example, ROWS(generation->examples));
}

/* What the whole report and each model of a folder have. */
static void add_results(cJSON *root, const qt_report *report) {
    const qt_plan *plan = qt_report_plan(report);
    qt_effects effects = plan ? plan->effects : (qt_effects){0};
    qt_json_add_text(root, "verdict", qt_verdict_name(report->verdict));
    qt_json_add_text(root, "verdict_reason", report->verdict_reason);
    cJSON *size = cJSON_AddObjectToObject(root, "size");
    qt_json_add_integer(size, "float_bytes", (int64_t)report->float_bytes);
    qt_json_add_integer(size, "quantized_bytes", (int64_t)report->quantized_bytes);
    add_speed(root, report);
    add_runtime(root, report);
    cJSON *io = plan ? qt_describe_io(plan) : NULL;
    qt_json_add(root, "io", io ? io : cJSON_CreateNull());
    qt_json_add_qconfig(root, report->qconfig);
    add_data(root, report);
    add_perplexity(root, &report->measurement->predictions);
    add_rows(root, "algorithms", NULL, add_effect, ROWS(effects));
    add_tuning(report->arena, root, plan ? plan->tuning : NULL);
    add_rows(root, "outputs", qt_output_fields, NULL, ROWS(report->outputs));
}

static void add_model(cJSON *object, const void *row) {
    const qt_report *model = *(const qt_report *const *)row;
    qt_json_add_text(object, "name", model->title);
    add_results(object, model);
}

void qt_write_json_report(const qt_report *report, qt_text *text) {
    cJSON *root = cJSON_CreateObject();
    qt_json_add_integer(root, "format", QT_REPORT_FORMAT);
    add_results(root, report);
    add_rows(root, "generation", NULL, add_generation, ROWS(report->generations));
    add_rows(root, "models", NULL, add_model, ROWS(report->models));
    add_rows(root, "float_constants", qt_constant_fields, NULL, ROWS(report->float_constants));
    add_rows(root, "findings", NULL, add_finding, ROWS(report->findings));
    qt_json_add_text(root, "suggested_qconfig", report->suggested_qconfig);
    add_rows(root, "gates", qt_gate_fields, NULL, ROWS(report->gates));
    add_rows(root, "changes", qt_change_fields, NULL, ROWS(report->changes));
    add_strings(root, "warnings", &report->warnings);
    add_strings(root, "notes", &report->notes);
    cJSON_AddBoolToObject(root, "time_limit_reached", report->time_ran_out);
    add_rows(root, "layers", qt_layer_fields, add_histogram, ROWS(report->layers));
    qt_json_print(text, root, true);
}
