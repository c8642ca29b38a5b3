/* Every gradient against finite differences of the operator itself. */
#include "tests/unit/unit.h"

#include "core/gradient/descent.h"
#include "core/gradient/gradient.h"
#include "core/graph/edit.h"
#include "core/ops/invoke.h"
#include "core/ops/registry.h"
#include "tests/unit/support/samples.h"

#include <math.h>
#include <string.h>

enum {
    INPUTS = 9,
    CHECKED_ELEMENTS = 40, /* elements of each input */
};

static const float EPSILON = 1.0F / 128;

typedef struct {
    const char *name;
    qt_shape values; /* a single integer stands alone unless `is_list` */
    bool is_list;
    float number;     /* if there are no values */
    const char *word; /* in place of a number */
} setting;

#define INT(name, value)                                                                           \
    { name, QT_SHAPE(value) }
#define INTS(name, ...)                                                                            \
    { name, QT_SHAPE(__VA_ARGS__), true }
#define FLOAT(name, value)                                                                         \
    { name, .number = (value) }
#define WORD(name, value)                                                                          \
    { name, .word = (value) }
#define S QT_SHAPE

/* An input whose elements are stated, in place of spaced numbers. */
typedef struct {
    size_t index;
    qt_dtype dtype;
    qt_shape elements;
} listed_input;

typedef struct {
    const char *op_type;
    qt_shape shapes[INPUTS]; /* of the float inputs; one of rank 0 is left out, or listed */
    setting settings[5];
    listed_input listed[2];
    const char *domain;
    unsigned extra_outputs; /* a bit for each */
    bool is_positive;       /* all of its float inputs */
} gradient_case;

#define LIST(index, ...)                                                                           \
    { index, QT_INT64, QT_SHAPE(__VA_ARGS__) }
#define MICROSOFT .domain = QT_MICROSOFT_DOMAIN

/* Apart from one another and from the kinks of activations, by more than EPSILON. */
static qt_tensor spaced_numbers(qt_shape shape, int64_t seed, bool is_positive) {
    qt_tensor tensor;
    assert_ok(qt_tensor_create(&tensor, QT_FLOAT32, shape, &(qt_error){0}));
    for (int64_t index = 0; index < qt_tensor_count(&tensor); index++) {
        int64_t place = (index * 37 + seed * 11) % 109;
        ((float *)tensor.data)[index] =
            ((float)place - (is_positive ? -8 : 54.25F + (float)(seed % 2) / 2)) / 16;
    }
    return tensor;
}

static qt_node *build(qt_model *model, const gradient_case *row) {
    qt_node *node = qt_node_create(model->graph, NULL, row->op_type, "node");
    node->domain = row->domain ? row->domain : node->domain;
    for (size_t index = 0; index < INPUTS; index++) {
        if (row->shapes[index].rank) {
            qt_tensor tensor = spaced_numbers(row->shapes[index], (int64_t)index, row->is_positive);
            qt_node_set_input(node, index, qt_constant_derive(model->graph, "node", "x", tensor));
        }
    }
    for (const listed_input *list = row->listed; list < row->listed + 2 && list->dtype; list++) {
        qt_tensor numbers = {QT_INT64, QT_SHAPE(list->elements.rank), (void *)list->elements.dims};
        qt_tensor tensor = {0};
        assert_ok(qt_tensor_create(&tensor, list->dtype, numbers.shape, &(qt_error){0}));
        qt_store_integers(&tensor, 0, list->elements.rank, numbers.data);
        qt_node_set_input(node, list->index, qt_constant_derive(model->graph, "node", "i", tensor));
    }
    for (size_t index = 0; index < QT_MIN_OUTPUTS; index++) {
        if (!index || row->extra_outputs >> index & 1) {
            qt_node_set_output(node, index, qt_value_derive(model->graph, "node", "y"));
        }
    }
    for (const setting *item = row->settings; item < row->settings + 5 && item->name; item++) {
        if (item->is_list) {
            qt_attribute_set_ints(node, item->name, item->values.dims, (size_t)item->values.rank);
        } else if (item->values.rank) {
            qt_attribute_set_int(node, item->name, item->values.dims[0]);
        } else if (item->word) {
            qt_attribute_set_string(node, item->name, item->word);
        } else {
            qt_attribute_set_float(node, item->name, item->number);
        }
    }
    return node;
}

