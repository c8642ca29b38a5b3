/* ONNX Runtime quantizes any layer that it finds after a DQ, by its own lights. Where the plan
 * wants otherwise, that DQ is spelled out as arithmetic, which gives the same numbers. */
#include "core/lower/lowering.h"
#include "core/ops/traits.h"

/* It also carries a DQ forward through operators that only move values. */
static bool lets_through(const qt_lowering *work, const qt_node *node) {
    return node && (qt_lists_node(&work->target->same_scale_ops, node) || qt_node_is(node, "Cast"));
}

static qt_value *spell_out(qt_insertion_point at, const qt_node *dequantizer) {
    const char *name = dequantizer->outputs.items[0]->name;
    qt_value *zero_point = qt_node_input(dequantizer, 2);
    qt_value *scale = dequantizer->inputs.items[1];
    qt_value *value = qt_emit_cast(at, dequantizer->inputs.items[0], scale->type.dtype);
    if (zero_point) {
        value = qt_emit(at, "Sub", name, "centred",
                        QT_VALUES(value, qt_emit_cast(at, zero_point, scale->type.dtype)));
    }
    return qt_emit(at, "Mul", name, "float", QT_VALUES(value, scale));
}

/* `is_blocked`, by node id, spares a second walk up a chain that many layers read. */
static void block_fusion(const qt_lowering *work, bool *is_blocked, qt_node *reader, size_t index) {
    qt_value *value = reader->inputs.items[index];
    while (lets_through(work, value->producer) && qt_node_input(value->producer, 0)) {
        reader = value->producer;
        if (is_blocked[reader->id]) {
            return;
        }
        is_blocked[reader->id] = true;
        index = 0;
        value = reader->inputs.items[0];
    }
    const qt_node *source = value->producer;
    const qt_tensor *scale =
        qt_node_is(source, "DequantizeLinear") ? qt_value_constant(qt_node_input(source, 1)) : NULL;
    if (scale && qt_tensor_count(scale) == 1 && !qt_attribute_find(source, "output_dtype")) {
        qt_node_set_input(reader, index, spell_out(qt_before(reader), source));
    }
}

static bool has_dilations(const qt_node *node) {
    qt_ints dilations = qt_attribute_ints(node, "dilations");
    for (size_t index = 0; index < dilations.count; index++) {
        if (dilations.items[index] != 1) {
            return true;
        }
    }
    return false;
}

/* QLinearAveragePool fails to load with dilations, even of 1, and counts what ceil_mode adds beyond
 * the padding. */
static void block_average_fusion(const qt_lowering *work, bool *is_blocked, qt_node *node) {
    if (has_dilations(node) || (qt_attribute_int(node, "ceil_mode", 0) &&
                                qt_attribute_int(node, "count_include_pad", 0))) {
        block_fusion(work, is_blocked, node, 0);
    } else {
        qt_attribute_remove(node, "dilations");
    }
}

/* Around integer convolutions the runtime puts channels last, and reorders a Resize's scales or
 * sizes as if every axis had one. So give every axis one. */
static void resize_all_axes(qt_node *node) {
    qt_ints axes = qt_attribute_ints(node, "axes");
    size_t index = qt_node_input(node, 3) ? 3 : 2;
    qt_value *given = qt_node_input(node, index);
    if (!axes.count || !given ||
        !qt_equal(qt_attribute_string(node, "keep_aspect_ratio_policy", "stretch"), "stretch") ||
        qt_equal(qt_attribute_string(node, "coordinate_transformation_mode", ""),
                 "tf_crop_and_resize")) {
        return;
    }
    qt_insertion_point at = qt_before(node);
    const char *name = given->name;
    qt_value *kept = qt_emit(at, "Shape", name, "shape", QT_VALUES(node->inputs.items[0]));
    if (index == 2) {
        qt_value *one = qt_float_scalar(at.graph, name, "unit", 1);
        qt_value *rank = qt_emit(at, "Shape", name, "rank", QT_VALUES(kept));
        kept = qt_emit(at, "Expand", name, "ones", QT_VALUES(one, rank));
    }
    qt_value *places =
        qt_constant_derive(at.graph, name, "axes",
                           qt_tensor_from(QT_INT64, QT_SHAPE((int64_t)axes.count), axes.items));
    qt_node_set_input(node, index,
                      qt_emit(at, "ScatterElements", name, "all", QT_VALUES(kept, places, given)));
    qt_attribute_remove(node, "axes");
}

