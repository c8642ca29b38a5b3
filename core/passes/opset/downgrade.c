/* Lowers the opset for a target that lags behind ONNX. Each step leaves a graph that is valid, and
 * means the same, in the old opset and in the new one. */
#include "core/ops/infer.h"
#include "core/ops/linalg/matmul.h"
#include "core/ops/ranks.h"
#include "core/ops/registry.h"
#include "core/passes/opset/upgrade.h"
#include "core/passes/passes.h"

#include <stdlib.h>

static qt_value *cast(qt_node *node, qt_value *value, qt_dtype dtype) {
    qt_value *result = QT_EMIT(node, "Cast", qt_dtype_name(dtype), value);
    result->type.dtype = dtype;
    return qt_with_int(result, "to", dtype);
}

static qt_value *scalar(const qt_node *node, const char *suffix, qt_dtype dtype, double number) {
    qt_tensor tensor = qt_tensor_from(dtype, QT_SCALAR, &(double){0});
    qt_store_doubles(&tensor, 0, 1, &number);
    return qt_constant_for(node, suffix, tensor);
}

/* A number of the type of the node's first input. */
static qt_value *number(qt_node *node, const char *suffix, double value) {
    qt_value *like = qt_node_input(node, 0);
    if (qt_is_float(like->type.dtype)) {
        return scalar(node, suffix, like->type.dtype, value);
    }
    qt_value *wide = scalar(node, suffix, QT_FLOAT32, value);
    return QT_EMIT(node, "CastLike", suffix, wide, like);
}

static qt_status refuse_new(const qt_upgrade_step *step) {
    return QT_FAIL(step->error, QT_UNSUPPORTED, "the operator has no older form");
}

/* The first word names an attribute that older opsets lack, and the second says when it changes
 * nothing. With any other value it stays, and is refused as unknown. */
static qt_status drop_default(const qt_upgrade_step *step) {
    int64_t neutral = strtol(step->words[1], NULL, 10);
    if (qt_attribute_int(step->node, step->words[0], neutral) == neutral) {
        qt_attribute_remove(step->node, step->words[0]);
    }
    return QT_OK;
}

/* The words name the types that the operator did not take. */
static qt_status compute_in_float32(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    qt_dtype given = QT_UNDEFINED;
    for (size_t index = 0; index < node->inputs.count; index++) {
        qt_dtype dtype = qt_input_dtype(node, index);
        if (qt_is_one_of(qt_dtype_name(dtype), step->words)) {
            qt_node_set_input(node, index, cast(node, qt_node_input(node, index), QT_FLOAT32));
            given = dtype;
        }
    }
    if (given != QT_UNDEFINED) {
        qt_attribute_set_int(qt_append_part(node, "result", "Cast", NULL), "to", given);
    }
    return QT_OK;
}

static qt_status widen_indices(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    if (qt_input_dtype(node, 1) != QT_INT64) {
        qt_node_set_input(node, 1, cast(node, qt_node_input(node, 1), QT_INT64));
    }
    return QT_OK;
}

static qt_status refuse_mean(const qt_upgrade_step *step) {
    bool is_mean = qt_equal(qt_attribute_string(step->node, "reduction", ""), "mean");
    return is_mean ? qt_upgrade_refuse(step) : QT_OK;
}

/* The words name types that the operator neither took nor gave. */
static qt_status refuse_types(const qt_upgrade_step *step) {
    const qt_node *node = step->node;
    for (size_t index = 0; index <= node->inputs.count; index++) {
        qt_dtype dtype =
            index ? qt_input_dtype(node, index - 1) : qt_node_output(node, 0)->type.dtype;
        if (qt_is_one_of(qt_dtype_name(dtype), step->words)) {
            return QT_FAIL(step->error, QT_UNSUPPORTED, "it has no older form for %s",
                           qt_dtype_name(dtype));
        }
    }
    return QT_OK;
}

static qt_status drop_states(const qt_upgrade_step *step) {
    for (size_t index = 2; index < step->node->outputs.count; index++) {
        const qt_value *states = qt_node_output(step->node, index);
        if (states && states->uses.count) {
            return qt_upgrade_refuse(step);
        }
    }
    qt_keep_outputs(step->node, 2);
    return QT_OK;
}

/* tanh(x / 2) (e^x + 1), which keeps small results. */
static qt_status expand_expm1(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    qt_value *x = qt_node_input(node, 0);
    qt_value *half = QT_EMIT(node, "Mul", "halved", x, number(node, "half", 0.5));
    qt_value *tangent = QT_EMIT(node, "Tanh", "tangent", half);
    qt_value *power = QT_EMIT(node, "Exp", "power", x);
    qt_value *sum = QT_EMIT(node, "Add", "sum", power, number(node, "one", 1));
    qt_become(node, "Mul", QT_VALUES(tangent, sum));
    return QT_OK;
}

