/* `float_type: float16`. Each node that can compute in float16 does, with its constants and scales.
 * Casts stand where it meets one that cannot, and at the ends of graphs. */
#include "core/base/checked.h"
#include "core/lower/lowering.h"
#include "core/ops/infer.h"
#include "core/ops/traits.h"
#include "core/shapes/rule.h"
#include "core/tensor/cast.h"
#include "core/tensor/narrow.h"

#include <math.h>

/* Beside layers and plain operators. */
static const char NARROWED[] =
    "MaxPool AveragePool GlobalAveragePool GlobalMaxPool Resize LRN QuantizeLinear "
    "DequantizeLinear MatMulNBits GatherBlockQuantized";
/* Their types lie in attributes, or they lack a float16 form. */
static const char KEPT[] = "CastLike ConstantOfShape EyeLike Range OneHot IsInf";
/* Their results may well overflow it, and so may those of the next list after them. */
static const char GROWING[] =
    "Pow Exp CumSum CumProd ReduceSum ReduceSumSquare ReduceProd ReduceL1";
static const char STAYING_LARGE[] = "ReduceMean Add Reshape Unsqueeze Squeeze";

typedef struct {
    qt_lowering *lowering;
    bool *is_narrow; /* by node id, as is the next */
    bool *is_large;
    bool *was_float32; /* by value id, as is the next */
    qt_value **other;  /* the same numbers in the other type, once made */
    size_t value_count;
} narrowing;

/* Such kernels take float32 scales, of which the bias's is the product and would underflow. */
static bool needs_float32_scales(const qt_lowering *work, const qt_node *node) {
    const qt_plan *plan = work->plan;
    if (!work->target->integer_bias || !node) {
        return false;
    }
    if (qt_node_does(node, QT_QUANTIZES)) {
        const qt_value *result = node->outputs.items[0];
        return !qt_value_constant(qt_node_input(node, 0)) ||
               (result->uses.count && needs_float32_scales(work, result->uses.items[0].node));
    }
    return node->id < plan->model->node_count &&
           (plan->steps[node->id].is_integer || plan->steps[node->id].is_absorbed);
}

static bool is_wide_integer(const qt_value *value) {
    return value && qt_is_integer(value->type.dtype) && qt_traits(value->type.dtype)->bits > 8;
}

static bool reads_large(const narrowing *work, const qt_node *node) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_node *source = qt_node_source(node, index);
        if (source && work->is_large[source->id]) {
            return true;
        }
    }
    return false;
}

/* Sums of codes count too, and the factors that scale them. */
static bool makes_large(const narrowing *work, const qt_node *node) {
    const qt_plan *plan = work->lowering->plan;
    const qt_layer *layer = node->id < plan->model->node_count ? plan->steps[node->id].layer : NULL;
    return qt_is_listed(GROWING, node->op_type) || qt_node_is(node, "DynamicQuantizeLinear") ||
           (layer && layer->scales_result) ||
           (qt_node_is(node, "Cast") && is_wide_integer(qt_node_input(node, 0))) ||
           (qt_node_is(node, "Mul") && qt_node_input(node, 0) == qt_node_input(node, 1)) ||
           (qt_is_listed(STAYING_LARGE, node->op_type) && reads_large(work, node));
}

static bool has_known_types(const qt_values *values) {
    for (size_t index = 0; index < values->count; index++) {
        if (values->items[index] && !values->items[index]->type.dtype) {
            return false;
        }
    }
    return true;
}

static bool can_narrow(const narrowing *work, const qt_node *node) {
    const qt_plan *plan = work->lowering->plan;
    const qt_value *result = qt_first_output(node);
    if (!plan->qconfig->float_type && node->id < plan->model->node_count &&
        !qt_node_does(node, QT_QUANTIZES) && !plan->steps[node->id].layer &&
        !plan->steps[node->id].is_integer && !plan->steps[node->id].is_absorbed) {
        return false; /* what a float16 model computes in float32 stays so */
    }
    bool has_wide_codes = qt_node_does(node, QT_CASTS | QT_QUANTIZES) &&
                          (is_wide_integer(qt_node_input(node, 0)) || is_wide_integer(result));
    if (!result || has_wide_codes || !has_known_types(&node->inputs) ||
        !has_known_types(&node->outputs) || qt_is_listed(KEPT, node->op_type) ||
        (result->id < plan->model->values.count && plan->is_shape_arithmetic[result->id]) ||
        needs_float32_scales(work->lowering, node) || makes_large(work, node) ||
        reads_large(work, node)) {
        return false;
    }
    return qt_layer_kind_of(node) || qt_is_plain_operator(node) ||
           qt_is_listed(NARROWED, node->op_type);
}

