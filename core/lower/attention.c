/* `fuse_attention`. Exporters spell softmax(Q K' x scale) V out, and the runtime then writes every
 * score to memory. MultiHeadAttention works a block at a time, which took 8 to 21% less time on
 * generated graphs of 577 to 1,500 positions, and about the same on shorter ones. */
#include "core/lower/lowering.h"
#include "core/passes/rewrite.h"
#include "core/passes/weights.h"
#include "core/shapes/shapes.h"

#include <math.h>

enum {
    RANK = 4,
    LEAST_KEYS = 512,
};

/* A value of [batch, positions, heads, width] as a product takes it. */
typedef struct {
    qt_value *source; /* [batch, positions, heads x width]; NULL if it is made in another way */
    qt_shape shape;
    double factor;
} head_operand;

/* Inference sees further in the float model, whose values the lowered one has under their ids. */
typedef struct {
    const qt_model *model;
    qt_shapes inferred;
} float_shapes;

static qt_shape shape_of(float_shapes *shapes, const qt_value *value) {
    const qt_values *values = &shapes->model->values;
    return qt_inferred_of(&shapes->inferred,
                          value->id < values->count ? values->items[value->id] : NULL)
        .shape;
}

/* Steps back over a Mul or Div by one number. */
static qt_value *unscaled(qt_value *value, double *factor) {
    const qt_node *node = value->producer;
    bool divides = qt_node_is(node, "Div");
    for (size_t side = divides; (divides || qt_node_is(node, "Mul")) && side < 2; side++) {
        const qt_tensor *number = qt_float_constant(qt_node_input(node, side));
        if (number && qt_tensor_count(number) == 1 && number->shape.rank <= RANK) {
            *factor *= divides ? 1 / qt_tensor_double(number, 0) : qt_tensor_double(number, 0);
            return unscaled(qt_node_input(node, !side), factor);
        }
    }
    return value;
}

/* False unless the node is a Transpose of that rank. `order` holds axes of its result, and then
 * those of its input. */
static bool follow_transpose(const qt_node *node, int64_t order[RANK]) {
    qt_ints perm = qt_node_is(node, "Transpose") ? qt_attribute_ints(node, "perm") : (qt_ints){0};
    for (int axis = 0; perm.count == RANK && axis < RANK; axis++) {
        order[axis] = order[axis] >= 0 && order[axis] < RANK ? perm.items[order[axis]] : -1;
    }
    return perm.count == RANK;
}

static bool splits_heads(const qt_shape *whole, const qt_shape *split) {
    return whole->rank == 3 && split->rank == RANK && split->dims[1] > 0 && split->dims[2] > 0 &&
           split->dims[3] > 0 && whole->dims[1] == split->dims[1] &&
           whole->dims[2] == split->dims[2] * split->dims[3];
}

static head_operand read_operand(float_shapes *shapes, qt_value *value,
                                 const int64_t wanted[RANK]) {
    head_operand operand = {.factor = 1};
    int64_t order[RANK] = {0, 1, 2, 3};
    value = unscaled(value, &operand.factor);
    while (follow_transpose(value->producer, order)) {
        value = unscaled(qt_node_input(value->producer, 0), &operand.factor);
    }
    if (qt_node_is(value->producer, "Reshape") && !memcmp(order, wanted, sizeof order)) {
        qt_value *source = qt_node_input(value->producer, 0);
        qt_shape whole = shape_of(shapes, source);
        operand.shape = shape_of(shapes, value);
        operand.source = splits_heads(&whole, &operand.shape) ? source : NULL;
    }
    return operand;
}

/* A product would also spread one sample's keys over a batch of queries. */
static bool go_together(float_shapes *shapes, const head_operand *a, const head_operand *b) {
    return a->source && b->source && a->shape.dims[2] == b->shape.dims[2] &&
           a->shape.dims[3] == b->shape.dims[3] &&
           shape_of(shapes, a->source).dims[0] == shape_of(shapes, b->source).dims[0];
}

static qt_node *reader_of(const qt_node *node, const char *op_type) {
    qt_node *reader = node ? qt_value_only_reader(qt_node_output(node, 0)) : NULL;
    return qt_node_is(reader, op_type) && qt_node_source(reader, 0) == node ? reader : NULL;
}

static void fuse_at(float_shapes *shapes, const qt_node *softmax) {
    static const int64_t by_head[RANK] = {0, 2, 1, 3};
    static const int64_t transposed[RANK] = {0, 2, 3, 1};
    double scale = 1;
    const qt_node *scores = unscaled(qt_node_input(softmax, 0), &scale)->producer;
    const qt_node *mix = reader_of(softmax, "MatMul");
    const qt_node *back = reader_of(mix, "Transpose");
    qt_node *join = reader_of(back, "Reshape");
    int64_t order[RANK] = {0, 1, 2, 3};
    if (!join || !qt_node_is(scores, "MatMul") || !follow_transpose(back, order) ||
        memcmp(order, by_head, sizeof order) != 0 ||
        (qt_attribute_int(softmax, "axis", -1) + RANK) % RANK != RANK - 1) {
        return;
    }
    head_operand query = read_operand(shapes, qt_node_input(scores, 0), by_head);
    head_operand key = read_operand(shapes, qt_node_input(scores, 1), transposed);
    head_operand value = read_operand(shapes, qt_node_input(mix, 1), by_head);
    qt_shape result = shape_of(shapes, qt_node_output(join, 0));
    scale *= query.factor * key.factor;
    if (!go_together(shapes, &query, &key) || !go_together(shapes, &key, &value) ||
        !splits_heads(&result, &query.shape) || key.shape.dims[1] < LEAST_KEYS ||
        value.factor != 1 || !isnormal((float)scale) || query.source->type.dtype != QT_FLOAT32) {
        return;
    }
    qt_become(join, "MultiHeadAttention", QT_VALUES(query.source, key.source, value.source));
    join->domain = QT_MICROSOFT_DOMAIN;
    qt_attribute_set_int(join, "num_heads", query.shape.dims[2]);
    qt_attribute_set_float(join, "scale", (float)scale);
    qt_model_set_opset(join->graph->model, QT_MICROSOFT_DOMAIN, 1);
}

void qt_fuse_attention(const qt_lowering *work) {
    QT_SCRATCH(scratch);
    float_shapes shapes = {work->plan->model, {&scratch}};
    qt_nodes nodes = qt_graph_all_nodes(&scratch, shapes.model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        qt_infer_shapes(&shapes.inferred, nodes.items[index]);
    }
    nodes = qt_graph_all_nodes(&scratch, work->model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        if (qt_node_is(nodes.items[index], "Softmax")) {
            fuse_at(&shapes, nodes.items[index]);
        }
    }
}
