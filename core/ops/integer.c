/* Convolutions and matrix products of 8-bit codes. Their int32 sums are exact: the codes, less
 * their zero points, go through the float kernels in slices short enough for floats to hold. */
#include "core/ops/conv.h"
#include "core/ops/infer.h"
#include "core/ops/matmul.h"
#include "core/ops/quantized.h"
#include "core/ops/registry.h"

/* Where an operator has each input. The activations are always input 0, so 0 stands for none. */
typedef struct {
    size_t input_scale;
    size_t input_zero;
    size_t weights;
    size_t weight_scale;
    size_t weight_zero;
    size_t integer_bias;
    size_t float_bias;
    size_t output_scale; /* followed by its zero point */
    bool convolves;
    bool is_dynamic; /* it quantizes its float activations itself */
} signature;

typedef struct {
    const qt_tensor *codes;
    const qt_tensor *scale;
    const qt_tensor *zero;
} operand;

/* Where a vector of scales or zero points applies, counting axes from the end. */
enum {
    COLUMNS = 1,
    ROWS = 2,
};

static const signature *signature_of(const qt_call *call) {
    return call->op->detail;
}

static const qt_tensor *optional(const qt_call *call, size_t index) {
    return index ? qt_call_input(call, index) : NULL;
}

static bool is_many(const qt_tensor *parameter) {
    return parameter && qt_tensor_count(parameter) != 1;
}

/* A borrowed view of scales or zero points that broadcasts as they are meant to. */
static qt_tensor placed(const qt_tensor *parameter, int from_end) {
    qt_tensor view = *parameter;
    if (qt_tensor_count(parameter) == 1) {
        view.shape = QT_SCALAR;
    }
    while (parameter->shape.rank == 1 && view.shape.rank && view.shape.rank < from_end) {
        view.shape.dims[view.shape.rank++] = 1;
    }
    return view;
}

/* The codes less their zero points, as floats. */
static qt_status center(qt_call *call, const operand *side, int from_end, qt_tensor *result) {
    qt_dtype dtype = side->codes->dtype;
    if (dtype != QT_UINT8 && dtype != QT_INT8) {
        return QT_REFUSE(call, "the codes must be uint8 or int8, not %s", qt_dtype_name(dtype));
    }
    if (side->zero && side->zero->dtype != dtype) {
        return QT_INVALID(call, "a zero point is %s, but its codes are %s",
                          qt_dtype_name(side->zero->dtype), qt_dtype_name(dtype));
    }
    qt_encoding unit = qt_unit_encoding(dtype);
    if (!is_many(side->zero)) {
        unit.zero_points = side->zero ? *side->zero : (qt_tensor){0};
        return qt_dequantize(side->codes, &unit, result, call->error);
    }
    qt_tensor zero = placed(side->zero, from_end);
    qt_tensor *zeros = qt_call_temporary(call);
    QT_TRY(qt_dequantize(&zero, &unit, zeros, call->error));
    QT_TRY(qt_dequantize(side->codes, &unit, result, call->error));
    return qt_add_into(call, result, -1, zeros, "zero point");
}

static qt_status center_weights(qt_call *call, qt_tensor *result) {
    const signature *inputs = signature_of(call);
    operand weights = {call->inputs[inputs->weights], .zero = optional(call, inputs->weight_zero)};
    int from_end = qt_attribute_int(call->node, "transB", 0) ? ROWS : COLUMNS;
    return center(call, &weights, inputs->convolves ? weights.codes->shape.rank : from_end, result);
}

static qt_status prepare_product(qt_call *call, qt_preparation *preparation) {
    const signature *inputs = signature_of(call);
    if (!call->inputs[inputs->weights] || qt_input_varies(call, inputs->weight_zero)) {
        return QT_OK;
    }
    qt_tensor *weights = qt_call_temporary(call);
    QT_TRY(center_weights(call, weights));
    preparation->state = inputs->convolves
                             ? qt_pack_filters(call->node, weights, true, preparation->arena)
                             : qt_pack_right(call->node, weights, preparation->arena);
    preparation->consumed = preparation->state ? 1U << inputs->weights : 0;
    return QT_OK;
}