/* log(1 + x), less the share of the sum that its rounding added. That is NaN at both ends. */
static qt_status expand_log1p(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    qt_value *x = qt_node_input(node, 0);
    qt_value *one = number(node, "one", 1);
    qt_value *sum = QT_EMIT(node, "Add", "sum", x, one);
    qt_value *rough = QT_EMIT(node, "Log", "rough", sum);
    qt_value *kept = QT_EMIT(node, "Sub", "kept", sum, one);
    qt_value *excess = QT_EMIT(node, "Sub", "excess", kept, x);
    qt_value *share = QT_EMIT(node, "Div", "share", excess, sum);
    qt_value *fine = QT_EMIT(node, "Sub", "fine", rough, share);
    qt_value *is_end = QT_EMIT(node, "IsNaN", "is_end", share);
    qt_become(node, "Where", QT_VALUES(is_end, rough, fine));
    return QT_OK;
}

static qt_status expand_geglu(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    qt_append_part(node, "result", "Mul", qt_node_input(node, 1));
    node->op_type = "Gelu";
    qt_node_set_inputs(node, QT_VALUES(qt_node_input(node, 0)));
    return QT_OK;
}

/* Also SwiGLU, which has a second factor. */
static qt_status expand_swish(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    qt_value *x = qt_node_input(node, 0);
    qt_value *gate = x;
    float alpha = qt_attribute_float(node, "alpha", 1);
    if (alpha != 1) {
        gate = QT_EMIT(node, "Mul", "scaled", x, number(node, "alpha", alpha));
    }
    gate = QT_EMIT(node, "Sigmoid", "gate", gate);
    if (qt_node_input(node, 1)) {
        qt_append_part(node, "result", "Mul", qt_node_input(node, 1));
    }
    qt_become(node, "Mul", QT_VALUES(x, gate));
    return QT_OK;
}

/* alpha - beta cos is (alpha - beta) + 2 beta times Hann's window. */
static qt_status hamming_from_hann(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    double alpha = qt_attribute_float(node, "alpha", 0.54F);
    double beta = qt_attribute_float(node, "beta", 0.46F);
    qt_dtype wanted = qt_attribute_dtype(node, "output_datatype", QT_FLOAT32);
    qt_dtype dtype = wanted == QT_FLOAT64 ? wanted : QT_FLOAT32;
    node->op_type = "HannWindow";
    qt_attribute_remove(node, "alpha");
    qt_attribute_remove(node, "beta");
    qt_attribute_set_int(node, "output_datatype", dtype);
    qt_node *last = qt_append_part(node, "result", "Mul", scalar(node, "height", dtype, 2 * beta));
    last = qt_append_part(last, "result", "Add", scalar(node, "pedestal", dtype, alpha - beta));
    if (wanted != dtype) {
        qt_attribute_set_int(qt_append_part(last, "result", "Cast", NULL), "to", wanted);
    }
    return QT_OK;
}

/* Even with the default epsilon, which ONNX Runtime's older kernel leaves out. */
static qt_status expand_normalization(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    float epsilon = qt_attribute_float(node, "epsilon", 1e-9F);
    qt_ints given = qt_attribute_find(node, "axes") ? qt_attribute_ints(node, "axes")
                                                    : (qt_ints){(int64_t[]){0, 2, 3}, 3};
    QT_TRY(compute_in_float32(step));
    qt_value *x = qt_node_input(node, 0);
    qt_value *axes = given.count ? qt_list_for(node, "axes", given.items, (int)given.count) : NULL;
    size_t count = axes ? 2 : 1;
    qt_value *mean =
        qt_compute_part(node, node, "ReduceMean", "mean", (qt_value *[]){x, axes}, count);
    qt_value *centered = QT_EMIT(node, "Sub", "centered", x, mean);
    qt_value *spread = QT_EMIT(node, "Mul", "squares", centered, centered);
    spread =
        qt_compute_part(node, node, "ReduceMean", "variance", (qt_value *[]){spread, axes}, count);
    spread = QT_EMIT(node, "Sqrt", "deviation", spread);
    spread = QT_EMIT(node, "Add", "divisor", spread, number(node, "epsilon", epsilon));
    qt_become(node, "Div", QT_VALUES(centered, spread));
    return QT_OK;
}