/* ONNX Runtime 1.32 turns a DQ and a float product into MatMulNBits, which rounds the input to 8
 * bits, and fails to load if the codes lie in an outer graph. A Flatten between the two, which
 * copies nothing, prevents that. */
static void block_nbits_fusion(qt_node *matmul) {
    qt_node *reader = matmul;
    size_t index = 1;
    if (qt_node_is(qt_node_source(matmul, 1), "Cast")) {
        reader = qt_node_source(matmul, 1);
        index = 0;
    }
    const qt_node *source = qt_node_source(reader, index);
    const qt_value *codes = qt_node_is(source, "DequantizeLinear") ? source->inputs.items[0] : NULL;
    if (codes && qt_value_constant(codes) && codes->type.rank == 2 &&
        !qt_attribute_int(matmul, "transB", 0)) {
        qt_value *weight = reader->inputs.items[index];
        qt_node_set_input(
            reader, index,
            qt_emit(qt_before(reader), "Flatten", weight->name, "flat", QT_VALUES(weight)));
    }
}

/* Only a layer whose result goes on to a Q is quantized, and the runtime carries a Q backward. */
static bool reaches_quantizer(const qt_lowering *work, const qt_node *node) {
    const qt_value *result = qt_node_output(node, 0);
    const qt_node *reader = result ? qt_value_only_reader(result) : NULL;
    while (lets_through(work, reader) || qt_node_does(reader, QT_CLAMPS)) {
        result = qt_node_output(reader, 0);
        reader = result ? qt_value_only_reader(result) : NULL;
    }
    for (size_t index = 0; result && index < result->uses.count; index++) {
        const qt_node *user = result->uses.items[index].node;
        if (qt_node_is(user, "QuantizeLinear") || lets_through(work, user)) {
            return true;
        }
    }
    return false;
}

/* The arithmetic is slower than a DQ, so the form that is chosen for speed has it only if it must.
 */
static bool must_stay_float(const qt_lowering *work, const qt_layer *layer, const qt_node *node) {
    if (layer->unpacking == QT_UNPACK_AT_LOAD) {
        return reaches_quantizer(work, layer->bias_node ? work->nodes[layer->bias_node->id] : node);
    }
    return layer->mode != QT_MODE_STATIC || layer->weight->encoding.block;
}

void qt_block_runtime_fusions(qt_lowering *work) {
    bool *is_blocked = QT_NEW_ARRAY(work->arena, bool, work->model->node_count);
    for (size_t position = 0; position < work->plan->nodes.count; position++) {
        qt_node *node = work->nodes[work->plan->nodes.items[position]->id];
        if (qt_node_is(node, "AveragePool") && qt_node_input(node, 0)) {
            block_average_fusion(work, is_blocked, node);
        } else if (qt_node_is(node, "Resize") && work->plan->activations.count) {
            resize_all_axes(node);
        }
    }
    for (size_t index = 0; index < work->plan->layers.count; index++) {
        const qt_layer *layer = &work->plan->layers.items[index];
        qt_node *node = work->nodes[layer->node->id];
        /* Asked of the node, which lowering may have made another operator. */
        bool would_fuse = qt_layer_kind_of(node) & (QT_CONVOLUTION | QT_LINEAR);
        if (would_fuse && must_stay_float(work, layer, node)) {
            block_fusion(work, is_blocked, node, layer->data_index);
        }
        if (would_fuse && (!layer->has_integer_kernel || layer->mode == QT_MODE_WEIGHT_ONLY)) {
            block_nbits_fusion(node);
        }
    }
}

void qt_block_fusions_in_subgraphs(qt_lowering *work) {
    for (size_t index = 0; index < work->plan->layers.count; index++) {
        const qt_layer *layer = &work->plan->layers.items[index];
        qt_node *node = work->nodes[layer->node->id];
        if (node->graph->owner && qt_layer_kind_of(node) & QT_LINEAR) {
            block_nbits_fusion(node);
        }
    }
}
