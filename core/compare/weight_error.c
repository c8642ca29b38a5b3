#include "core/compare/weight_error.h"

#include "core/base/files/file.h"
#include "core/kernels/slabs.h"
#include "core/ops/invoke.h"
#include "core/ops/support/view.h"
#include "core/ops/traits.h"
#include "core/qconfig/request.h"

enum {
    UNPACKED_ROWS = 64,
    LONGEST_FOLDING = 2,
};

static bool has_large_codes(const qt_tensor *codes) {
    const int8_t *items = codes->data;
    int64_t count = codes->dtype == QT_INT8 ? qt_tensor_count(codes) : 0;
    bool found = false;
    for (int64_t index = 0; index < count && !found; index++) {
        found = items[index] > QT_MAX_SAFE_CODE || items[index] < -QT_MAX_SAFE_CODE;
    }
    return found;
}

/* Without `codes`, the nearest ones are taken. */
static qt_status compare_slab(const qt_tensor *expected, qt_tensor codes,
                              const qt_encoding *encoding, qt_weight_figures *figures) {
    QT_SCRATCH(scratch);
    qt_tensor *nearest = qt_arena_tensors(&scratch, 1);
    qt_tensor *actual = qt_arena_tensors(&scratch, 1);
    qt_error ignored;
    if (!codes.dtype) {
        QT_TRY(qt_quantize(expected, encoding, nearest, &ignored));
        codes = *nearest;
    }
    QT_TRY(qt_dequantize(&codes, encoding, actual, &ignored));
    qt_error_stats_add(&figures->error_stats, expected, actual);
    figures->has_large_codes = figures->has_large_codes || has_large_codes(&codes);
    qt_file_evict(expected->data, qt_tensor_bytes(expected));
    return QT_OK;
}

/* A slab at a time, since a table of embeddings may take gigabytes as floats. */
static void compare_codes(const qt_tensor *weight, const qt_tensor *codes,
                          const qt_encoding *encoding, qt_weight_figures *figures) {
    if ((codes->dtype && !qt_shape_equal(&weight->shape, &codes->shape)) || !weight->shape.rank ||
        !qt_tensor_count(weight)) {
        figures->has_large_codes = has_large_codes(codes);
        return;
    }
    int64_t step = qt_slab_rows(weight, encoding);
    for (int64_t first = 0; first < weight->shape.dims[0]; first += step) {
        qt_encoding part = qt_encoding_of_rows(encoding, first, step);
        qt_tensor expected = qt_rows_of(weight, first, step);
        if (compare_slab(&expected, qt_rows_of(codes, first, step), &part, figures) != QT_OK) {
            figures->error_stats = (qt_error_stats){0};
            return;
        }
    }
}

/* A stored operand, or what a runtime folds one to. NULL for anything else. */
static const qt_tensor *folded(qt_arena *scratch, const qt_value *value, int depth) {
    const qt_node *node = value ? value->producer : NULL;
    if (!node || !depth || !qt_node_does(node, QT_CASTS | QT_MOVES | QT_REORDERS)) {
        return qt_value_constant(value);
    }
    const qt_tensor **inputs = QT_NEW_ARRAY(scratch, const qt_tensor *, node->inputs.count);
    for (size_t index = 0; index < node->inputs.count; index++) {
        inputs[index] = folded(scratch, node->inputs.items[index], depth - 1);
        if (!inputs[index]) {
            return NULL;
        }
    }
    qt_tensor *result = NULL;
    return qt_evaluate(scratch, node, inputs, &result, &(qt_error){0}) == QT_OK ? result : NULL;
}

/* MatMulNBits itself is the surest way to unpack its weight: multiply rows of the identity. */
static qt_error_stats compare_packed(qt_arena *scratch, const qt_node *node,
                                     const qt_tensor *weight) {
    qt_error_stats sum = {0};
    const qt_tensor *scales = folded(scratch, qt_node_input(node, 2), LONGEST_FOLDING);
    qt_tensor *identity = qt_arena_tensors(scratch, 1);
    qt_error ignored;
    if (!scales || !qt_is_float(scales->dtype) || weight->shape.rank != 2) {
        return sum;
    }
    int64_t depth = weight->shape.dims[0];
    int64_t rows = QT_MIN(depth, UNPACKED_ROWS);
    if (qt_tensor_zeros(identity, scales->dtype, QT_SHAPE(rows, depth), &ignored) != QT_OK) {
        return sum;
    }
    for (int64_t row = 0; row < rows; row++) {
        qt_store_doubles(identity, row * depth + row * depth / rows, 1, &(double){1});
    }
    const qt_tensor **inputs = QT_NEW_ARRAY(scratch, const qt_tensor *, node->inputs.count);
    inputs[0] = identity;
    for (size_t index = 1; index < QT_MIN(node->inputs.count, 5); index++) { /* not the bias */
        inputs[index] = folded(scratch, node->inputs.items[index], LONGEST_FOLDING);
    }
    qt_tensor *product = NULL;
    if (qt_evaluate(scratch, node, inputs, &product, &ignored) == QT_OK) {
        for (int64_t row = 0; row < rows; row++) {
            qt_tensor expected = qt_rows_of(weight, row * depth / rows, 1);
            qt_tensor actual = qt_rows_of(product, row, 1);
            qt_error_stats_add(&sum, &expected, &actual);
        }
    }
    return sum;
}

