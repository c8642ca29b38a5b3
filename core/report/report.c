#include "core/report/report.h"

#include "core/report/outputs.h"
#include <math.h>

static double share_of(double part, double whole) {
    return whole > 0 ? part / whole : NAN;
}

static const char *dtype_text(qt_dtype dtype) {
    return dtype ? qt_dtype_name(dtype) : NULL;
}

static qt_weight_row weight_row(const qt_layer *layer, const qt_weight_figures *figures) {
    return (qt_weight_row){
        .dtype = dtype_text(figures->dtype),
        .observer = !layer->weight               ? NULL
                    : layer->weight->is_from_qat ? "learned"
                                                 : qt_observer_name(layer->weight->spec.observer),
        .granularity = figures->has_granularity ? qt_granularity_name(figures->granularity) : NULL,
        .sqnr_db = qt_sqnr_db(&figures->error_stats),
    };
}

static qt_activation_row activation_row(const qt_layer_match *match,
                                        const qt_input_histogram *histogram) {
    const qt_quantized_value *input = &match->input.quantized;
    const qt_activation_quantizer *planned = match->layer->input;
    qt_activation_row row = {
        .dtype =
            dtype_text(qt_quantized_value_has_codes(input) ? input->encoding.dtype
                                                           : match->input.reference->type.dtype),
        .min = histogram->has_range ? histogram->covered.min : NAN,
        .max = histogram->has_range ? histogram->covered.max : NAN,
        .scale = qt_quantized_value_scale(input),
        .zero_point = qt_quantized_value_zero_point(input),
        .seen_min = histogram->count ? histogram->seen.min : NAN,
        .seen_max = histogram->count ? histogram->seen.max : NAN,
        .clipped_share = histogram->has_range
                             ? share_of((double)histogram->clipped, (double)histogram->count)
                             : NAN,
        .channel_imbalance = qt_channel_imbalance(histogram),
    };
    if (planned) {
        row.observer = planned->is_from_qat ? "learned" : qt_observer_name(planned->spec.observer);
    }
    if (planned && planned->scale_owner->range.min < planned->scale_owner->range.max) {
        row.min = planned->scale_owner->range.min;
        row.max = planned->scale_owner->range.max;
    }
    if (match->mode == QT_MODE_DYNAMIC) {
        row.dtype = qt_dtype_name(QT_UINT8); /* all that DynamicQuantizeLinear makes */
        row.observer = qt_observer_name(QT_OBSERVER_DYNAMIC);
    }
    return row;
}

static void describe_origin(qt_layer_row *row, const qt_model_pair *pair) {
    const qt_layer_match *match = row->match;
    if (pair->plan) {
        row->rule = match->layer->scheme->rule;
        row->reason = match->layer->reason;
        row->has_integer_kernel = match->layer->has_integer_kernel;
        row->kernel_reason = match->layer->kernel_reason;
    } else if (!match->node) {
        row->status = "unmatched";
        row->reason = "no node of the quantized model was found for it";
    } else if (match->is_integer_operator || match->mode == QT_MODE_FLOAT) {
        row->has_integer_kernel = match->is_integer_operator;
        row->kernel_reason = match->is_integer_operator ? "" : "it is not quantized";
    }
}

static qt_layer_row layer_row(const qt_measurement *measurement, size_t index) {
    const qt_layer_match *match = &measurement->pair->matches[index];
    const qt_layer_figures *figures = &measurement->layers[index];
    const qt_layer *layer = match->layer;
    qt_layer_row row = {
        .name = layer->node->name,
        .module = layer->node->module,
        .op_type = layer->node->op_type,
        .status = qt_mode_name(match->mode),
        .reason = "",
        .weight = weight_row(layer, &figures->weight),
        .activation = activation_row(match, &figures->input),
        .sqnr_db = qt_sqnr_db(&figures->cumulative_error),
        .own_sqnr_db = qt_sqnr_db(&figures->local_error),
        .error_share_is_estimated =
            isnan(figures->sensitivity) ? NAN : (double)figures->sensitivity_is_estimated,
        .error_rank = NAN,
        .parameters = (double)layer->parameters,
        .float_bytes = (double)qt_bytes_for(layer->stored->constant.dtype, layer->parameters),
        .bytes = match->node ? (double)match->stored_bytes : NAN,
        .multiply_adds =
            round(share_of((double)figures->multiply_adds, (double)measurement->layer_batches)),
        .has_integer_kernel = NAN,
        .match = match,
        .figures = figures,
    };
    describe_origin(&row, measurement->pair);
    return row;
}

