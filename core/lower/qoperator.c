/* `format: qoperator`: does ahead of time what ONNX Runtime does to a QDQ graph as it loads it.
 * What has no such operator stays as DQ, operator and Q. */
#include "core/base/checked.h"
#include "core/lower/lowering.h"

/* A node's inputs as they are being gathered, and the Q that follows it, if that is all. */
typedef struct {
    qt_arena *arena;
    qt_node *node;
    qt_node *quantizer;
    qt_values inputs;
} fusion;

static const qt_node *dequantizer_of(const qt_node *node, size_t index) {
    const qt_node *source = qt_node_source(node, index);
    return qt_node_is(source, "DequantizeLinear") && qt_node_input(source, 2) ? source : NULL;
}

static qt_node *quantizer_of(const qt_value *output) {
    qt_node *reader = qt_value_only_reader(output);
    return qt_node_is(reader, "QuantizeLinear") && qt_node_input(reader, 2) ? reader : NULL;
}

static void take(fusion *work, const qt_node *from, size_t first, size_t count) {
    for (size_t index = first; index < first + count; index++) {
        QT_PUSH(work->arena, work->inputs, from ? from->inputs.items[index] : NULL);
    }
}

/* Codes, scale and zero point. */
static void take_operand(fusion *work, size_t index) {
    take(work, dequantizer_of(work->node, index), 0, 3);
}

static void take_bias(fusion *work) {
    take(work, dequantizer_of(work->node, 2), 0, 1);
}

static void take_output_scale(fusion *work) {
    take(work, work->quantizer, 1, 2);
}

static void become(fusion *work, const char *op_type, bool is_microsoft) {
    while (!work->inputs.items[work->inputs.count - 1]) {
        work->inputs.count--;
    }
    work->node->op_type = op_type;
    qt_node_set_inputs(work->node, work->inputs.items, work->inputs.count);
    if (is_microsoft) {
        qt_move_to_microsoft(work->node);
    }
    if (work->quantizer) {
        qt_absorb_reader(work->node, 0, work->quantizer);
    }
}

static void fuse_float_matmul(fusion *work) {
    for (size_t part = 0; part < 3; part++) {
        take(work, dequantizer_of(work->node, 0), part, 1);
        take(work, dequantizer_of(work->node, 1), part, 1);
    }
    become(work, "MatMulIntegerToFloat", true);
}

static void fuse_layer(fusion *work, const qt_layer *layer) {
    qt_node *node = work->node;
    if (!dequantizer_of(node, 0) || !dequantizer_of(node, 1) ||
        (qt_node_input(node, 2) && !dequantizer_of(node, 2))) {
        return;
    }
    if (qt_layer_is(layer, QT_MATMUL) && !work->quantizer) {
        fuse_float_matmul(work);
        return;
    }
    take_operand(work, 0);
    take_operand(work, 1);
    if (qt_layer_is(layer, QT_GEMM)) {
        take_bias(work);
        take_output_scale(work);
        qt_attribute_remove(node, "beta");
        become(work, "QGemm", true);
    } else if (work->quantizer) {
        take_output_scale(work);
        take_bias(work);
        become(work, qt_layer_is(layer, QT_CONV) ? "QLinearConv" : "QLinearMatMul", false);
    }
}

/* Whether every input and the output are 8-bit codes of one type. */
static bool is_uniform(const fusion *work) {
    qt_dtype dtype = work->quantizer ? work->quantizer->inputs.items[2]->type.dtype : QT_UNDEFINED;
    for (size_t index = 0; index < work->node->inputs.count; index++) {
        const qt_node *source = dequantizer_of(work->node, index);
        if (!source || source->inputs.items[2]->type.dtype != dtype) {
            return false;
        }
    }
    return dtype == QT_UINT8 || dtype == QT_INT8;
}

static void fuse_operator(fusion *work) {
    static const char *const fusable[] = {"Add",     "Mul",       "Concat",  "AveragePool",
                                          "Sigmoid", "LeakyRelu", "Softmax", "GlobalAveragePool",
                                          NULL};
    qt_node *node = work->node;
    if (!qt_is_one_of(node->op_type, fusable) || !is_uniform(work)) {
        return;
    }
    bool output_comes_first = qt_node_is(node, "Concat");
    if (output_comes_first) {
        take_output_scale(work);
    }
    for (size_t index = 0; index < node->inputs.count; index++) {
        take_operand(work, index);
    }
    if (!output_comes_first) {
        take_output_scale(work);
    }
    if (qt_node_is(node, "Softmax")) {
        qt_attribute_set_int(node, "opset", qt_model_opset(node->graph->model, ""));
        qt_attribute_set_int(node, "axis", qt_attribute_int(node, "axis", -1));
    }
    become(work, qt_format(&node->graph->model->arena, "QLinear%s", node->op_type), true);
}

/* With one scale on both sides, the operator can move the codes themselves. */
static void move_codes(qt_node *node, const qt_step *step) {
    const qt_node *source = dequantizer_of(node, 0);
    if (!source || !step->inputs[0] || qt_traits(step->inputs[0]->spec.dtype)->bits != 8) {
        return;
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (!step->outputs[index] ||
            step->outputs[index]->scale_owner != step->inputs[0]->scale_owner ||
            !quantizer_of(node->outputs.items[index])) {
            return;
        }
    }
    qt_node_set_input(node, 0, source->inputs.items[0]);
    for (size_t index = 0; index < node->outputs.count; index++) {
        qt_absorb_reader(node, index, quantizer_of(node->outputs.items[index]));
    }
}

void qt_fuse_qoperators(qt_lowering *work) {
    for (size_t position = 0; position < work->plan->nodes.count; position++) {
        size_t id = work->plan->nodes.items[position]->id;
        const qt_step *step = &work->plan->steps[id];
        qt_node *node = work->nodes[id];
        if (!step->is_integer || (step->layer && !step->layer->has_integer_kernel)) {
            continue;
        }
        fusion fusing = {work->arena, node, quantizer_of(node->outputs.items[0])};
        if (!step->outputs[0] && work->plan->qconfig->io.outputs == QT_INT8) {
            fusing.quantizer = NULL; /* it may be the model's last, and no kernel changes sign */
        }
        if (step->layer) {
            fuse_layer(&fusing, step->layer);
        } else if (qt_lists_node(&work->target->same_scale_ops, node)) {
            move_codes(node, step);
        } else {
            fuse_operator(&fusing);
        }
    }
}