/* The float weight, laid out as the match's node takes it. */
static const qt_tensor *float_weight(qt_arena *scratch, const qt_layer_match *match) {
    const qt_node *node = match->layer->node;
    const qt_tensor *weight = &match->layer->stored->constant;
    qt_tensor *transposed = qt_arena_tensors(scratch, 1);
    qt_error ignored;
    bool differs =
        qt_attribute_int(node, "transB", 0) != qt_attribute_int(match->node, "transB", 0);
    if (differs && weight->shape.rank == 2 &&
        qt_transpose(weight, (int[]){1, 0}, transposed, &ignored) == QT_OK) {
        return transposed;
    }
    return weight;
}

/* The stored codes, or those that a QuantizeLinear makes of stored floats. NULL if neither. */
static const qt_tensor *codes_at(qt_arena *scratch, const qt_quantized_value *quantized) {
    const qt_node *writer = quantized->value->producer;
    const qt_tensor *floats = writer ? qt_value_constant(qt_node_input(writer, 0)) : NULL;
    qt_tensor *codes = qt_arena_tensors(scratch, 1);
    qt_error ignored;
    if (qt_value_constant(quantized->value)) {
        *codes = qt_tensor_aligned(&quantized->value->constant);
    } else if (!qt_node_is(writer, "QuantizeLinear") || !floats || !qt_is_float(floats->dtype) ||
               qt_quantize(floats, &quantized->encoding, codes, &ignored) != QT_OK) {
        return NULL;
    }
    return codes->dtype == quantized->encoding.dtype ? codes : NULL;
}

static qt_weight_figures measure_codes(const qt_tensor *weight, const qt_tensor *codes,
                                       const qt_encoding *encoding) {
    qt_weight_figures figures = {
        .dtype = encoding->dtype,
        .has_granularity = true,
        .granularity = encoding->block                ? QT_PER_GROUP
                       : encoding->axis == QT_NO_AXIS ? QT_PER_TENSOR
                                                      : QT_PER_CHANNEL,
    };
    compare_codes(weight, codes, encoding, &figures);
    return figures;
}

static qt_weight_figures measure_stored(qt_arena *scratch, const qt_layer_match *match) {
    const qt_tensor *weight = float_weight(scratch, match);
    const qt_tensor *stored = qt_value_constant(match->weight.value);
    qt_weight_figures figures = {.dtype = stored ? stored->dtype : QT_UNDEFINED};
    if (qt_quantized_value_has_codes(&match->weight)) {
        const qt_tensor *codes = codes_at(scratch, &match->weight);
        qt_tensor reshaped = {weight->dtype, weight->shape, weight->data};
        if (codes && qt_tensor_count(codes) == qt_tensor_count(weight)) {
            reshaped.shape = codes->shape;
        }
        return codes ? measure_codes(&reshaped, codes, &match->weight.encoding) : figures;
    }
    if (qt_equal(match->node->op_type, "MatMulNBits")) {
        figures.error_stats = compare_packed(scratch, match->node, weight);
        figures.dtype = qt_with_bits(QT_UINT8, qt_attribute_int(match->node, "bits", 4));
        figures.has_granularity = true;
        figures.granularity =
            qt_node_is(qt_node_source(match->node, 2), "Expand") ? QT_PER_CHANNEL : QT_PER_GROUP;
    } else if (stored && qt_is_float(stored->dtype)) {
        qt_error_stats_add(&figures.error_stats, weight, stored);
    }
    return figures;
}

static qt_weight_figures measure_planned(const qt_weight *weight) {
    qt_tensor values = {0};
    qt_error ignored;
    qt_weight_figures figures = {.dtype = weight->encoding.dtype};
    if (qt_weight_values(weight, &values, &ignored) == QT_OK) {
        figures = measure_codes(&values, &weight->codes, &weight->encoding);
    }
    qt_tensor_release(&values);
    qt_tensor_evict(&weight->codes);
    figures.has_large_codes &= !weight->stored_unsigned;
    return figures;
}

qt_weight_figures qt_measure_weight(const qt_layer_match *match) {
    const qt_layer *layer = match->layer;
    qt_weight_figures figures = {0};
    if (layer->weight) {
        figures = measure_planned(layer->weight);
    } else if (layer->scheme) {
        figures.dtype = layer->stored->constant.dtype;
        figures.error_stats.floats = 1; /* planned to stay as it is, so exact */
    } else if (match->node) {
        QT_SCRATCH(scratch);
        figures = measure_stored(&scratch, match);
        figures.error_stats =
            match->weight_is_comparable ? figures.error_stats : (qt_error_stats){0};
    }
    return figures;
}
