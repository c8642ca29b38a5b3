/* Which operators are folded, and how large their results can be, told before anything is run.
 * Random and quantizing operators must never be listed. Bounds are doubles, which cannot overflow;
 * a malformed node gets any bound, and is refused when it is run. */
#include "core/passes/simplify.h"

#include <math.h>

/* An input that is left out has no elements. */
static const qt_tensor *input(const qt_node *node, size_t index) {
    static const qt_tensor absent = {QT_INT64, {1, {0}}};
    const qt_tensor *tensor = qt_value_constant(qt_node_input(node, index));
    return tensor ? tensor : &absent;
}

static double count(const qt_node *node, size_t index) {
    return (double)qt_tensor_count(input(node, index));
}

static double element(const qt_node *node, size_t index, int64_t position) {
    const qt_tensor *tensor = input(node, index);
    return position >= 0 && position < qt_tensor_count(tensor) ? qt_tensor_double(tensor, position)
                                                               : 1;
}

/* Axes count from the last, as broadcasting aligns them. */
static double dimension(const qt_node *node, size_t index, int from_end) {
    const qt_shape *shape = &input(node, index)->shape;
    return from_end < shape->rank ? (double)shape->dims[shape->rank - 1 - from_end] : 1;
}

/* Even an empty input can be reduced to something. */
static double like_first(const qt_node *node) {
    double size = 1;
    for (int axis = 0; axis < QT_MAX_RANK; axis++) {
        size *= fmax(dimension(node, 0, axis), 1);
    }
    return size;
}

static double like_all(const qt_node *node) {
    double size = 0;
    for (size_t index = 0; index < node->inputs.count; index++) {
        size += count(node, index);
    }
    return size;
}

static double broadcast_from(const qt_node *node, int first_axis) {
    double size = 1;
    for (int axis = first_axis; axis < QT_MAX_RANK; axis++) {
        double longest = 0;
        for (size_t index = 0; index < node->inputs.count; index++) {
            longest = fmax(longest, dimension(node, index, axis));
        }
        size *= longest;
    }
    return size;
}

static double broadcast(const qt_node *node) {
    return broadcast_from(node, 0);
}

static double product(const qt_node *node) {
    int rows = qt_attribute_int(node, "transA", 0) ? 0 : 1;
    int columns = qt_attribute_int(node, "transB", 0) ? 1 : 0;
    return broadcast_from(node, 2) * dimension(node, 0, rows) * dimension(node, 1, columns);
}

static double listed_product(const qt_node *node, size_t index) {
    double size = 1;
    for (int axis = 0; axis < QT_MAX_RANK; axis++) {
        size *= element(node, index, axis);
    }
    return size;
}

static double filled(const qt_node *node) {
    return listed_product(node, 0);
}

static double tiled(const qt_node *node) {
    return count(node, 0) * listed_product(node, 1);
}

static double expanded(const qt_node *node) {
    double size = 1;
    for (int axis = 0; axis < QT_MAX_RANK; axis++) {
        int64_t position = qt_tensor_count(input(node, 1)) - 1 - axis;
        size *= fmax(dimension(node, 0, axis), element(node, 1, position));
    }
    return size;
}

static double gathered(const qt_node *node) {
    int rank = input(node, 0)->shape.rank;
    int64_t axis = QT_CLAMP(qt_attribute_int(node, "axis", 0), -rank, rank - 1);
    int from_end = (int)(axis < 0 ? -axis - 1 : rank - 1 - axis);
    return like_first(node) / fmax(dimension(node, 0, from_end), 1) * count(node, 1);
}

static double like_indices(const qt_node *node) {
    return count(node, 1);
}

static double range(const qt_node *node) {
    return ceil((element(node, 1, 0) - element(node, 0, 0)) / element(node, 2, 0));
}

static double coordinates(const qt_node *node) {
    return count(node, 0) * input(node, 0)->shape.rank;
}

static const struct {
    double (*bound)(const qt_node *node);
    const char *op_types; /* each between spaces */
} families[] = {
    {like_first, " Cast CastLike Flatten Identity Reshape Slice Split Squeeze Transpose Unsqueeze "
                 "DepthToSpace SpaceToDepth Trilu EyeLike ScatterElements ScatterND CumSum "
                 "Abs Ceil Clip Cos Erf Exp Floor IsInf IsNaN Log Neg Not Reciprocal Round Sign "
                 "Sin Sqrt Gelu LeakyRelu Relu Sigmoid Softplus Tanh LogSoftmax Softmax "
                 "LpNormalization ArgMax ArgMin ReduceL1 ReduceL2 ReduceMax ReduceMean "
                 "ReduceMin ReduceProd ReduceSum ReduceSumSquare LayerNormalization "},
    {broadcast, " Add Div Max Mean Min Mod Mul Pow Sub Sum Where And Or Xor "
                "Equal Greater GreaterOrEqual Less LessOrEqual "},
    {product, " Gemm MatMul "},
    {like_all, " Concat "},
    {filled, " ConstantOfShape "},
    {expanded, " Expand "},
    {gathered, " Gather "},
    {like_indices, " GatherElements "},
    {coordinates, " NonZero "},
    {range, " Range "},
    {tiled, " Tile "},
};

static bool is_listed(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *space = list; space; space = strchr(space + 1, ' ')) {
        if (strncmp(space + 1, word, length) == 0 && space[1 + length] == ' ') {
            return true;
        }
    }
    return false;
}

double qt_folded_size(const qt_node *node) {
    for (size_t row = 0; !*node->domain && row < QT_LENGTH(families); row++) {
        if (is_listed(families[row].op_types, node->op_type)) {
            return families[row].bound(node);
        }
    }
    return INFINITY;
}
