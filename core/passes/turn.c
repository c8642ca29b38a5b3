#include "core/passes/rewrite.h"

static qt_node *emit_beside(qt_node *product, qt_node *next, const char *op_type, qt_value *output,
                            qt_value *const *inputs, size_t count) {
    qt_node *node = qt_node_emit(next, op_type, output, inputs, count);
    node->module = product->module;
    return node;
}

static qt_value *compute_before(qt_node *product, const char *op_type, const char *suffix,
                                qt_value *const *inputs, size_t count) {
    qt_value *output = qt_value_derive(product->graph, product->name, suffix);
    emit_beside(product, product, op_type, output, inputs, count);
    return output;
}

static qt_value *number(const qt_node *product, const char *suffix, int64_t value) {
    return qt_constant_derive(product->graph, product->name, suffix,
                              qt_tensor_from(QT_INT64, QT_SHAPE(1), &value));
}

static void flatten_around(qt_node *product, int64_t channels) {
    qt_value *data = product->inputs.items[0];
    qt_value *result = product->outputs.items[0];
    qt_value *dims = compute_before(product, "Shape", "input_shape", QT_VALUES(data));
    qt_value *ends[] = {number(product, "first", 0), number(product, "last", -1)};
    dims = compute_before(product, "Slice", "leading", QT_VALUES(dims, ends[0], ends[1]));
    dims = compute_before(product, "Concat", "shape",
                          QT_VALUES(dims, number(product, "channels", channels)));
    qt_attribute_set_int(dims->producer, "axis", 0);
    qt_value *rows = compute_before(product, "Flatten", "input_rows", QT_VALUES(data));
    qt_attribute_set_int(rows->producer, "axis", -1);
    qt_node_set_input(product, 0, rows);
    qt_node_set_output(product, 0, qt_value_derive(product->graph, product->name, "rows"));
    qt_node *reshape = emit_beside(product, product->next, "Reshape", result,
                                   QT_VALUES(product->outputs.items[0], dims));
    if (qt_model_opset(product->graph->model, "") >= QT_ALLOWZERO_OPSET) {
        qt_attribute_set_int(reshape, "allowzero", 1);
    }
}

void qt_turn_product(qt_node *product, qt_value *transposed, int64_t channels) {
    if (qt_node_is(product, "MatMul") && product->inputs.items[0]->type.rank != 2) {
        flatten_around(product, channels);
    }
    product->op_type = "Gemm";
    qt_attribute_set_int(product, "transB", !qt_attribute_int(product, "transB", 0));
    qt_node_set_input(product, 1, transposed);
}