/* The truncated remainder, plus the divisor where their signs differ. */
static qt_status expand_floored_mod(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    if (qt_attribute_int(node, "fmod", 0) || qt_is_integer(qt_node_output(node, 0)->type.dtype)) {
        return QT_OK;
    }
    qt_value *divisor = qt_node_input(node, 1);
    qt_value *rest =
        qt_with_int(QT_EMIT(node, "Mod", "rest", qt_node_input(node, 0), divisor), "fmod", 1);
    qt_value *sign = QT_EMIT(node, "Sign", "sign", divisor);
    qt_value *product = QT_EMIT(node, "Mul", "product", rest, sign);
    qt_value *differs = QT_EMIT(node, "Less", "differs", product, number(node, "zero", 0));
    qt_value *sum = QT_EMIT(node, "Add", "sum", rest, divisor);
    qt_become(node, "Where", QT_VALUES(differs, sum, rest));
    return QT_OK;
}

/* The two modes differ by a transposition within the channels. */
static qt_status reorder_depth(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    const char *mode = qt_attribute_string(node, "mode", "DCR");
    int64_t block = qt_attribute_int(node, "blocksize", 0);
    if (qt_equal(mode, "CRD") && qt_checked_multiply(block, block, &block)) {
        qt_value *axis = QT_LIST_FOR(node, "axis", 2);
        qt_node *last = qt_append_part(node, "result", "Unsqueeze", axis);
        last = qt_append_part(last, "result", "Reshape",
                              QT_LIST_FOR(node, "parted", 0, block, -1, 0, 0));
        last = qt_append_part(last, "result", "Transpose", NULL);
        qt_attribute_set_ints(last, "perm", (int64_t[]){0, 2, 1, 3, 4}, 5);
        last =
            qt_append_part(last, "result", "Reshape", QT_LIST_FOR(node, "merged", 0, -1, 1, 0, 0));
        qt_append_part(last, "result", "Squeeze", axis);
    } else if (!qt_equal(mode, "DCR")) {
        return QT_OK;
    }
    qt_attribute_remove(node, "mode");
    return QT_OK;
}

static qt_status drop_attribute(const qt_upgrade_step *step) {
    qt_attribute_remove(step->node, step->words[0]);
    return QT_OK;
}

static bool is_gemm_of_other_rank(const qt_node *node) {
    return qt_node_is(node, "Gemm") && qt_input_rank(node, 0) != 2 &&
           qt_node_output(node, 0)->type.rank != 2;
}

static qt_status transpose_left(qt_node *node, qt_value **left, qt_error *error) {
    int rank = qt_input_rank(node, 0);
    if (rank == QT_UNKNOWN) {
        return QT_FAIL(error, QT_UNSUPPORTED, "transA needs an input whose rank is known");
    }
    if (rank > 1) {
        int64_t order[QT_MAX_RANK];
        for (int axis = 0; axis < rank; axis++) {
            order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
        }
        *left = QT_EMIT(node, "Transpose", "input", *left);
        qt_attribute_set_ints((*left)->producer, "perm", order, (size_t)rank);
    }
    return QT_OK;
}

static qt_status expand_gemm(const qt_upgrade_step *step) {
    qt_node *node = step->node;
    if (!is_gemm_of_other_rank(node)) {
        return QT_OK;
    }
    float alpha = qt_attribute_float(node, "alpha", 1);
    float beta = qt_attribute_float(node, "beta", 1);
    qt_value *left = qt_node_input(node, 0);
    qt_value *right = qt_node_input(node, 1);
    qt_value *bias = beta == 0 ? NULL : qt_node_input(node, 2);
    if (qt_is_integer(left->type.dtype) && (alpha != 1 || (bias && beta != 1))) {
        return QT_FAIL(step->error, QT_UNSUPPORTED, "alpha and beta are not supported on integers");
    }
    if (qt_attribute_int(node, "transA", 0)) {
        QT_TRY(transpose_left(node, &left, step->error));
    }
    if (qt_attribute_int(node, "transB", 0)) {
        right = QT_EMIT(node, "Transpose", "weight", right);
        qt_attribute_set_ints(right->producer, "perm", (int64_t[]){1, 0}, 2);
    }
    if (bias && beta != 1) {
        bias = QT_EMIT(node, "Mul", "bias", bias, number(node, "beta", beta));
    }
    qt_node *last =
        alpha == 1 ? node : qt_append_part(node, "result", "Mul", number(node, "alpha", alpha));
    if (bias) {
        qt_append_part(last, "result", "Add", bias);
    }
    qt_become(node, "MatMul", QT_VALUES(left, right));
    return QT_OK;
}

#define FLOAT8 "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"

