/* Forms that compute the same, for a target that refuses or miscomputes the usual ones. */
#include "core/ops/infer.h"
#include "core/passes/fuse.h"
#include "core/passes/passes.h"
#include "core/passes/weights.h"
#include "core/shapes/shapes.h"

enum {
    LAYER_NORM_OPSET = 17,
    GELU_OPSET = 20,
    FAULTY_ROWS = 16,
};

static bool add_layer_norm_bias(qt_node *node, bool only_asks) {
    const qt_tensor *scale =
        qt_node_is(node, "LayerNormalization") ? qt_float_constant(qt_node_input(node, 1)) : NULL;
    if (!scale || qt_node_input(node, 2)) {
        return false;
    }
    QT_SCRATCH(scratch);
    const qt_tensor *zeros = qt_scaled_evenly(&scratch, scale, 0);
    if (zeros && !only_asks) {
        qt_node_set_input(node, 2, qt_constant_for(node, "bias", qt_tensor_share(zeros)));
    }
    return zeros != NULL;
}

static bool has_faulty_rows(qt_shape shape) {
    for (int axis = 0; axis < shape.rank - 1; axis++) {
        if (shape.dims[axis] != (axis == shape.rank - 2 ? FAULTY_ROWS : 1)) {
            return false;
        }
    }
    return shape.rank >= 2;
}

/* HTP gets a product wrong after a 16-bit LayerNormalization of one sequence of just that length.
 */
static bool split_rows(qt_node *node, bool only_asks) {
    int rank = qt_input_rank(node, 0);
    if (!qt_node_is(node, "LayerNormalization") || node->outputs.count != 1 || rank < 2 ||
        (qt_attribute_int(node, "axis", -1) + rank) % rank != rank - 1) {
        return false;
    }
    if (!only_asks) {
        int64_t dims[QT_MAX_RANK];
        for (int axis = 0; axis < rank; axis++) {
            dims[axis] = axis == rank - 2 ? FAULTY_ROWS : 1;
        }
        dims[rank - 1] = -1;
        qt_value *halves = QT_LIST_FOR(node, "halves", 2, FAULTY_ROWS / 2, -1);
        qt_node_set_input(node, 0,
                          QT_EMIT(node, "Reshape", "split", qt_node_input(node, 0), halves));
        qt_attribute_set_int(node, "axis", -1);
        qt_append_part(node, "normalized", "Reshape", qt_list_for(node, "whole", dims, rank));
    }
    return true;
}

/* Each channel's factor then has a scale of its own, and its shift 32 bits. */
static bool make_depthwise_conv(qt_node *node, bool only_asks) {
    QT_SCRATCH(scratch);
    const qt_tensor *scale =
        qt_node_is(node, "BatchNormalization") ? qt_float_constant(qt_node_input(node, 1)) : NULL;
    int rank = scale ? qt_input_rank(node, 0) : QT_UNKNOWN;
    qt_affine map;
    if (rank < 2 || !qt_read_normalization(&scratch, node, qt_tensor_count(scale), &map)) {
        return false;
    }
    int64_t channels = qt_tensor_count(scale);
    qt_value *input = qt_node_input(node, 0);
    qt_dtype dtype = input->type.dtype ? input->type.dtype : scale->dtype;
    const qt_tensor *factors = qt_rounded(&scratch, dtype, map.scales, channels);
    const qt_tensor *shifts = qt_rounded(&scratch, dtype, map.shifts, channels);
    if (only_asks || !factors || !shifts) {
        return factors && shifts;
    }
    if (rank == 2) {
        qt_value *axes = QT_LIST_FOR(node, "axes", 2, 3);
        input = QT_EMIT(node, "Unsqueeze", "image", input, axes);
        qt_append_part(node, "planes", "Squeeze", axes);
        rank = 4;
    }
    qt_tensor weight = qt_tensor_share(factors);
    while (weight.shape.rank < rank) {
        weight.shape.dims[weight.shape.rank++] = 1;
    }
    qt_become(node, "Conv",
              QT_VALUES(input, qt_constant_for(node, "weight", weight),
                        qt_constant_for(node, "bias", qt_tensor_share(shifts))));
    qt_attribute_set_int(node, "group", channels);
    return true;
}

static bool split_clip(qt_node *node, bool only_asks) {
    qt_value *lowest = qt_node_input(node, 1);
    qt_value *highest = qt_node_input(node, 2);
    bool is_odd = lowest ? qt_is_one_number(lowest) && qt_tensor_double(&lowest->constant, 0) != 0
                         : highest != NULL;
    if (!qt_node_is(node, "Clip") || !is_odd) {
        return false;
    }
    if (!only_asks) {
        qt_become(node, lowest ? "Max" : "Min",
                  QT_VALUES(qt_node_input(node, 0), lowest ? lowest : highest));
        if (lowest && highest) {
            qt_append_part(node, "raised", "Min", highest);
        }
    }
    return true;
}

