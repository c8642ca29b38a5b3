/* Tied embeddings: a table that a Gather looks up and a product reads transposed. The product
 * becomes a Gemm on the table itself, so that the table is stored, and quantized, once. */
#include "core/passes/simplify/simplify.h"

#include "core/base/files/file.h"
#include "core/passes/weights.h"

enum {
    MAX_TABLE_READERS = 1024 /* they are searched for each Transpose among them */
};

static bool is_matrix(const qt_value *value) {
    return value && qt_float_constant(value) && value->constant.shape.rank == 2;
}

static bool is_looked_up(const qt_value *table) {
    for (size_t index = 0; index < QT_MIN(table->uses.count, MAX_TABLE_READERS); index++) {
        qt_use use = table->uses.items[index];
        if (qt_node_is(use.node, "Gather") && use.index == 0) {
            return true;
        }
    }
    return false;
}

static bool is_product(const qt_node *node) {
    return node && (qt_node_is(node, "MatMul") || qt_node_is(node, "Gemm")) &&
           !qt_value_constant(node->inputs.items[0]);
}

static void tie(qt_simplifier *state, qt_node *product, qt_value *table) {
    bool is_transposed = qt_attribute_int(product, "transB", 0);
    qt_count_change(state, "%s tied to an embedding table", product->op_type);
    qt_transpose_product(product, table, table->constant.shape.dims[is_transposed]);
}

void qt_tie_transposed(qt_simplifier *state, qt_node *node) {
    qt_value *table = qt_node_input(node, 0);
    qt_value *transposed = qt_node_output(node, 0);
    if (!qt_swaps_rows_and_columns(node) || !is_matrix(table) || !is_looked_up(table)) {
        return;
    }
    /* Backwards, since the last use takes the place of one that is dropped. */
    for (size_t index = transposed->uses.count; index-- > 0;) {
        qt_use use = transposed->uses.items[index];
        if (is_product(use.node) && use.index == 1) {
            tie(state, use.node, table);
        }
    }
    if (!transposed->uses.count) {
        qt_discard_node(node);
    }
}

static bool is_transposed_copy(const qt_tensor *copy, const qt_tensor *table) {
    enum {
        TILE = 64 /* rows of the table at a time, for the cache */
    };
    int64_t rows = table->shape.dims[0];
    int64_t width = table->shape.dims[1];
    size_t size = qt_dtype_size(table->dtype);
    bool is_same =
        copy->dtype == table->dtype && qt_shape_equal(&copy->shape, &QT_SHAPE(width, rows));
    for (int64_t first = 0; is_same && first < rows; first += TILE) {
        for (int64_t column = 0; column < width; column++) {
            for (int64_t row = first; row < QT_MIN(first + TILE, rows); row++) {
                is_same &= !memcmp((const char *)table->data + (row * width + column) * size,
                                   (const char *)copy->data + (column * rows + row) * size, size);
            }
        }
    }
    qt_file_evict(table->data, qt_tensor_bytes(table));
    qt_file_evict(copy->data, qt_tensor_bytes(copy));
    return is_same;
}

/* The MatMul behind the graph's first output, with a bias or without; else NULL. */
static qt_node *head_of(const qt_graph *graph) {
    qt_node *last = graph->outputs.count ? graph->outputs.items[0]->producer : NULL;
    if (qt_node_is(last, "Add")) {
        const qt_value *term =
            qt_node_input(last, qt_value_constant(qt_node_input(last, 0)) != NULL);
        last = term ? term->producer : NULL;
    }
    return is_product(last) && qt_node_is(last, "MatMul") ? last : NULL;
}

void qt_tie_copy(qt_simplifier *state, qt_node *node) {
    qt_value *table = qt_node_input(node, 0);
    if (!qt_node_is(node, "Gather") || !is_matrix(table)) {
        return;
    }
    /* Each branch of a merged decoder has its own. */
    qt_node *head = head_of(node->graph) ? head_of(node->graph) : head_of(table->graph);
    qt_value *copy = head ? qt_node_input(head, 1) : NULL;
    if (is_matrix(copy) && copy != table && is_transposed_copy(&copy->constant, &table->constant)) {
        tie(state, head, table);
        qt_release_if_unread(copy);
    }
}