static qt_status find_sums(qt_call *call, const operand *input, qt_tensor *sums) {
    const signature *inputs = signature_of(call);
    qt_tensor *values = qt_call_temporary(call);
    qt_tensor *weights = qt_call_temporary(call);
    QT_TRY(center(call, input, qt_attribute_int(call->node, "transA", 0) ? COLUMNS : ROWS, values));
    if (call->state) {
        *weights = (qt_tensor){QT_FLOAT32, call->inputs[inputs->weights]->shape};
    } else {
        QT_TRY(center_weights(call, weights));
    }
    const qt_tensor *bias = optional(call, inputs->integer_bias);
    if (inputs->convolves) {
        return qt_convolve(call, &(qt_convolution){values, weights, call->state, bias, true}, sums);
    }
    QT_TRY(qt_matmul(call, &(qt_matmul_operands){values, weights, call->state, true}, sums));
    return bias ? qt_add_into(call, sums, 1, bias, "bias") : QT_OK;
}

/* values = sums x (alpha x input scale x weight scale / divisor), rounded in ONNX Runtime's order.
 */
static qt_status rescale(qt_call *call, const qt_tensor *sums, const qt_tensor *input_scale,
                         float divisor, qt_tensor *values) {
    const signature *inputs = signature_of(call);
    const qt_tensor *weight_scale = NULL;
    QT_TRY(qt_call_scale(call, inputs->weight_scale, &weight_scale));
    qt_tensor scales[] = {placed(input_scale, ROWS),
                          placed(weight_scale, inputs->convolves ? sums->shape.rank - 1 : COLUMNS)};
    qt_walk walk;
    QT_TRY(qt_walk_beside(call, (const qt_tensor *[]){sums, &scales[0], &scales[1]}, 3, "scale",
                          &walk));
    QT_TRY(qt_tensor_create(values, QT_FLOAT32, sums->shape, call->error));
    float alpha = qt_attribute_float(call->node, "alpha", 1);
    for (; walk.rows; qt_walk_next(&walk)) {
        const int32_t *from = (const int32_t *)sums->data + walk.position;
        float *to = (float *)values->data + walk.position;
        const float *a = (const float *)scales[0].data + walk.offsets[1];
        const float *b = (const float *)scales[1].data + walk.offsets[2];
        int64_t run = walk.steps[1] || walk.steps[2] ? 1 : walk.length; /* with one factor */
        for (int64_t first = 0; first < walk.length; first += run) {
            float factor = alpha * a[first * walk.steps[1]] * b[first * walk.steps[2]] / divisor;
            for (int64_t index = first; index < first + run; index++) {
                to[index] = (float)from[index] * factor;
            }
        }
    }
    return QT_OK;
}

static qt_status requantize(qt_call *call, const qt_tensor *sums, const operand *input) {
    size_t scale = signature_of(call)->output_scale;
    const qt_tensor *zero = qt_call_input(call, scale + 1);
    double divisor = 1;
    qt_tensor *steps = qt_call_temporary(call);
    QT_TRY(qt_call_double(call, scale, &divisor));
    QT_TRY(rescale(call, sums, input->scale, (float)divisor, steps));
    qt_encoding unit = qt_unit_encoding(zero ? zero->dtype : input->codes->dtype);
    unit.zero_points = zero ? *zero : (qt_tensor){0};
    return qt_quantize(steps, &unit, &call->outputs[0], call->error);
}