static qt_call run(qt_arena *arena, const qt_node *node, qt_error *error) {
    const qt_op *op = NULL;
    assert_ok(qt_op_for_node(node, &op, error));
    qt_call call = qt_call_create(op, node, arena, error);
    for (size_t index = 0; index < node->inputs.count; index++) {
        call.inputs[index] =
            node->inputs.items[index] ? &node->inputs.items[index]->constant : NULL;
    }
    if (qt_invoke(&call) != QT_OK) {
        fail_msg("%s", error->message);
    }
    return call;
}

/* The function whose gradient is taken: the outputs, weighted by `from`. */
static double weighted_sum(const qt_node *node, const float *const *from) {
    QT_SCRATCH(arena);
    qt_error error;
    qt_call call = run(&arena, node, &error);
    double sum = 0;
    for (size_t output = 0; output < node->outputs.count; output++) {
        for (int64_t index = 0; from[output] && index < qt_tensor_count(&call.outputs[output]);
             index++) {
            sum += qt_tensor_double(&call.outputs[output], index) * from[output][index];
        }
    }
    return sum;
}

static void check_input(const qt_node *node, size_t input, const float *const *from,
                        const float *found, const float *start) {
    const qt_tensor *tensor = &node->inputs.items[input]->constant;
    int64_t count = qt_tensor_count(tensor);
    int64_t checked = QT_MIN(count, CHECKED_ELEMENTS);
    for (int64_t turn = 0; turn < checked; turn++) {
        int64_t index = turn * (count - 1) / QT_MAX(checked - 1, 1);
        float *x = (float *)tensor->data + index;
        *x += EPSILON;
        double above = weighted_sum(node, from);
        *x -= 2 * EPSILON;
        double expected = (above - weighted_sum(node, from)) / (2 * EPSILON);
        *x += EPSILON;
        double actual = found[index] - start[index];
        if (!(fabs(actual - expected) <= 0.002 + 0.01 * fabs(expected))) {
            fail_msg("%s, input %zu of shape %s, element %d: %g, not %g", node->op_type, input,
                     qt_shape_text(&tensor->shape).text, (int)index, actual, expected);
        }
    }
}

static void check(const gradient_case *row) {
    QT_SCRATCH(arena);
    qt_error error;
    qt_model *model = qt_model_adopt(&arena, qt_model_create());
    /* Clip had its bounds as attributes until opset 11. */
    qt_model_set_opset(model, "", strcmp(row->op_type, "Clip") ? QT_NEWEST_OPSET : 10);
    qt_model_set_opset(model, QT_MICROSOFT_DOMAIN, 1);
    const qt_node *node = build(model, row);
    const qt_gradient *gradient = qt_gradient_for(node);
    assert_non_null(gradient);
    size_t count = QT_MIN(node->inputs.count, (size_t)gradient->inputs);
    qt_call call = run(&arena, node, &error);
    const float *from[QT_MIN_OUTPUTS] = {0};
    for (size_t index = 0; index < node->outputs.count; index++) {
        from[index] = qt_node_output(node, index)
                          ? bell_numbers(&arena, index, qt_tensor_count(&call.outputs[index]), 1)
                          : NULL;
    }
    /* Gradients must add to what is there. */
    const float *starts[INPUTS] = {0};
    float *into[INPUTS] = {0};
    for (size_t index = 0; index < count; index++) {
        if (!row->shapes[index].rank) {
            continue;
        }
        int64_t size = qt_tensor_count(call.inputs[index]);
        starts[index] = bell_numbers(&arena, 7, size, 1);
        into[index] = qt_arena_copy(&arena, starts[index], (size_t)size, sizeof(float));
    }
    assert_ok(gradient->run(&(qt_backward){&call, from, into, gradient->detail}));
    for (size_t index = 0; index < count; index++) {
        if (starts[index]) {
            check_input(node, index, from, into[index], starts[index]);
        }
    }
}

