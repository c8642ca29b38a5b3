#include "core/metrics/perplexity.h"

#include "core/base/checked.h"
#include "core/data/padding.h"
#include "core/tensor/cast.h"

#include "core/metrics/softmax_row.h"
#include <inttypes.h>
#include <math.h>

/* Stands for an infinite negative log-likelihood, which sums could not hold: e to its mean is still
 * infinite. */
static const double INFINITE_NLL = 1e100;

/* The one of that name, or else the only one that fits; NULL if neither. */
static qt_value *const *pick(const qt_values *values, const char *name, bool (*is_type)(qt_dtype),
                             int rank) {
    qt_value *const *fitting = NULL;
    size_t count = 0;
    for (size_t index = 0; index < values->count; index++) {
        const qt_value *value = values->items[index];
        if (is_type(value->type.dtype) && qt_equal(value->name, name)) {
            return &values->items[index];
        }
        if (is_type(value->type.dtype) && value->type.rank == rank &&
            !qt_equal(value->name, "attention_mask") && !qt_equal(value->name, "position_ids")) {
            fitting = &values->items[index];
            count++;
        }
    }
    return count == 1 ? fitting : NULL;
}

qt_status qt_find_language_model(qt_arena *arena, const qt_model *model, qt_language_model *found,
                                 qt_error *error) {
    const qt_graph *graph = model->graph;
    qt_values inputs = qt_graph_data_inputs(arena, graph);
    qt_value *const *ids = pick(&inputs, "input_ids", qt_is_integer, 2);
    qt_value *const *logits = pick(&graph->outputs, "logits", qt_is_float, 3);
    if (!ids || !logits) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: perplexity needs a causal language model, and this has no %s",
                       model->path, ids ? "float output 'logits'" : "integer input 'input_ids'");
    }
    *found = (qt_language_model){graph, *ids, (size_t)(logits - graph->outputs.items)};
    return QT_OK;
}

static void load_row(qt_softmax_row *row, const qt_tensor *logits, int64_t position) {
    qt_load_floats(logits, position * row->size, row->size, row->shifted);
    qt_softmax_row_set(row, row->shifted, 1);
}

static void add_nats(qt_exact_sum *sum, double nats) {
    qt_exact_add(sum, isfinite(nats) ? nats : INFINITE_NLL);
}

static qt_status add_tokens(qt_predictions *sum, const qt_tensor *ids, const bool *is_real,
                            const qt_tensor *reference_logits, const qt_tensor *quantized_logits,
                            qt_error *error) {
    QT_SCRATCH(scratch);
    int64_t size = reference_logits->shape.dims[2];
    qt_softmax_row reference = qt_softmax_row_create(&scratch, size);
    qt_softmax_row quantized = qt_softmax_row_create(&scratch, size);
    for (int64_t next = 1; next < qt_tensor_count(ids); next++) {
        if (next % ids->shape.dims[1] == 0 || (is_real && !(is_real[next - 1] && is_real[next]))) {
            continue;
        }
        int64_t token = qt_tensor_integer(ids, next);
        if (token < 0 || token >= size) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "the token id %" PRId64 " is outside the %" PRId64
                           " that the logits score",
                           token, size);
        }
        load_row(&reference, reference_logits, next - 1);
        load_row(&quantized, quantized_logits, next - 1);
        add_nats(&sum->reference_nll, qt_softmax_nll(&reference, token));
        add_nats(&sum->quantized_nll, qt_softmax_nll(&quantized, token));
        add_nats(&sum->divergence, qt_softmax_divergence(&reference, &quantized));
        sum->tokens++;
    }
    return QT_OK;
}

qt_status qt_predictions_add(qt_predictions *sum, const qt_language_model *model,
                             const qt_batch *batch, const qt_tensor *reference_logits,
                             const qt_tensor *quantized_logits, qt_error *error) {
    const qt_tensor *ids = qt_batch_input(model->graph, batch, model->ids->name);
    const qt_tensor *logits[] = {reference_logits, quantized_logits};
    const int64_t *dims = ids->shape.dims;
    qt_shape wanted = QT_SHAPE(dims[0], dims[1], reference_logits->shape.dims[2]);
    for (size_t index = 0; index < QT_LENGTH(logits); index++) {
        if (ids->shape.rank != 2 || !qt_shape_equal(&logits[index]->shape, &wanted) ||
            !qt_is_float(logits[index]->dtype)) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "perplexity needs float logits for every position, but token ids of "
                           "shape %s give %s",
                           qt_shape_text(&ids->shape).text,
                           qt_shape_text(&logits[index]->shape).text);
        }
    }
    QT_SCRATCH(scratch);
    qt_batch_padding padding = qt_padding_of(&scratch, model->graph, batch);
    bool fits = padding.batch_size == dims[0] && padding.positions == dims[1];
    if (!qt_tensor_count(ids) || (fits && !padding.real_count)) {
        return QT_OK;
    }
    return add_tokens(sum, ids, fits ? padding.is_real : NULL, reference_logits, quantized_logits,
                      error);
}

void qt_predictions_merge(qt_predictions *sum, const qt_predictions *part) {
    sum->tokens += part->tokens;
    qt_exact_merge(&sum->reference_nll, &part->reference_nll);
    qt_exact_merge(&sum->quantized_nll, &part->quantized_nll);
    qt_exact_merge(&sum->divergence, &part->divergence);
}

qt_perplexity qt_perplexity_of(const qt_predictions *sum) {
    double tokens = (double)sum->tokens;
    double nats = qt_exact_total(&sum->divergence);
    return (qt_perplexity){exp(qt_exact_total(&sum->reference_nll) / tokens),
                           exp(qt_exact_total(&sum->quantized_nll) / tokens),
                           nats < INFINITE_NLL ? fmax(nats, 0) / tokens : INFINITY};
}