static qt_status read_input(qt_call *call, operand *input) {
    const signature *inputs = signature_of(call);
    if (inputs->is_dynamic) {
        qt_tensor *codes = qt_call_temporary(call);
        qt_tensor *scale = qt_call_temporary(call);
        qt_tensor *zero = qt_call_temporary(call);
        *input = (operand){codes, scale, zero};
        return qt_quantize_dynamically(call, call->inputs[0], codes, scale, zero);
    }
    *input = (operand){call->inputs[0], .zero = optional(call, inputs->input_zero)};
    if (inputs->input_scale) {
        QT_TRY(qt_call_scale(call, inputs->input_scale, &input->scale));
    }
    if (inputs->convolves && (is_many(input->scale) || is_many(input->zero))) {
        return QT_INVALID(call, "the input must have a single scale and zero point");
    }
    return QT_OK;
}

static qt_status run_product(qt_call *call) {
    const signature *inputs = signature_of(call);
    operand input;
    QT_TRY(read_input(call, &input));
    if (!input.scale) {
        return find_sums(call, &input, &call->outputs[0]);
    }
    qt_tensor *sums = qt_call_temporary(call);
    QT_TRY(find_sums(call, &input, sums));
    if (optional(call, inputs->output_scale)) {
        return requantize(call, sums, &input);
    }
    QT_TRY(rescale(call, sums, input.scale, 1, &call->outputs[0]));
    const qt_tensor *bias = optional(call, inputs->float_bias);
    return bias ? qt_add_into(call, &call->outputs[0], 1, bias, "bias") : QT_OK;
}

static void infer_product(qt_node *node, int opset) {
    (void)opset;
    const signature *inputs = qt_op_find(node->domain, node->op_type)->detail;
    qt_dtype dtype = inputs->weight_scale ? qt_input_dtype(node, inputs->weight_scale) : QT_INT32;
    if (inputs->output_scale && qt_node_input(node, inputs->output_scale)) {
        size_t zero = inputs->output_scale + 1;
        dtype = qt_input_dtype(node, qt_node_input(node, zero) ? zero : 0);
    }
    int rank = qt_input_rank(node, inputs->weights);
    qt_infer_output(node, 0, dtype,
                    inputs->convolves ? rank : qt_matmul_rank(qt_input_rank(node, 0), rank));
}

#define PRODUCT(name, least, most, flags, domain, ...)                                             \
    {                                                                                              \
        name, run_product, least, most, flags, domain, &(const signature){__VA_ARGS__},            \
            infer_product, .prepare = prepare_product                                              \
    }
#define QLINEAR_INPUTS                                                                             \
    .input_scale = 1, .input_zero = 2, .weights = 3, .weight_scale = 4, .weight_zero = 5
#define INTEGER_INPUTS .weights = 1, .input_zero = 2, .weight_zero = 3

const qt_op qt_integer_ops[] = {
    PRODUCT("QLinearConv", 8, 9, 0, NULL, QLINEAR_INPUTS, .output_scale = 6, .integer_bias = 8,
            .convolves = true),
    PRODUCT("ConvInteger", 2, 4, 0, NULL, INTEGER_INPUTS, .convolves = true),
    PRODUCT("QLinearMatMul", 8, 8, 0, NULL, QLINEAR_INPUTS, .output_scale = 6),
    PRODUCT("MatMulInteger", 2, 4, 0, NULL, INTEGER_INPUTS),
    PRODUCT("QGemm", 6, 9, 0, QT_MICROSOFT_DOMAIN, QLINEAR_INPUTS, .integer_bias = 6,
            .output_scale = 7),
    PRODUCT("MatMulIntegerToFloat", 4, 7, QT_OP_WIDENS_HALVES, QT_MICROSOFT_DOMAIN, .weights = 1,
            .input_scale = 2, .weight_scale = 3, .input_zero = 4, .weight_zero = 5,
            .float_bias = 6),
    PRODUCT("DynamicQuantizeMatMul", 3, 5, QT_OP_FLOAT32, QT_MICROSOFT_DOMAIN, .weights = 1,
            .weight_scale = 2, .weight_zero = 3, .float_bias = 4, .is_dynamic = true),
    {0},
};
