/* Gradients of activation functions and of arithmetic. */
#include "core/gradient/gradient.h"
#include "core/kernels/functions.h"
#include "core/kernels/rows.h"
#include "core/ops/elementwise/binary.h"
#include "core/ops/support/broadcast.h"

enum {
    CHUNK = 1024
};

/* Writes the slope at each input `x`, whose result was `y`. */
typedef struct {
    void (*slopes)(const qt_node *node, const float *x, const float *y, float *slope, int count);
} unary;

#define SLOPE(name, setup, formula)                                                                \
    static void name##_slopes(const qt_node *node, const float *xs, const float *ys, float *slope, \
                              int count) {                                                         \
        (void)node;                                                                                \
        setup;                                                                                     \
        for (int index = 0; index < count; index++) {                                              \
            float x = xs[index];                                                                   \
            float y = ys[index];                                                                   \
            (void)x, (void)y;                                                                      \
            slope[index] = (formula);                                                              \
        }                                                                                          \
    }                                                                                              \
    static const unary name = {name##_slopes}

#define ALPHA(fallback) float alpha = qt_attribute_float(node, "alpha", fallback)

SLOPE(relu, , x > 0 ? 1.0F : 0.0F);
SLOPE(clip, , x == y ? 1.0F : 0.0F);
SLOPE(leaky_relu, ALPHA(0.01F), x > 0 ? 1.0F : alpha);
SLOPE(elu, ALPHA(1), x > 0 ? 1.0F : y + alpha);
SLOPE(sigmoid, , (1 - y) * y);
SLOPE(hyperbolic, , 1 - y * y);
SLOPE(hard_sigmoid, ALPHA(0.2F), (1 - y) * y > 0 ? alpha : 0.0F);
SLOPE(hard_swish, , x <= -3 ? 0.0F : x >= 3 ? 1.0F : x / 3 + 0.5F);
SLOPE(negation, , -1.0F);
SLOPE(magnitude, , x > 0 ? 1.0F : x < 0 ? -1.0F : 0.0F);
SLOPE(exponential, , y);
SLOPE(logarithm, , x > 0 ? 1 / x : 0.0F);
SLOPE(root, , y > 0 ? 0.5F / y : 0.0F);
SLOPE(reciprocal, , -(y *y));
SLOPE(softplus, qt_sigmoid(xs, slope, count), slope[index]);

/* y / x is the function that gates x. */
#define GATE (x != 0 ? y / x : 0.5F)
SLOPE(swish, ALPHA(1), GATE + alpha * y * (1 - GATE));
SLOPE(quick_gelu, ALPHA(1.702F), GATE + alpha * y * (1 - GATE));
SLOPE(mish, qt_sigmoid(xs, slope, count),
      x != 0 ? GATE + x * slope[index] * (1 - GATE * GATE) : 0.6F);

static void bell(const float *x, float width, float height, float *y, int count) {
    for (int index = 0; index < count; index++) {
        y[index] = -width * x[index] * x[index];
    }
    qt_exp(y, y, count);
    for (int index = 0; index < count; index++) {
        y[index] *= height;
    }
}

SLOPE(error_function, bell(xs, 1, 1.12837917F, slope, count), slope[index]);
/* The tanh form is within 0.001 of the same slope. */
SLOPE(gelu, bell(xs, 0.5F, 0.39894228F, slope, count), GATE + x * slope[index]);

static qt_status back_unary(const qt_backward *pass) {
    const unary *function = pass->detail;
    const float *x = pass->call->inputs[0]->data;
    const float *y = pass->call->outputs[0].data;
    int64_t total = qt_tensor_count(pass->call->inputs[0]);
    for (int64_t first = 0; first < total; first += CHUNK) {
        float slope[CHUNK];
        int count = (int)QT_MIN(CHUNK, total - first);
        function->slopes(pass->call->node, x + first, y + first, slope, count);
        const float *from = pass->from[0] + first;
        float *into = pass->into[0] + first;
        for (int index = 0; index < count; index++) {
            into[index] += slope[index] * from[index];
        }
    }
    return QT_OK;
}

/* ONNX Runtime's fused activations may add a bias first. */
static qt_status back_biased(const qt_backward *pass) {
    qt_call call = *pass->call;
    if (qt_call_input(&call, 1)) {
        qt_tensor *sum = qt_call_temporary(&call);
        QT_TRY(qt_binary_apply(&call, &qt_binary_add, call.inputs[0], call.inputs[1], sum));
        call.inputs = qt_arena_copy(call.scratch, &(const qt_tensor *){sum}, 1, sizeof sum);
    }
    return back_unary(&(qt_backward){&call, pass->from, pass->into, pass->detail});
}

static qt_status back_where(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_tensor *condition = qt_call_temporary(call);
    QT_TRY(qt_broadcast_to(call->inputs[0], &call->outputs[0].shape, condition, call->error));
    const uint8_t *holds = condition->data;
    int64_t count = qt_tensor_count(condition);
    float *passed = qt_arena_buffer(call->scratch, (size_t)count, sizeof *passed);
    for (int side = 1; side <= 2; side++) {
        if (pass->into[side]) {
            for (int64_t index = 0; index < count; index++) {
                passed[index] = (holds[index] != 0) == (side == 1) ? pass->from[0][index] : 0;
            }
            qt_gradient_collect(&(qt_backward){call, (const float *[]){passed}}, 1,
                                &call->inputs[side]->shape, pass->into[side]);
        }
    }
    return QT_OK;
}

static qt_status back_sum(const qt_backward *pass) {
    bool subtracts = qt_node_is(pass->call->node, "Sub");
    for (size_t index = 0; index < pass->call->input_count; index++) {
        if (pass->into[index]) {
            qt_gradient_collect(pass, index && subtracts ? -1.0F : 1.0F,
                                &pass->call->inputs[index]->shape, pass->into[index]);
        }
    }
    return QT_OK;
}

/* For each operand: scales a row of the output's gradient, given rows of both and of the result. */
typedef struct {
    void (*sides[2])(const float *const rows[3], const float *from, float *to, int64_t count);
} binary;

#define SIDE(name, formula)                                                                        \
    static void name(const float *const rows[3], const float *from, float *restrict to,            \
                     int64_t count) {                                                              \
        const float *as = rows[0];                                                                 \
        const float *bs = rows[1];                                                                 \
        const float *ys = rows[2];                                                                 \
        for (int64_t index = 0; index < count; index++) {                                          \
            float a = as[index];                                                                   \
            float b = bs[index];                                                                   \
            float y = ys[index];                                                                   \
            (void)a, (void)b, (void)y;                                                             \
            to[index] = from[index] * (formula);                                                   \
        }                                                                                          \
    }
#define PARTIALS(name, by_first, by_second)                                                        \
    SIDE(name##_first, by_first)                                                                   \
    SIDE(name##_second, by_second)                                                                 \
    static const binary name = {{name##_first, name##_second}}

PARTIALS(multiply, b, a);
PARTIALS(divide, b != 0 ? 1 / b : 0.0F, b != 0 ? -y / b : 0.0F);
PARTIALS(prelu, a > 0 ? 1.0F : b, a > 0 ? 0.0F : a);
PARTIALS(extreme, a == y ? 1.0F : 0.0F, a == y ? 0.0F : 1.0F);
PARTIALS(power, a != 0 ? b * y / a : b == 1 ? 1.0F : 0.0F, 0.0F);

static void back_stretch(const qt_backward *pass, const qt_tensor *const *operands,
                         const qt_strided_loop *loop, int64_t first, int64_t count) {
    const binary *function = pass->detail;
    float repeated[2][CHUNK];
    const float *rows[3] = {[2] = (float *)pass->call->outputs[0].data + loop->position + first};
    for (int side = 0; side < 2; side++) {
        rows[side] =
            (float *)operands[side]->data + loop->offsets[side] + first * loop->steps[side];
        if (!loop->steps[side]) {
            qt_row_fill(*rows[side], repeated[side], count);
            rows[side] = repeated[side];
        }
    }
    for (int side = 0; side < 2; side++) {
        if (pass->into[side]) {
            float scaled[CHUNK];
            float *into = pass->into[side] + loop->offsets[side];
            function->sides[side](rows, pass->from[0] + loop->position + first, scaled, count);
            if (loop->steps[side]) {
                qt_row_add(scaled, 1, into + first, count);
            } else {
                *into += (float)qt_row_sum(scaled, count);
            }
        }
    }
}

static qt_status back_binary(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_tensor *second = qt_call_temporary(call); /* an exponent may be an integer */
    QT_TRY(qt_tensor_cast(call->inputs[1], QT_FLOAT32, second, call->error));
    const qt_tensor *operands[] = {call->inputs[0], second};
    qt_shape shape;
    qt_strided_loop loop;
    QT_TRY(qt_broadcast_loop(operands, 2, &shape, &loop, call->error));
    for (; loop.rows; qt_strided_loop_next(&loop)) {
        for (int64_t first = 0; first < loop.length; first += CHUNK) {
            back_stretch(pass, operands, &loop, first, QT_MIN(CHUNK, loop.length - first));
        }
    }
    return QT_OK;
}

static bool has_two_inputs(const qt_node *node) {
    return node->inputs.count == 2;
}

const qt_gradient qt_elementwise_gradients[] = {
    {"Abs", back_unary, 1, .detail = &magnitude},
    {"Add", back_sum, 2},
    {"BiasGelu", back_biased, 1, .detail = &gelu, .domain = QT_MICROSOFT_DOMAIN},
    {"Clip", back_unary, 1, .detail = &clip},
    {"Div", back_binary, 2, .detail = &divide},
    {"Elu", back_unary, 1, .detail = &elu},
    {"Erf", back_unary, 1, .detail = &error_function},
    {"Exp", back_unary, 1, .detail = &exponential},
    {"FastGelu", back_biased, 1, .detail = &gelu, .domain = QT_MICROSOFT_DOMAIN},
    {"Gelu", back_unary, 1, .detail = &gelu},
    {"Gelu", back_unary, 1, .detail = &gelu, .domain = QT_MICROSOFT_DOMAIN},
    {"HardSigmoid", back_unary, 1, .detail = &hard_sigmoid},
    {"HardSwish", back_unary, 1, .detail = &hard_swish},
    {"LeakyRelu", back_unary, 1, .detail = &leaky_relu},
    {"Log", back_unary, 1, .detail = &logarithm},
    {"Max", back_binary, 2, .detail = &extreme, .applies = has_two_inputs},
    {"Min", back_binary, 2, .detail = &extreme, .applies = has_two_inputs},
    {"Mish", back_unary, 1, .detail = &mish},
    {"Mul", back_binary, 2, .detail = &multiply},
    {"Neg", back_unary, 1, .detail = &negation},
    {"PRelu", back_binary, 2, .detail = &prelu},
    {"Pow", back_binary, 1, .detail = &power},
    {"QuickGelu", back_unary, 1, .detail = &quick_gelu, .domain = QT_MICROSOFT_DOMAIN},
    {"Reciprocal", back_unary, 1, .detail = &reciprocal},
    {"Relu", back_unary, 1, .detail = &relu},
    {"Sigmoid", back_unary, 1, .detail = &sigmoid},
    {"Softplus", back_unary, 1, .detail = &softplus},
    {"Sqrt", back_unary, 1, .detail = &root},
    {"Sub", back_sum, 2},
    {"Sum", back_sum, QT_VARIADIC},
    {"Swish", back_unary, 1, .detail = &swish},
    {"Tanh", back_unary, 1, .detail = &hyperbolic},
    {"Where", back_where, 3},
    {0},
};
