#include "core/report/outputs.h"

#include "core/fidelity/kinds/metrics.h"
#include "core/text/yaml.h"

#include <inttypes.h>

static double ratio_of(double part, double whole) {
    return whole > 0 ? part / whole : NAN;
}

static const char *problem_of(qt_arena *arena, const qt_error_stats *stats) {
    if (stats->non_finite) {
        return qt_format(arena, "%" PRIu64 " values are not finite, though the float model's are",
                         stats->non_finite);
    }
    if (stats->shape_mismatches) {
        return qt_format(arena, "its shape differs from the float model's on %" PRIu64 " feeds",
                         stats->shape_mismatches);
    }
    if (stats->undefined) {
        return qt_format(arena, "%" PRIu64 " values are not finite in the float model itself",
                         stats->undefined);
    }
    return "";
}

static const char *settling_line(qt_arena *arena, const qt_output_spec *spec) {
    qt_text line = {.arena = arena};
    qt_text_print(&line, "outputs: {");
    qt_yaml_quote(&line, spec->value->name);
    qt_text_print(&line, ": %s}", qt_output_kind_name(spec->guess));
    return line.data;
}

static void add_kind(qt_arena *arena, qt_output_row *row, const qt_output_spec *spec) {
    const qt_estimate *estimate = &row->figures->estimate;
    const qt_score *sum = &estimate->sum;
    row->spec = spec;
    row->kind = qt_output_kind_name(spec->kind);
    row->kind_reason = spec->reason;
    row->kind_qconfig = spec->guess ? settling_line(arena, spec) : "";
    if (!qt_is_judged(spec)) {
        return;
    }
    row->measure = spec->metric->name;
    row->fidelity = estimate->fidelity;
    row->fidelity_low = estimate->low;
    row->fidelity_high = estimate->high;
    row->min_fidelity = spec->bounds.good;
    row->kl_divergence = qt_score_kl(spec, sum);
    row->float_perplexity = exp(ratio_of(sum->reference_nll, sum->tokens));
    row->perplexity = exp(ratio_of(sum->quantized_nll, sum->tokens));
    if (spec->kind == QT_OUTPUT_DETECTIONS) {
        row->detections = sum->items;
        row->recall = ratio_of(sum->agreed, sum->items);
        row->score_error = ratio_of(sum->error, sum->agreed);
    } else if (spec->kind == QT_OUTPUT_AUDIO) {
        row->log_mel_db = ratio_of(sum->error, sum->items);
    } else if (spec->kind != QT_OUTPUT_VALUES && spec->kind != QT_OUTPUT_EMBEDDING &&
               spec->metric != &qt_top_k_metric) {
        row->agreement = ratio_of(sum->agreed, sum->items);
    }
}

static qt_output_row output_row(qt_arena *arena, const qt_value *output,
                                const qt_output_figures *figures) {
    const qt_error_stats *stats = &figures->error_stats;
    bool was_compared = !isnan(qt_noise_ratio(stats)) && !stats->non_finite;
    return (qt_output_row){
        .name = output->name,
        .sqnr_db = qt_sqnr_db(stats),
        .cosine = qt_cosine(stats),
        .max_error = was_compared ? stats->largest : NAN,
        .top1_agreement = ratio_of((double)figures->top1.agreed, (double)figures->top1.decisions),
        .equal_share = 1 - ratio_of(stats->noise, (double)stats->integers),
        .problem = problem_of(arena, stats),
        .fidelity = NAN,
        .fidelity_low = NAN,
        .fidelity_high = NAN,
        .min_fidelity = NAN,
        .agreement = NAN,
        .kl_divergence = NAN,
        .perplexity = NAN,
        .float_perplexity = NAN,
        .detections = NAN,
        .recall = NAN,
        .score_error = NAN,
        .log_mel_db = NAN,
        .figures = figures,
    };
}

qt_output_row qt_generation_row(qt_arena *arena, const qt_generation *generation) {
    qt_output_row row = output_row(arena, generation->spec.value, &generation->figures);
    add_kind(arena, &row, &generation->spec);
    return row;
}

/* An output that is judged through others has the fidelity of the worst of those. */
static void pass_fidelity_on(qt_report *report) {
    const qt_output_row *worst[QT_OUTPUT_KIND_COUNT] = {0};
    qt_output_row *rows = report->outputs.items;
    for (const qt_output_row *row = rows; row < rows + report->outputs.count; row++) {
        const qt_output_row **own = &worst[row->spec->kind];
        *own = qt_output_excess(row) > (*own ? qt_output_excess(*own) : -1) ? row : *own;
    }
    const qt_output_row *overall = qt_worst_output(report);
    for (qt_output_row *row = rows; row < rows + report->outputs.count; row++) {
        const qt_output_row *source = worst[row->spec->kind] ? worst[row->spec->kind] : overall;
        if (source && !qt_is_judged(row->spec) && row->spec->kind != QT_OUTPUT_IGNORE) {
            row->fidelity = source->fidelity;
        }
    }
}

void qt_add_output_rows(qt_report *report) {
    static const qt_output_figures none = {0};
    const qt_measurement *measurement = report->measurement;
    const qt_model *model = measurement->pair->reference;
    bool was_run = measurement->batches;
    const qt_values *outputs = &(was_run ? model->graph : qt_model_interface(model))->outputs;
    for (size_t index = 0; index < outputs->count; index++) {
        qt_output_row row = output_row(report->arena, outputs->items[index],
                                       was_run ? &measurement->outputs[index] : &none);
        if (was_run) {
            add_kind(report->arena, &row, &measurement->task->outputs[index]);
        }
        QT_PUSH(report->arena, report->outputs, row);
    }
    if (was_run) {
        pass_fidelity_on(report);
    }
}

double qt_output_excess(const qt_output_row *row) {
    return isnan(row->min_fidelity)
               ? NAN
               : qt_fidelity_excess(row->spec, row->fidelity, row->min_fidelity);
}

const qt_output_row *qt_worst_output(const qt_report *report) {
    const qt_output_row *worst = NULL;
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *output = &report->outputs.items[index];
        worst = qt_output_excess(output) > (worst ? qt_output_excess(worst) : -1) ? output : worst;
    }
    return worst;
}