static void check_all(const gradient_case *rows, size_t count) {
    for (size_t index = 0; index < count; index++) {
        check(&rows[index]);
    }
}

TEST(convolutions) {
    const gradient_case rows[] = {
        {"Conv", {S(2, 3, 7, 6), S(5, 3, 3, 3), S(5)}, {INTS("pads", 1, 1, 1, 1)}},
        {"Conv", {S(1, 20, 4, 4), S(18, 20, 1, 1)}, {INTS("strides", 2, 2)}},
        {"Conv",
         {S(2, 4, 11, 10), S(10, 2, 3, 2), S(10)},
         {INT("group", 2), INTS("strides", 2, 3), INTS("dilations", 2, 1),
          INTS("pads", 0, 2, 1, 0)}},
        {"Conv", {S(1, 3, 6, 6), S(3, 1, 3, 3), S(3)}, {INT("group", 3), INTS("pads", 1, 1, 1, 1)}},
        {"Conv",
         {S(2, 3, 20), S(4, 3, 4)},
         {INTS("strides", 3), INTS("dilations", 2), INTS("pads", 3, 1)}},
        {"Conv",
         {S(1, 2, 22, 21), S(5, 2, 3, 2)},
         {INTS("pads", 2, 0, 0, 1), INTS("dilations", 1, 2)}},
        {"Conv", {S(2, 4, 20, 20), S(6, 2, 1, 1)}, {INT("group", 2)}},
        {"Conv",
         {S(2, 3, 9, 8), S(3, 1, 5, 5)},
         {INT("group", 3), INTS("strides", 2, 2), INTS("pads", 2, 2, 2, 2)}},
        {"Conv", {S(1, 2, 9, 1), S(2, 1, 3, 1)}, {INT("group", 2), INTS("dilations", 2, 1)}},
        {"Conv", {S(1, 1, 40), S(1, 1, 12)}, {INTS("strides", 2), INTS("pads", 13, 0)}},
        {"Conv", {S(1, 2, 9, 1), S(4, 2, 3, 1)}},
        {"Conv", {S(1, 2, 3, 4, 4), S(4, 2, 2, 2, 3)}},
        {"ConvTranspose",
         {S(2, 4, 3, 4), S(4, 3, 3, 2), S(6)},
         {INT("group", 2), INTS("strides", 2, 2), INTS("pads", 1, 0, 1, 1),
          INTS("output_padding", 1, 1)}},
        {"ConvTranspose", {S(1, 5, 6), S(5, 2, 3)}, {INTS("dilations", 2)}},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(convolutions_that_cut_sound_into_frames) {
    static const int64_t frames[] = {2, 4, 8, 10, 40};
    for (int64_t width = 128; width <= 256; width *= 2) {
        for (size_t index = 0; index < QT_LENGTH(frames); index++) {
            check(&(gradient_case){"Conv",
                                   {S(4, 1, width * frames[index]), S(24, 1, width)},
                                   {INTS("strides", width)}});
        }
    }
}

TEST(products) {
    const gradient_case rows[] = {
        {"Gemm", {S(3, 4), S(4, 5), S(5)}},
        {"Gemm", {S(3, 4), S(5, 4), S(3, 1)}, {INT("transB", 1), FLOAT("alpha", 0.5F)}},
        {"Gemm", {S(4, 3), S(4, 5), S(1)}, {INT("transA", 1), FLOAT("beta", 2)}},
        {"MatMul", {S(2, 3, 4), S(4, 5)}},
        {"MatMul", {S(3, 4), S(2, 4, 5)}},
        {"MatMul", {S(2, 1, 3, 4), S(3, 4, 2)}},
        {"MatMul", {S(4), S(2, 4, 3)}},
        {"MatMul", {S(2, 3, 4), S(4)}},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(activations) {
    static const char *const names[] = {
        "Elu",     "Erf",  "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Relu",
        "Sigmoid", "Tanh", "Abs",  "Exp",         "Mish",      "Neg",      "Softplus",  "Swish"};
    for (size_t index = 0; index < QT_LENGTH(names); index++) {
        check(&(gradient_case){names[index], {S(3, 350)}});
    }
    check(&(gradient_case){"Clip", {S(40)}, {FLOAT("min", -1), FLOAT("max", 2)}});
    check(&(gradient_case){"LeakyRelu", {S(40)}, {FLOAT("alpha", 0.3F)}});
    const gradient_case rows[] = {
        {"Log", {S(40)}, .is_positive = true},
        {"Sqrt", {S(40)}, .is_positive = true},
        {"Reciprocal", {S(40)}, .is_positive = true},
        {"Gelu", {S(40)}, MICROSOFT},
        {"QuickGelu", {S(40)}, MICROSOFT},
        {"BiasGelu", {S(5, 8), S(8)}, MICROSOFT},
        {"FastGelu", {S(5, 8), S(8)}, MICROSOFT},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(arithmetic) {
    const gradient_case rows[] = {
        {"Add", {S(2, 3, 4), S(3, 1)}},
        {"Sub", {S(4), S(2, 3, 4)}},
        {"Sum", {S(2, 3), S(2, 3), S(1)}},
        {"Mul", {S(2, 3, 1), S(2, 1, 4)}},
        {"Div", {S(5, 2), S(2)}},
        {"PRelu", {S(2, 3, 4), S(3, 1)}},
        {"Max", {S(5, 4), S(4)}},
        {"Min", {S(5, 1), S(5, 4)}},
        {"Pow", {S(5, 4)}, .listed = {LIST(1, 3)}},
        {"Pow", {S(5, 4), S(1)}, .is_positive = true},
        {"Where", {{0}, S(3, 4), S(3, 1)}, .listed = {{0, QT_BOOL, S(1, 0, 0, 1)}}},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(routing) {
    const gradient_case rows[] = {
        {"MaxPool",
         {S(1, 2, 7, 6)},
         {INTS("kernel_shape", 3, 3), INTS("strides", 2, 2), INTS("pads", 1, 1, 0, 0),
          INT("ceil_mode", 1)}},
        {"AveragePool", {S(2, 2, 5, 4)}, {INTS("kernel_shape", 3, 2), INTS("pads", 1, 1, 1, 0)}},
        {"GlobalAveragePool", {S(2, 3, 2, 3)}},
        {"Concat", {S(2, 1, 3), S(2, 4, 3), S(2, 2, 3)}, {INT("axis", -2)}},
        {"DepthToSpace", {S(1, 8, 2, 2)}, {INT("blocksize", 2)}},
        {"SpaceToDepth", {S(1, 2, 4, 4)}, {INT("blocksize", 2)}},
        {"Transpose", {S(2, 3, 4)}, {INTS("perm", 2, 0, 1)}},
        {"Flatten", {S(2, 3, 4)}},
        {"Reshape", {S(2, 6)}, .listed = {LIST(1, 3, 4)}},
        {"Squeeze", {S(2, 1)}},
        {"Unsqueeze", {S(2, 3)}, .listed = {LIST(1, 1)}},
        {"Expand", {S(3, 1)}, .listed = {LIST(1, 2, 3, 4)}},
        {"Gather", {S(4, 3)}, .listed = {LIST(1, 1, 1, -1)}},
        {"Slice", {S(5, 3)}, .listed = {LIST(1, 1), LIST(2, 4)}},
        {"Split", {S(5, 3)}, .listed = {LIST(1, 2, 3)}, .extra_outputs = 1 << 1},
        {"Tile", {S(2, 3)}, .listed = {LIST(1, 2, 2)}},
        {"Cast", {S(2, 3)}, {INT("to", QT_FLOAT32)}},
        {"Pad", {S(3, 4), {0}, S(1)}, .listed = {LIST(1, 1, 2, 0, -1)}},
        {"Pad", {S(3, 4)}, {WORD("mode", "reflect")}, {LIST(1, 1, 2, 0, 3)}},
        {"Resize", {S(1, 2, 3, 4)}, .listed = {LIST(3, 1, 2, 6, 8)}},
        {"Resize", {S(1, 2, 3, 7)}, {WORD("mode", "linear")}, {LIST(3, 1, 2, 5, 4)}},
        {"Resize",
         {S(1, 2, 3, 4)},
         {WORD("mode", "cubic"), WORD("coordinate_transformation_mode", "align_corners")},
         {LIST(3, 1, 2, 3, 9)}},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(reductions) {
    const gradient_case rows[] = {
        {"ReduceMean", {S(2, 3, 4)}, .listed = {LIST(1, -1)}},
        {"ReduceSum", {S(2, 3, 4)}, {INT("keepdims", 0)}, {LIST(1, 1)}},
        {"ReduceMax", {S(2, 3, 4)}, {INT("keepdims", 0)}, {LIST(1, 0, 2)}},
        {"ReduceMin", {S(2, 3, 4)}, {INT("keepdims", 0)}},
        {"ReduceL2", {S(2, 3, 4)}, .listed = {LIST(1, 2)}},
        {"GlobalMaxPool", {S(2, 3, 2, 3)}},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(normalizations) {
    const gradient_case rows[] = {
        {"Softmax", {S(2, 3, 9)}},
        {"Softmax", {S(2, 3, 4)}, {INT("axis", 1)}},
        {"LogSoftmax", {S(3, 9)}},
        {"LayerNormalization", {S(2, 3, 9), S(9), S(9)}},
        {"LayerNormalization", {S(2, 3, 4), S(3, 4)}, {INT("axis", 1), FLOAT("epsilon", 0.5F)}},
        {"RMSNormalization", {S(2, 3, 9), S(9)}},
        {"SimplifiedLayerNormalization", {S(2, 3, 9), S(9)}},
        {"SkipLayerNormalization", {S(2, 3, 9), S(3, 9), S(9), S(9), S(9)}, MICROSOFT},
        {"SkipSimplifiedLayerNormalization",
         {S(2, 3, 9), S(2, 3, 9), S(9)},
         .extra_outputs = 1 << 3,
         MICROSOFT},
        {"InstanceNormalization", {S(2, 3, 4, 2), S(3), S(3)}},
        {"BatchNormalization", {S(2, 3, 4), S(3), S(3), S(3), S(3)}, .is_positive = true},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(attention) {
    const setting scale = FLOAT("scale", 0.03F);
    const gradient_case rows[] = {
        {"Attention",
         {S(2, 4, 3, 4), S(2, 2, 5, 4), S(2, 2, 5, 3), S(3, 5)},
         {scale, FLOAT("softcap", 0.5F)}},
        {"MultiHeadAttention",
         {S(2, 3, 8), S(2, 3, 8), S(2, 3, 8), S(24), [6] = S(2, 2, 2, 4), S(2, 2, 2, 4)},
         {scale, INT("num_heads", 2), INT("unidirectional", 1)},
         .extra_outputs = 6,
         MICROSOFT},
        {"GroupQueryAttention",
         {S(2, 4, 16), S(2, 4, 8), S(2, 4, 8)},
         {scale, INT("num_heads", 4), INT("kv_num_heads", 2), INT("local_window_size", 2)},
         {LIST(5, 3, 3), LIST(6, 4)},
         .extra_outputs = 6,
         MICROSOFT},
        {"GroupQueryAttention",
         {S(1, 4, 16), [7] = S(6, 2), S(6, 2)},
         {FLOAT("scale", 0.005F), INT("num_heads", 2), INT("kv_num_heads", 1), INT("do_rotary", 1)},
         {LIST(5, 3), LIST(6, 4)},
         MICROSOFT},
        {"GroupQueryAttention",
         {S(1, 3, 16), [3] = S(1, 1, 2, 4), S(1, 1, 2, 4), [7] = S(6, 2), S(6, 2)},
         {FLOAT("scale", 0.005F), INT("num_heads", 2), INT("kv_num_heads", 1), INT("do_rotary", 1)},
         {LIST(5, 4), LIST(6, 5)},
         .extra_outputs = 6,
         MICROSOFT},
        {"RotaryEmbedding", {S(1, 2, 3, 4), S(1, 3, 2), S(1, 3, 2)}, {INT("interleaved", 1)}},
        {"RotaryEmbedding", {S(1, 3, 8), {0}, S(5, 2), S(5, 2)}, .listed = {LIST(1, 1)}, MICROSOFT},
    };
    check_all(rows, QT_LENGTH(rows));
}

TEST(fake_quantization_passes_gradients_except_where_it_clips) {
    qt_uniform_levels levels = {0.5F, -2, 3};
    const float x[] = {-4, 0.2F, 0.9F, 7};
    float y[4];
    float into[4] = {0};
    qt_fake_quantize_levels(levels, x, y, 4);
    assert_memory_equal(y, ((float[]){-1, 0, 1, 1.5F}), sizeof y);
    qt_level_gradients sums = {0};
    qt_fake_quantize_backward(levels, x, y, (float[]){1, 2, 3, 4}, into, 4, &sums);
    assert_memory_equal(into, ((float[]){0, 2, 3, 0}), sizeof into);
    assert_float_equal(sums.rounding, -0.2 * 2 + 0.1 * 3, 1e-5);
    assert_float_equal(sums.below, 1, 0);
    assert_float_equal(sums.above, 4, 0);
}

TEST(adam_moves_by_its_rate_under_a_steady_gradient) {
    QT_SCRATCH(arena);
    qt_momentum momentum = qt_momentum_create(&arena, 3);
    float values[3] = {0};
    const float gradients[] = {1e-6F, -300, 0};
    for (int step = 0; step < 50; step++) {
        for (int at = 0; at < 3; at++) {
            qt_adam(momentum, at, 1, 0.1F * qt_adam_correction(step), gradients + at, values + at);
        }
    }
    assert_float_equal(values[0], -5, 1e-3);
    assert_float_equal(values[1], 5, 1e-3);
    assert_float_equal(values[2], 0, 1e-3);
}

TEST(adam_holds_back_where_a_gradient_is_far_below_the_others) {
    QT_SCRATCH(arena);
    float values[3] = {0};
    qt_adam(qt_momentum_create(&arena, 3), 0, 3, qt_adam_correction(0), (float[]){3, -3, 0.03F},
            values);
    assert_float_equal(values[0], -1 / sqrt(0.75), 1e-3);
    assert_float_equal(values[1], 1 / sqrt(0.75), 1e-3);
    assert_float_equal(values[2], -0.01 / sqrt(0.5), 1e-4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions),
        cmocka_unit_test(convolutions_that_cut_sound_into_frames),
        cmocka_unit_test(products),
        cmocka_unit_test(activations),
        cmocka_unit_test(arithmetic),
        cmocka_unit_test(routing),
        cmocka_unit_test(reductions),
        cmocka_unit_test(normalizations),
        cmocka_unit_test(attention),
        cmocka_unit_test(fake_quantization_passes_gradients_except_where_it_clips),
        cmocka_unit_test(adam_moves_by_its_rate_under_a_steady_gradient),
        cmocka_unit_test(adam_holds_back_where_a_gradient_is_far_below_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