/* Every change that an older opset cannot follow, from the newest back. New attributes and element
 * types need no row to be refused. */
static const qt_opset_change steps[] = {
    {29, "CausalConvWithState", drop_default, {"dilation", "1"}},
    {29, "DequantizePacked", refuse_new},
    {29, "Expm1", expand_expm1},
    {29, "GatherND", widen_indices},
    {29, "GeGLU", expand_geglu},
    {29, "Gemm", expand_gemm},
    {29, "GroupedMatMul", refuse_new},
    {29, "HammingWindow", hamming_from_hann},
    {29, "LinearAttention", drop_default, {"v_num_heads", "0"}},
    {29, "LinearAttention", drop_states, {"its output of all states has no older form"}},
    {29, "Log1p", expand_log1p},
    {29, "LogCumSumExp", refuse_new},
    {29, "MeanVarianceNormalization", expand_normalization, {"float16", "bfloat16"}},
    {29, "Pack", refuse_new},
    {29, "ScatterElements", refuse_mean, {"the reduction 'mean' has no older form"}},
    {29, "ScatterND", refuse_mean, {"the reduction 'mean' has no older form"}},
    {29, "ScatterND", widen_indices},
    {29, "Unpack", refuse_new},
    {28, "BitShift", refuse_types, {"int8", "int16", "int32", "int64"}},
    {28, "Celu", compute_in_float32, {"float16", "bfloat16", "float64"}},
    {28, "Compress", compute_in_float32, {"bfloat16"}},
    {28, "Einsum", compute_in_float32, {"bfloat16"}},
    {28, "Mod", expand_floored_mod},
    {28, "OneHot", compute_in_float32, {"bfloat16"}},
    {28, "Optional", refuse_types, {"bfloat16", FLOAT8}},
    {28, "OptionalGetElement", refuse_types, {"bfloat16", FLOAT8}},
    {28, "OptionalHasElement", refuse_types, {"bfloat16", FLOAT8}},
    {28, "ReverseSequence", compute_in_float32, {"bfloat16"}},
    {28, "SpaceToDepth", reorder_depth},
    {28, "SwiGLU", expand_swish},
    {28, "Swish", expand_swish}, /* unchanged, but ONNX Runtime runs it in opset 24 alone */
    {28, "Unique", compute_in_float32, {"bfloat16"}},
    {27, "CausalConvWithState", refuse_new},
    {27, "LinearAttention", refuse_new},
    {27, "Range", compute_in_float32, {"float16", "bfloat16"}},
    {27, "Range", drop_attribute, {"stash_type"}},
    {26, "BitCast", refuse_new},
    {26, "CumProd", refuse_new},
    {25, "Attention", drop_default, {"left_window_size", "-1"}},
    {25, "Attention", drop_default, {"right_window_size", "-1"}},
    {24, "Attention", qt_upgrade_refuse, {"it took no key counts or short masks"}},
    {24, "Cast", drop_attribute, {"round_mode"}},
    {24, "CastLike", drop_attribute, {"round_mode"}},
    {24, "SplitToSequence", refuse_types, {"bfloat16"}},
    {24, "Swish", expand_swish},
    {24, "TensorScatter", refuse_new},
    {24, "TopK", compute_in_float32, {"bfloat16"}},
    {23, "Attention", refuse_new},
    {23, "DequantizeLinear", drop_default, {"output_dtype", "0"}},
    {23, "QuantizeLinear", drop_default, {"precision", "0"}},
    {23, "RMSNormalization", refuse_new},
    {23, "RotaryEmbedding", refuse_new},
    {21, "DequantizeLinear", refuse_types, {"int16", "uint16"}},
    {21, "Flatten", refuse_types, {FLOAT8}},
    {21, "GroupNormalization", qt_upgrade_refuse, {"its scales were for groups"}},
    {21, "Pad", refuse_types, {FLOAT8}},
    {21, "QLinearMatMul", refuse_types, {"float16", "bfloat16", FLOAT8}},
    {21, "QuantizeLinear", refuse_types, {"int16", "uint16"}},
    {21, "Squeeze", refuse_types, {FLOAT8}},
    {21, "Transpose", refuse_types, {FLOAT8}},
    {21, "Unsqueeze", refuse_types, {FLOAT8}},
};

/* bfloat16 is older, but most operators took it only from then on. */
static const int first_opsets[QT_DTYPE_COUNT] = {
    [QT_UINT4] = 21,      [QT_INT4] = 21,       [QT_BFLOAT16] = 22,
    [QT_FLOAT4E2M1] = 23, [QT_FLOAT8E8M0] = 24, [QT_UINT2] = 25,
    [QT_INT2] = 25,       [QT_FLOAT6E2M3] = 28, [QT_FLOAT6E3M2] = 28};

