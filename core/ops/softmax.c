/* Operators that map each line along one axis to a line of the same length. */
#include "core/kernels/rows.h"
#include "core/ops/infer.h"
#include "core/ops/operands.h"

#include <math.h>

typedef void line_function(const float *x, float *y, int64_t count);

static void hardmax(const float *x, float *y, int64_t count) {
    int64_t best = 0;
    for (int64_t index = 1; index < count; index++) {
        best = x[index] > x[best] ? index : best;
    }
    qt_row_fill(0, y, count);
    y[best] = 1;
}

static void divide_by_norm(const float *x, float norm, float *y, int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        y[index] = norm == 0 ? 0 : x[index] / norm;
    }
}

static void normalize_l1(const float *x, float *y, int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        y[index] = fabsf(x[index]);
    }
    divide_by_norm(x, (float)qt_row_sum(y, count), y, count);
}

static void normalize_l2(const float *x, float *y, int64_t count) {
    divide_by_norm(x, (float)sqrt(qt_row_squares(x, 0, count)), y, count);
}

/* With `flattens`, a line takes in the later axes too. */
static qt_status map_lines(qt_call *call, line_function *function, int64_t default_axis,
                           bool flattens) {
    const qt_shape *shape = &call->inputs[0]->shape;
    int axis = 0;
    float *y = NULL;
    QT_TRY(
        qt_call_axis(call, qt_attribute_int(call->node, "axis", default_axis), shape->rank, &axis));
    QT_TRY(qt_float_output(call, 0, *shape, &y));
    const float *x = call->inputs[0]->data;
    int end = flattens ? shape->rank : axis + 1;
    int64_t total = qt_tensor_count(call->inputs[0]);
    int64_t length = qt_shape_product(shape, axis, end);
    int64_t stride = qt_shape_product(shape, end, shape->rank);
    if (stride == 1 || total == 0) {
        for (int64_t start = 0; start < total; start += length) {
            function(x + start, y + start, length);
        }
        return QT_OK;
    }
    float *line = qt_arena_buffer(call->scratch, (size_t)length, 2 * sizeof(float));
    float *mapped = line + length;
    for (int64_t block = 0; block < total; block += length * stride) {
        for (int64_t start = block; start < block + stride; start++) {
            for (int64_t index = 0; index < length; index++) {
                line[index] = x[start + index * stride];
            }
            function(line, mapped, length);
            for (int64_t index = 0; index < length; index++) {
                y[start + index * stride] = mapped[index];
            }
        }
    }
    return QT_OK;
}

static qt_status run_softmax(qt_call *call) {
    line_function *const *function = call->op->detail;
    bool flattens = call->opset < 13;
    return map_lines(call, *function, flattens ? 1 : -1, flattens);
}

static qt_status check_lp_normalization(const qt_node *node, int opset, qt_error *error) {
    (void)opset;
    int64_t order = qt_attribute_int(node, "p", 2);
    return order == 1 || order == 2 ? QT_OK : QT_FAIL(error, QT_BAD_INPUT, "p must be 1 or 2");
}

static qt_status run_lp_normalization(qt_call *call) {
    bool is_l1 = qt_attribute_int(call->node, "p", 2) == 1;
    return map_lines(call, is_l1 ? normalize_l1 : normalize_l2, -1, false);
}

#define SOFTMAX(name, function)                                                                    \
    {                                                                                              \
        name, run_softmax, 1, 1, QT_OP_FLOAT32, .detail = &(line_function *const){function},       \
                                                .infer = qt_infer_like_input                       \
    }

const qt_op qt_softmax_ops[] = {
    SOFTMAX("Softmax", qt_row_softmax),
    SOFTMAX("LogSoftmax", qt_row_log_softmax),
    SOFTMAX("Hardmax", hardmax),
    {"LpNormalization", run_lp_normalization, 1, 1, QT_OP_FLOAT32, .infer = qt_infer_like_input,
     .check = check_lp_normalization},
    {0},
};
