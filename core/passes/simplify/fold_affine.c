/* A scale and shift of each channel goes into the weight and bias of the layer before it: a
 * BatchNormalization after any layer, and arithmetic with a constant after a convolution. */
#include "core/ops/infer.h"
#include "core/passes/pairs.h"
#include "core/passes/simplify/simplify.h"
#include "core/passes/weights.h"

#include <math.h>

enum {
    MAX_CHAIN = 3 /* Div, Add and BatchNormalization */
};

typedef struct {
    qt_node *node;
    const qt_tensor *weight;
    qt_weight_layout layout;
    int64_t channels; /* they lie on axis 1 of its result */
    qt_node *adder;   /* the layer itself, or the Add after a MatMul, or NULL if that has none */
    size_t bias_index;
    bool is_from_qat; /* the weight lies behind a Q and DQ, and must stay as it is */
} foldable_layer;

/* The node that computes the value for one reader alone; else NULL. */
static qt_node *private_producer(const qt_value *value) {
    bool is_private = value && value->producer && qt_value_only_reader(value) &&
                      value->producer->outputs.count == 1;
    return is_private ? value->producer : NULL;
}

static bool describe_weight(foldable_layer *found) {
    const qt_node *node = found->node;
    const qt_shape *shape = &found->weight->shape;
    int64_t groups = qt_attribute_int(node, "group", 1);
    bool is_matrix = shape->rank == 2;
    if ((qt_node_is(node, "Conv") && shape->rank > 2) ||
        (qt_node_is(node, "Gemm") && is_matrix && qt_attribute_int(node, "transB", 0))) {
        found->layout =
            (qt_weight_layout){1, 1, shape->dims[0], qt_shape_product(shape, 1, shape->rank)};
    } else if (qt_node_is(node, "ConvTranspose") && shape->rank > 2 && groups > 0 &&
               shape->dims[0] % groups == 0) {
        found->layout = (qt_weight_layout){groups, shape->dims[0] / groups, shape->dims[1],
                                           qt_shape_product(shape, 2, shape->rank)};
    } else if (is_matrix && (qt_node_is(node, "Gemm") ||
                             (qt_node_is(node, "MatMul") && qt_input_rank(node, 0) == 2))) {
        found->layout = (qt_weight_layout){1, shape->dims[0], shape->dims[1], 1};
    }
    found->channels = found->layout.groups * found->layout.channels;
    return found->channels > 0;
}

static bool find_layer(const qt_value *result, foldable_layer *found) {
    qt_node *node = private_producer(result);
    *found =
        (foldable_layer){node, .adder = qt_node_is(node, "MatMul") ? NULL : node, .bias_index = 2};
    if (qt_node_is(node, "Add")) {
        found->bias_index = qt_value_constant(qt_node_input(node, 0)) ? 0 : 1;
        found->node = private_producer(qt_node_input(node, 1 - found->bias_index));
        if (!qt_node_is(found->node, "MatMul")) {
            return false;
        }
    }
    if (!found->node) {
        return false;
    }
    const qt_value *weight = qt_node_input(found->node, 1);
    const qt_node *quantizer = weight ? qt_qat_quantizer(weight) : NULL;
    found->is_from_qat = quantizer != NULL;
    found->weight = qt_float_constant(quantizer ? qt_node_input(quantizer, 0) : weight);
    return found->weight && describe_weight(found);
}

/* `side` is the input that the layer's result is. */
static bool read_arithmetic(qt_arena *arena, const qt_node *node, size_t side,
                            const foldable_layer *target, qt_affine *map) {
    int rank = target->weight->shape.rank;
    double *operands = qt_by_channel(arena, qt_node_input(node, 1 - side), rank, target->channels);
    if ((rank == 2 && !target->is_from_qat) || !operands ||
        (qt_node_is(node, "Div") && side == 1)) {
        return false;
    }
    *map = (qt_affine){QT_NEW_ARRAY(arena, double, (size_t)target->channels), operands};
    for (int64_t channel = 0; channel < target->channels; channel++) {
        double operand = operands[channel];
        if (qt_node_is(node, "Mul") || qt_node_is(node, "Div")) {
            map->scales[channel] = qt_node_is(node, "Mul") ? operand : 1 / operand;
            map->shifts[channel] = 0;
        } else {
            bool subtracts = qt_node_is(node, "Sub");
            map->scales[channel] = subtracts && side == 1 ? -1 : 1;
            map->shifts[channel] = subtracts && side == 0 ? -operand : operand;
        }
    }
    return true;
}

