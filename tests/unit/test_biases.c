/* What choosing integer biases again does to the codes that an algorithm has chosen. */
#include "core/calib/choose.h"
#include "core/graph/edit.h"
#include "core/ops/infer.h"
#include "tests/unit/unit.h"

static qt_arena arena;
static qt_error error;

static qt_value *constant(qt_graph *graph, qt_shape shape, const float *numbers) {
    return qt_constant_derive(graph, "fc", "stored", qt_tensor_from(QT_FLOAT32, shape, numbers));
}

/* A Gemm whose first output channel has weights that vanish beside its bias. */
static qt_plan *make_plan(void) {
    qt_model *model = qt_model_adopt(&arena, qt_model_create());
    qt_model_set_opset(model, "", 17);
    qt_graph *graph = model->graph;
    qt_value *x = qt_value_create(graph, "x");
    x->type = (qt_type){QT_FLOAT32, 2};
    qt_graph_add_input(graph, x);
    qt_value *weight = constant(graph, QT_SHAPE(2, 2), (float[]){2e-6F, 1, 1e-6F, 0.5F});
    qt_node *node = qt_node_create(graph, NULL, "Gemm", "fc");
    qt_node_set_inputs(node, QT_VALUES(x, weight, constant(graph, QT_SHAPE(2), (float[]){1, 1})));
    qt_node_set_output(node, 0, qt_value_create(graph, "y"));
    qt_graph_set_output(graph, 0, node->outputs.items[0]);
    qt_infer_types(graph);
    const qt_qconfig *qconfig = NULL;
    qt_plan *plan = NULL;
    assert_ok(qt_qconfig_load(&arena, "minmax", &qconfig, &error));
    assert_ok(qt_plan_create(&arena, model, qconfig, &plan, &error));
    return plan;
}

TEST(only_a_channel_whose_bias_no_longer_fits_is_rounded_again) {
    qt_plan *plan = make_plan();
    const qt_layer *layer = plan->layers.items;
    const qt_tensor *codes = &layer->weight->codes;
    layer->input->scale = 1;
    assert_ok(qt_choose_weights(plan, &error));
    assert_memory_equal(codes->data, ((int8_t[]){64, 64, 32, 32}), 4);

    memcpy(codes->data, (int8_t[]){63, 63, 33, 33}, 4);
    layer->input->scale = 0x1p-30F / 2e-6F; /* the bias then needs a scale of 2e-6 */
    for (int call = 0; call < 2; call++) {
        assert_ok(qt_choose_biases(plan, &error));
        assert_int_equal(((const int8_t *)codes->data)[0], 1);
        assert_int_equal(((const int8_t *)codes->data)[1], 63);
        assert_int_equal(((const int8_t *)codes->data)[3], 33);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_channel_whose_bias_no_longer_fits_is_rounded_again),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    qt_arena_free(&arena);
    return failures;
}