static qt_status check_types(const qt_values *values, int from, int to, qt_error *error) {
    for (size_t index = 0; index < values->count; index++) {
        qt_dtype dtype = values->items[index] ? values->items[index]->type.dtype : QT_UNDEFINED;
        if (to < first_opsets[dtype] && first_opsets[dtype] <= from) {
            return QT_FAIL(error, QT_UNSUPPORTED, "%s needs opset %d", qt_dtype_name(dtype),
                           first_opsets[dtype]);
        }
    }
    return QT_OK;
}

static qt_status downgrade_node(qt_node *node, int from, int to, qt_error *error) {
    QT_TRY(check_types(&node->inputs, from, to, error));
    QT_TRY(check_types(&node->outputs, from, to, error));
    const qt_op *op = qt_op_find(node->domain, node->op_type);
    for (size_t row = 0; op && row < QT_LENGTH(steps) && steps[row].opset > to; row++) {
        if (steps[row].opset > from || !qt_node_is(node, steps[row].op_type)) {
            continue;
        }
        QT_TRY(qt_check_inputs(node, op, error));
        if (!qt_node_output(node, 0)) {
            return QT_FAIL(error, QT_BAD_INPUT, "output 0 is missing");
        }
        QT_TRY(steps[row].apply(&(qt_upgrade_step){node, to, steps[row].words, error}));
    }
    op = qt_op_find(node->domain, node->op_type);
    return op && !op->domain ? qt_check_attributes(node, op, to, error) : QT_OK;
}

static qt_status downgrade_nodes(const qt_nodes *nodes, int from, int to, qt_error *error) {
    for (size_t index = 0; index < nodes->count; index++) {
        qt_status status = downgrade_node(nodes->items[index], from, to, error);
        if (status != QT_OK) {
            qt_error_prefix(error, "cannot be lowered from opset %d to %d", from, to);
            qt_error_at_node(error, nodes->items[index]);
            return status;
        }
    }
    return QT_OK;
}

qt_status qt_downgrade_opset(qt_model *model, int opset, qt_error *error) {
    int from = qt_model_opset(model, "");
    if (from > QT_NEWEST_OPSET) {
        return qt_refuse_opset(from, error);
    }
    qt_infer_types(model->graph);
    QT_SCRATCH(arena);
    qt_nodes nodes = qt_graph_all_nodes(&arena, model->graph);
    QT_TRY(downgrade_nodes(&nodes, from, opset, error));
    qt_model_set_opset(model, "", opset);
    model->ir_version = QT_MIN(model->ir_version, qt_ir_version_for(opset));
    qt_infer_types(model->graph);
    return QT_OK;
}

void qt_lower_ir_version(qt_model *model) {
    enum {
        FLOAT8_OPSET = 19
    };
    int opset = qt_model_opset(model, "");
    for (size_t id = 0; id < model->values.count; id++) {
        const qt_value *value = model->values.items[id];
        qt_dtype dtype = value->uses.count ? value->type.dtype : QT_UNDEFINED;
        bool is_float8 = qt_is_float(dtype) && qt_traits(dtype)->bits == 8;
        opset = QT_MAX(opset, dtype == QT_BFLOAT16 ? 0 : first_opsets[dtype]);
        opset = QT_MAX(opset, is_float8 ? FLOAT8_OPSET : 0);
    }
    if (!qt_model_opset(model, "ai.onnx.ml")) { /* whose versions have needs of their own */
        model->ir_version = QT_MIN(model->ir_version, qt_ir_version_for(opset));
    }
}

qt_status qt_expand_gemms(qt_model *model, qt_changes *changes, qt_error *error) {
    int opset = qt_model_opset(model, "");
    QT_SCRATCH(arena);
    qt_nodes nodes = qt_graph_all_nodes(&arena, model->graph);
    qt_nodes gemms = {0};
    for (size_t index = 0; opset >= QT_ANY_RANK_GEMM_OPSET && index < nodes.count; index++) {
        if (is_gemm_of_other_rank(nodes.items[index])) {
            QT_PUSH(&arena, gemms, nodes.items[index]);
        }
    }
    qt_status status = downgrade_nodes(&gemms, opset, QT_ANY_RANK_GEMM_OPSET - 1, error);
    if (gemms.count) {
        QT_PUSH(&model->arena, *changes,
                qt_format(&model->arena, "%zu Gemm turned into MatMul", gemms.count));
        qt_infer_types(model->graph);
    }
    return status;
}