static qt_value *bias_of(const foldable_layer *target) {
    return target->adder ? qt_node_input(target->adder, target->bias_index) : NULL;
}

/* NULL if the layer's own is not one constant for each channel, or the new one is not finite. */
static const qt_tensor *new_bias(qt_arena *arena, const foldable_layer *target, qt_affine map) {
    const qt_value *bias = bias_of(target);
    const double *old = bias ? qt_by_channel(arena, bias, 2, target->channels) : NULL;
    if ((bias && !old) || qt_attribute_float(target->node, "beta", 1) != 1) {
        return NULL;
    }
    for (int64_t channel = 0; old && channel < target->channels; channel++) {
        map.shifts[channel] += old[channel] * map.scales[channel];
    }
    return qt_rounded(arena, target->weight->dtype, map.shifts, target->channels);
}

static bool all_equal(const double *values, int64_t count, double wanted) {
    while (count > 0 && values[count - 1] == wanted) {
        count--;
    }
    return count == 0;
}

/* Gives the layer the bias, and has it write the result of the node that it absorbs. */
static void rewire(const foldable_layer *target, qt_node *absorbed, const qt_tensor *bias) {
    qt_value *result = qt_node_output(absorbed, 0);
    qt_node *last = target->adder ? target->adder : target->node;
    if (bias_of(target)) {
        qt_replace_constant(target->adder, target->bias_index, bias);
    } else if (bias) {
        const char *name = qt_node_input(target->node, 1)->name;
        qt_value *added = qt_constant_derive(last->graph, name, "bias", qt_tensor_share(bias));
        if (!target->adder) {
            last = qt_node_emit(absorbed, "Add", result, QT_VALUES(qt_node_output(last, 0)));
            last->module = target->node->module;
        }
        qt_node_set_input(last, target->adder ? target->bias_index : 1, added);
    }
    qt_node_set_output(last, 0, result);
    qt_note_fused(target->node, absorbed);
    qt_discard_node(absorbed);
}

/* Which of its inputs a node would scale and shift. */
static size_t mapped_side(const qt_node *node) {
    return qt_node_does(node, QT_ARITHMETIC) && qt_value_constant(qt_node_input(node, 0));
}

static bool read_map(qt_arena *arena, const qt_node *node, const foldable_layer *target,
                     qt_affine *map) {
    return qt_node_does(node, QT_ARITHMETIC)
               ? read_arithmetic(arena, node, mapped_side(node), target, map)
               : qt_read_normalization(arena, node, target->channels, map);
}

/* The nodes between a layer and the end of a scale and shift, from the last to the first. */
typedef struct {
    qt_node *nodes[MAX_CHAIN];
    size_t count;
} chain;

static bool find_chain(qt_node *last, chain *found, foldable_layer *target) {
    for (qt_node *node = last; node && found->count < MAX_CHAIN;) {
        const qt_value *input = qt_node_input(node, mapped_side(node));
        found->nodes[found->count++] = node;
        if (find_layer(input, target)) {
            return found->count == 1 || target->is_from_qat;
        }
        node = private_producer(input);
        node = qt_node_does(node, QT_ARITHMETIC) ? node : NULL;
    }
    return false;
}

static bool read_chain(qt_arena *arena, const chain *steps, const foldable_layer *target,
                       qt_affine *map) {
    bool is_affine = read_map(arena, steps->nodes[0], target, map);
    for (size_t index = 1; is_affine && index < steps->count; index++) {
        qt_affine earlier;
        is_affine = read_map(arena, steps->nodes[index], target, &earlier);
        for (int64_t channel = 0; is_affine && channel < target->channels; channel++) {
            map->shifts[channel] += earlier.shifts[channel] * map->scales[channel];
            map->scales[channel] *= earlier.scales[channel];
        }
    }
    return is_affine;
}

