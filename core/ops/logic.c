/* Comparisons, logic, bitwise operators and Where. */
#include "core/ops/binary.h"
#include "core/ops/broadcast.h"
#include "core/ops/checks.h"
#include "core/ops/infer.h"

#define COMPARISON(name, expression)                                                               \
    QT_BINARY_REAL(name, expression)                                                               \
    QT_BINARY_INTEGER(name##_integer, int64_t, expression)                                         \
    QT_BINARY_INTEGER(name##_natural, uint64_t, expression)                                        \
    static const qt_binary name = {NULL, name##_real, name##_integer, name##_natural, true};

#define ON_BITS(name, gives_bool, expression)                                                      \
    QT_BINARY_INTEGER(name##_integer, uint64_t, expression)                                        \
    static const qt_binary name = {.integer = name##_integer, .is_test = (gives_bool)};

/* clang-format off */
COMPARISON(equal, a == b)
COMPARISON(less, a < b)
COMPARISON(less_or_equal, a <= b)
COMPARISON(greater, a > b)
COMPARISON(greater_or_equal, a >= b)
ON_BITS(both, true, a && b)
ON_BITS(either, true, a || b)
ON_BITS(just_one, true, !a != !b)
ON_BITS(bitwise_and, false, a & b)
ON_BITS(bitwise_or, false, a | b)
ON_BITS(bitwise_xor, false, a ^ b)
ON_BITS(shift_left, false, b < 64 ? a << b : 0)
ON_BITS(shift_right, false, b < 64 ? a >> b : 0)
/* clang-format on */

static qt_status run_bit_shift(qt_call *call) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    int is_right = 0;
    QT_TRY(qt_attribute_choice(call->node, "direction", directions, &is_right, call->error));
    if (qt_traits(call->inputs[0]->dtype)->kind != QT_KIND_UNSIGNED) {
        return QT_INVALID(call, "needs unsigned integers");
    }
    return qt_binary_apply(call, is_right ? &shift_right : &shift_left, call->inputs[0],
                           call->inputs[1], call->outputs);
}

/* Inlined with `size` as a constant. */
static inline void select_rows(const qt_tensor *const *inputs, qt_walk walk, char *result,
                               int64_t size) {
    const uint8_t *conditions = inputs[0]->data;
    const char *sources[] = {inputs[2]->data, inputs[1]->data};
    for (; walk.rows; qt_walk_next(&walk)) {
        for (int64_t index = 0; index < walk.length; index++) {
            bool holds = conditions[walk.offsets[0] + index * walk.steps[0]];
            int64_t from = holds ? walk.offsets[1] + index * walk.steps[1]
                                 : walk.offsets[2] + index * walk.steps[2];
            memcpy(result + (walk.position + index) * size, sources[holds] + from * size,
                   (size_t)size);
        }
    }
}

static qt_status run_where(qt_call *call) {
    qt_dtype dtype = call->inputs[1]->dtype;
    QT_TRY(qt_call_expect_type(call, call->inputs[0], QT_BOOL));
    QT_TRY(qt_call_expect_type(call, call->inputs[2], dtype));
    qt_shape shape;
    qt_walk walk;
    QT_TRY(qt_broadcast_walk(call->inputs, 3, &shape, &walk, call->error));
    QT_TRY(qt_call_output(call, 0, dtype, shape));
    if (qt_dtype_size(dtype) == sizeof(float)) {
        select_rows(call->inputs, walk, call->outputs[0].data, sizeof(float));
    } else {
        select_rows(call->inputs, walk, call->outputs[0].data, (int64_t)qt_dtype_size(dtype));
    }
    return QT_OK;
}

static void infer_test(qt_node *node, int opset) {
    (void)opset;
    qt_infer_output(node, 0, QT_BOOL, qt_broadcast_rank(node));
}

static void infer_where(qt_node *node, int opset) {
    (void)opset;
    qt_infer_output(node, 0, qt_input_dtype(node, 1), qt_broadcast_rank(node));
    qt_infer_output(node, 0, qt_input_dtype(node, 2), QT_UNKNOWN);
}

const qt_op qt_logic_ops[] = {
    {"And", qt_binary_run, 2, 2, .detail = &both, .infer = infer_test},
    {"BitShift", run_bit_shift, 2, 2, .infer = qt_infer_broadcast},
    {"BitwiseAnd", qt_binary_run, 2, 2, .detail = &bitwise_and, .infer = qt_infer_broadcast},
    {"BitwiseOr", qt_binary_run, 2, 2, .detail = &bitwise_or, .infer = qt_infer_broadcast},
    {"BitwiseXor", qt_binary_run, 2, 2, .detail = &bitwise_xor, .infer = qt_infer_broadcast},
    {"Equal", qt_binary_run, 2, 2, .detail = &equal, .infer = infer_test},
    {"Greater", qt_binary_run, 2, 2, .detail = &greater, .infer = infer_test},
    {"GreaterOrEqual", qt_binary_run, 2, 2, .detail = &greater_or_equal, .infer = infer_test},
    {"Less", qt_binary_run, 2, 2, .detail = &less, .infer = infer_test},
    {"LessOrEqual", qt_binary_run, 2, 2, .detail = &less_or_equal, .infer = infer_test},
    {"Or", qt_binary_run, 2, 2, .detail = &either, .infer = infer_test},
    {"Where", run_where, 3, 3, .infer = infer_where},
    {"Xor", qt_binary_run, 2, 2, .detail = &just_one, .infer = infer_test},
    {0},
};