/* A mask stays finite, and an epsilon or a scale stays above 0. */
static qt_status narrow_constant(const qt_tensor *wide, qt_tensor *narrow, qt_error *error) {
    enum {
        CHUNK = 1024
    };
    QT_TRY(qt_tensor_zeros(narrow, QT_FLOAT16, wide->shape, error));
    for (int64_t first = 0, count = qt_tensor_count(wide); first < count; first += CHUNK) {
        float numbers[CHUNK];
        int64_t size = QT_MIN(CHUNK, count - first);
        qt_load_floats(wide, first, size, numbers);
        for (float *number = numbers; number < numbers + size; number++) {
            if (*number != 0 && isfinite(*number)) {
                *number = copysignf(QT_CLAMP(fabsf(*number), QT_FLOAT16_LEAST, QT_FLOAT16_LARGEST),
                                    *number);
            }
        }
        qt_store_floats(narrow, first, size, numbers);
    }
    qt_tensor_hold(narrow);
    return QT_OK;
}

static qt_status in_type(narrowing *work, qt_value *value, qt_dtype dtype, qt_value **typed) {
    qt_value **other = &work->other[value->id];
    if (value->type.dtype != dtype && !*other) {
        qt_tensor narrow = {0};
        if (qt_value_constant(value)) {
            QT_TRY(narrow_constant(&value->constant, &narrow, work->lowering->error));
            *other = qt_constant_derive(value->graph, value->name, "float16", narrow);
        } else {
            qt_insertion_point start = {value->graph, value->graph->first};
            *other =
                qt_emit_cast(value->producer ? qt_after(value->producer) : start, value, dtype);
        }
    }
    *typed = value->type.dtype == dtype ? value : *other;
    return QT_OK;
}

static void narrow_output(narrowing *work, qt_node *node, size_t index) {
    qt_value *output = node->outputs.items[index];
    if (!qt_value_is_output(output)) {
        output->type.dtype = QT_FLOAT16;
        return;
    }
    qt_detach_output(node, index, "float16");
    qt_value *narrow = work->other[output->id] = node->outputs.items[index];
    narrow->type.dtype = QT_FLOAT16;
    qt_emit_cast_into(qt_after(node), narrow, output);
}

/* As are those that a half-precision model had around its quantized layers. */
static void drop_if_idle(qt_node *cast) {
    qt_value *input = cast->inputs.items[0];
    qt_value *output = cast->outputs.items[0];
    if (input->type.dtype != QT_FLOAT16 || output->type.dtype != QT_FLOAT16) {
        return;
    }
    if (qt_value_is_output(output) && input->producer && qt_value_only_reader(input)) {
        qt_absorb_reader(input->producer, input->output_index, cast);
    } else {
        qt_value_redirect_readers(output, input);
    }
}

static bool was_float32(const narrowing *work, const qt_value *value) {
    return value && value->id < work->value_count && work->was_float32[value->id];
}

static qt_status narrow_node(narrowing *work, qt_node *node) {
    bool is_narrow = work->is_narrow[node->id];
    for (size_t index = 0; index < node->inputs.count; index++) {
        qt_value *input = node->inputs.items[index];
        if (was_float32(work, input) && !qt_node_does(node, QT_READS_SHAPE)) {
            bool is_setting = index > 0 && qt_node_is(node, "Resize");
            QT_TRY(
                in_type(work, input, is_narrow && !is_setting ? QT_FLOAT16 : QT_FLOAT32, &input));
            qt_node_set_input(node, index, input);
        }
    }
    for (size_t index = 0; is_narrow && index < node->outputs.count; index++) {
        if (was_float32(work, node->outputs.items[index])) {
            narrow_output(work, node, index);
            if (qt_node_is(node, "Cast")) {
                qt_attribute_set_int(node, "to", QT_FLOAT16);
            }
        }
    }
    return QT_OK;
}

qt_status qt_narrow_floats(qt_lowering *work) {
    qt_model *model = work->model;
    qt_infer_types(model->graph);
    narrowing state = {work,
                       QT_NEW_ARRAY(work->arena, bool, model->node_count),
                       QT_NEW_ARRAY(work->arena, bool, model->node_count),
                       QT_NEW_ARRAY(work->arena, bool, model->values.count),
                       QT_NEW_ARRAY(work->arena, qt_value *, model->values.count),
                       model->values.count};
    for (size_t id = 0; id < model->values.count; id++) {
        state.was_float32[id] = model->values.items[id]->type.dtype == QT_FLOAT32;
    }
    qt_nodes nodes = qt_graph_all_nodes(work->arena, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        state.is_large[nodes.items[index]->id] = makes_large(&state, nodes.items[index]);
        state.is_narrow[nodes.items[index]->id] = can_narrow(&state, nodes.items[index]);
    }
    for (size_t index = 0; index < nodes.count; index++) {
        QT_TRY(narrow_node(&state, nodes.items[index]));
    }
    /* Only now, or a reader of float16 would be taken for one of the float32 before the Cast. */
    for (size_t index = 0; index < nodes.count; index++) {
        if (qt_node_is(nodes.items[index], "Cast")) {
            drop_if_idle(nodes.items[index]);
        }
    }
    return QT_OK;
}