/* In training, PyTorch puts a BatchNorm's factors into the weight before it is rounded, and divides
 * the result by them ahead of the BatchNorm. Together they only shift. */
static bool cancel_scales(const foldable_layer *target, qt_affine map) {
    double tolerance = target->weight->dtype == QT_FLOAT32 ? 1e-6 : 1e-3;
    for (int64_t channel = 0; channel < target->channels; channel++) {
        if (!(fabs(map.scales[channel] - 1) <= tolerance)) {
            return false;
        }
        map.scales[channel] = 1;
    }
    return true;
}

typedef struct {
    foldable_layer target;
    chain steps;
    qt_affine map;
    const qt_tensor *bias; /* NULL if the layer needs none */
} fold;

static bool find_fold(qt_arena *arena, qt_node *last, fold *found) {
    const foldable_layer *target = &found->target;
    *found = (fold){0};
    if (!(qt_node_does(last, QT_ARITHMETIC) || qt_node_is(last, "BatchNormalization")) ||
        !find_chain(last, &found->steps, &found->target) ||
        !read_chain(arena, &found->steps, target, &found->map) ||
        (target->is_from_qat && !cancel_scales(target, found->map))) {
        return false;
    }
    const qt_tensor *bias = new_bias(arena, target, found->map);
    bool needs_bias = bias_of(target) || !all_equal(found->map.shifts, target->channels, 0);
    found->bias = needs_bias ? bias : NULL;
    return bias != NULL;
}

static void apply(qt_simplifier *state, const fold *found) {
    qt_node *last = found->steps.nodes[0];
    qt_count_change(state, "%s folded into %s", last->op_type, found->target.node->op_type);
    rewire(&found->target, last, found->bias);
    for (size_t index = 1; index < found->steps.count; index++) {
        qt_note_fused(found->target.node, found->steps.nodes[index]);
        qt_discard_node(found->steps.nodes[index]);
    }
}

/* Finds a fold after that use of the weight which would scale it just as `first` does. */
static bool find_same_fold(qt_arena *arena, qt_use use, const fold *first, fold *found) {
    const qt_value *result = use.node && use.index == 1 ? qt_node_output(use.node, 0) : NULL;
    qt_node *next = result ? qt_value_only_reader(result) : NULL;
    if (qt_node_is(use.node, "MatMul") && qt_node_is(next, "Add")) {
        next = qt_value_only_reader(qt_node_output(next, 0));
    }
    const foldable_layer *target = &first->target;
    return find_fold(arena, next, found) && found->target.node == use.node &&
           !memcmp(&found->target.layout, &target->layout, sizeof target->layout) &&
           !memcmp(found->map.scales, first->map.scales, (size_t)target->channels * sizeof(double));
}

/* A shared weight is never copied: it is scaled only if all its readers ask for the same, as the
 * towers of a Siamese network do. Its first reader speaks for them. */
static void scale_weight(qt_simplifier *state, qt_arena *arena, const fold *first) {
    qt_value *weight = qt_node_input(first->target.node, 1);
    size_t count = weight->uses.count;
    if (weight->uses.items[0].node != first->target.node) {
        return;
    }
    fold *folds = QT_NEW_ARRAY(arena, fold, count);
    for (size_t index = 0; index < count; index++) {
        if (!find_same_fold(arena, weight->uses.items[index], first, &folds[index])) {
            return;
        }
    }
    const qt_tensor *scaled =
        qt_scaled(arena, first->target.weight, first->target.layout, first->map.scales);
    if (!scaled) {
        return;
    }
    qt_value_set_constant(weight, qt_tensor_share(scaled));
    for (size_t index = 0; index < count; index++) {
        apply(state, &folds[index]);
    }
}

void qt_fold_affine(qt_simplifier *state, qt_node *node) {
    QT_SCRATCH(scratch);
    fold found;
    if (find_fold(&scratch, node, &found)) {
        if (all_equal(found.map.scales, found.target.channels, 1)) {
            apply(state, &found);
        } else {
            scale_weight(state, &scratch, &found);
        }
    }
}