static void add_shares(qt_report *report) {
    qt_layer_row *rows = report->layers.items;
    double sensitivity = 0;
    double bytes = 0;
    const qt_measurement *measurement = report->measurement;
    double batches = (double)measurement->layer_batches;
    double multiply_adds = share_of((double)measurement->other_multiply_adds, batches);
    double on_integers = share_of((double)measurement->other_integer_multiply_adds, batches);
    for (size_t index = 0; index < report->float_constants.count; index++) {
        const qt_constant_row *constant = &report->float_constants.items[index];
        bytes += constant->is_of_layer ? 0 : constant->bytes;
    }
    for (size_t index = 0; index < report->layers.count; index++) {
        sensitivity += fmax(rows[index].figures->sensitivity, 0); /* which also leaves out NAN */
        bytes += fmax(rows[index].bytes, 0);
        multiply_adds += fmax(rows[index].multiply_adds, 0);
        on_integers += rows[index].has_integer_kernel == 1 ? rows[index].multiply_adds : 0;
    }
    report->integer_share = share_of(on_integers, multiply_adds);
    for (size_t index = 0; index < report->layers.count; index++) {
        qt_layer_row *row = &rows[index];
        row->error_share = row->figures->sensitivity / (sensitivity > 0 ? sensitivity : 1);
        row->bytes_share = share_of(row->bytes, bytes);
        row->multiply_adds_share = share_of(row->multiply_adds, multiply_adds);
    }
}

static int worst_first(const void *a, const void *b) {
    const qt_layer_row *first = *(const qt_layer_row *const *)a;
    const qt_layer_row *second = *(const qt_layer_row *const *)b;
    if (first->error_share != second->error_share) {
        return first->error_share > second->error_share ? -1 : 1;
    }
    return first < second ? -1 : 1;
}

void qt_rank_layers(qt_report *report) {
    qt_layer_row *rows = report->layers.items;
    for (size_t index = 0; index < report->layers.count; index++) {
        if (rows[index].error_share > 0) {
            QT_PUSH(report->arena, report->ranking, &rows[index]);
        }
    }
    QT_SORT(report->ranking, worst_first);
    for (size_t rank = 0; rank < report->ranking.count; rank++) {
        rows[report->ranking.items[rank] - rows].error_rank = (double)rank + 1;
    }
}

qt_report *qt_report_create(qt_arena *arena, const qt_measurement *measurement) {
    const qt_model_pair *pair = measurement->pair;
    const qt_accuracy *accuracy = &measurement->accuracy;
    qt_report *report = QT_NEW(arena, qt_report);
    *report = (qt_report){
        .arena = arena,
        .measurement = measurement,
        .qconfig = pair->plan ? pair->plan->qconfig : NULL,
        .float_accuracy = share_of((double)accuracy->reference_right, (double)accuracy->samples),
        .quantized_accuracy =
            share_of((double)accuracy->quantized_right, (double)accuracy->samples),
        .suggested_qconfig = "",
    };
    qt_add_output_rows(report);
    for (size_t index = 0; index < pair->count; index++) {
        QT_PUSH(arena, report->layers, layer_row(measurement, index));
    }
    qt_list_float_constants(report);
    add_shares(report);
    qt_rank_layers(report);
    return report;
}

size_t qt_failed_gates(const qt_report *report) {
    size_t failed = 0;
    for (size_t index = 0; index < report->gates.count; index++) {
        failed += report->gates.items[index].passed == 0;
    }
    return failed;
}

const qt_plan *qt_report_plan(const qt_report *report) {
    return report->models.count > 1 ? NULL : report->measurement->pair->plan;
}