static bool divide_one(qt_node *node, bool only_asks) {
    qt_value *input = qt_node_input(node, 0);
    if (!qt_node_is(node, "Reciprocal") || !input || !qt_is_float(input->type.dtype)) {
        return false;
    }
    QT_SCRATCH(scratch);
    const qt_tensor *one = qt_rounded(&scratch, input->type.dtype, (double[]){1}, 1);
    if (one && !only_asks) {
        qt_tensor scalar = qt_tensor_share(one);
        scalar.shape = QT_SCALAR;
        qt_become(node, "Div", QT_VALUES(qt_constant_for(node, "one", scalar), input));
    }
    return one != NULL;
}

static bool flatten_bias(qt_node *node, bool only_asks) {
    size_t side = qt_node_is(node, "Gemm") ? 2 : !qt_value_constant(qt_node_input(node, 0));
    bool adds = side == 2 ||
                (qt_node_is(node, "Add") && qt_node_is(qt_node_source(node, 1 - side), "MatMul"));
    const qt_tensor *bias = adds ? qt_float_constant(qt_node_input(node, side)) : NULL;
    if (!bias || bias->shape.rank < 2 ||
        bias->shape.dims[bias->shape.rank - 1] != qt_tensor_count(bias) ||
        (side != 2 && qt_input_rank(node, 1 - side) < bias->shape.rank)) {
        return false;
    }
    if (!only_asks) {
        qt_tensor flat = *bias;
        flat.shape = QT_SHAPE(qt_tensor_count(bias));
        qt_replace_constant(node, side, &flat);
    }
    return true;
}

typedef struct {
    const char *name;
    qt_node_rewrite *apply;
    int opset;
    const char *change;
    bool (*is_for_input)(qt_shape shape); /* of the node's first; NULL for any */
} target_rewrite;

static const target_rewrite REWRITES[] = {
    {"Gelu", qt_fuse_gelu, GELU_OPSET, "Gelu fused"},
    {"LayerNormalization", qt_fuse_layer_norm, LAYER_NORM_OPSET, "LayerNormalization fused"},
    {"LayerNormalization", add_layer_norm_bias, 0, "LayerNormalization given a bias"},
    {"LayerNormalization", split_rows, 0, "LayerNormalization of 16 rows split", has_faulty_rows},
    {"BatchNormalization", make_depthwise_conv, 0, "BatchNormalization turned into Conv"},
    {"Clip", split_clip, 0, "Clip turned into Max and Min"},
    {"Reciprocal", divide_one, 0, "Reciprocal turned into Div"},
    {"Add", flatten_bias, 0, "bias flattened"},
};

static size_t sweep(const qt_model *model, const target_rewrite *rewrite, bool only_asks) {
    QT_SCRATCH(scratch);
    qt_shapes shapes = {&scratch};
    qt_nodes nodes = qt_graph_all_nodes(&scratch, model->graph);
    size_t count = 0;
    for (size_t index = 0; index < nodes.count; index++) {
        qt_node *node = nodes.items[index];
        if (rewrite->is_for_input) {
            qt_infer_shapes(&shapes, node);
            if (!rewrite->is_for_input(qt_inferred_of(&shapes, qt_node_input(node, 0)).shape)) {
                continue;
            }
        }
        count += rewrite->apply(node, only_asks);
    }
    return count;
}

bool qt_needs_rewrite(const qt_model *model, const char *op_type) {
    for (size_t row = 0; row < QT_LENGTH(REWRITES); row++) {
        if (qt_equal(REWRITES[row].name, op_type) && sweep(model, &REWRITES[row], true)) {
            return true;
        }
    }
    return false;
}

qt_status qt_rewrite_operator(qt_model *model, const char *op_type, qt_changes *changes,
                              qt_error *error) {
    for (size_t row = 0; row < QT_LENGTH(REWRITES); row++) {
        if (qt_equal(REWRITES[row].name, op_type) && sweep(model, &REWRITES[row], true)) {
            QT_TRY(qt_upgrade_opset(model, REWRITES[row].opset, error));
            QT_PUSH(&model->arena, *changes,
                    qt_format(&model->arena, "%zu %s", sweep(model, &REWRITES[row], false),
                              REWRITES[row].change));
            qt_remove_unused(model);
            qt_infer_types(model->graph);
            qt_model_order_uses(model);
        }
    }
    return QT_OK;
}
