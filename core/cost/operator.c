/* The work of the operators between layers, by their kind. */
#include "core/base/checked.h"
#include "core/cost/work.h"
#include "core/graph/attribute.h"
#include "core/ops/traits.h"
#include "core/shapes/rule.h"

enum {
    HALF_VECTOR = 8
};

typedef struct kind kind;

/* A node with its first input and output. */
typedef struct {
    const qt_tally *tally;
    const kind *kind;
    qt_shape input;
    qt_shape output;
    double inputs; /* elements */
    double outputs;
} operation;

struct kind {
    const char *op_types; /* divided by spaces; of any domain */
    void (*count)(const operation *op);
    qt_term_kind term; /* for each element, in float and on codes */
    qt_term_kind integer_term;
    unsigned traits;
};

static void charge(const operation *op, qt_form form, qt_term_kind term, double count) {
    qt_charge_to(op->tally, &op->tally->work->forms[form], term, count);
}

static void charge_elements(const operation *op, double count) {
    charge(op, QT_FORM_FLOAT, op->kind->term, count);
    charge(op, QT_FORM_BLOCKED, op->kind->term, count);
    charge(op, QT_FORM_INTEGER, op->kind->integer_term, count);
}

static void charge_spans(const operation *op, double count, qt_term_kind integer_term) {
    charge(op, QT_FORM_FLOAT, QT_TERM_SPAN, count);
    charge(op, QT_FORM_INTEGER, integer_term, count);
}

static void charge_channels_last(const operation *op, qt_term_kind term, double count) {
    qt_charge_to(op->tally, &op->tally->work->channels_last, term, count);
}

static bool fills_blocks(const operation *op, const qt_shape *shape) {
    int64_t block = op->tally->costs->block;
    return block && shape->rank == 4 && shape->dims[1] % block == 0;
}

static void count_nothing(const operation *op) {
    (void)op;
}

static void count_outputs(const operation *op) {
    charge_elements(op, op->outputs);
}

static void count_inputs(const operation *op) {
    charge_elements(op, op->inputs);
}

static void count_activation(const operation *op) {
    bool clamps = op->kind->term == QT_TERM_CLAMP;
    count_outputs(op);
    qt_charge_to(op->tally, &op->tally->work->fused, clamps ? QT_TERM_FUSED_CLAMP : op->kind->term,
                 op->outputs);
}

static void count_hard_swish(const operation *op) {
    count_activation(op);
    charge(op, QT_FORM_FLOAT, QT_TERM_CALL, 1);
    charge(op, QT_FORM_FLOAT, QT_TERM_ARITHMETIC, op->outputs);
}

/* The gate of x * gate(x), or NULL. */
static const qt_node *gate_of(const qt_node *node) {
    for (size_t side = 0; qt_node_is(node, "Mul") && side < 2; side++) {
        const qt_node *gate = qt_node_source(node, side);
        if ((qt_node_is(gate, "Sigmoid") || qt_node_is(gate, "HardSigmoid")) &&
            qt_value_only_reader(qt_node_output(gate, 0)) == node &&
            qt_node_input(gate, 0) == qt_node_input(node, 1 - side)) {
            return gate;
        }
    }
    return NULL;
}

static const qt_node *next_of(const qt_node *node) {
    const qt_value *output = node ? qt_node_output(node, 0) : NULL;
    return output ? qt_value_only_reader(output) : NULL;
}

/* A GELU as exporters spell it: a Div before the Erf, and an Add and two Muls after it. */
static bool spells_gelu(const qt_node *node, int steps) {
    for (size_t side = 0; steps > 0 && qt_node_does(node, QT_ARITHMETIC) && side < 2; side++) {
        const qt_node *source = qt_node_source(node, side);
        if (qt_node_is(source, "Erf") || spells_gelu(source, steps - 1)) {
            return true;
        }
    }
    return false;
}

static void count_sigmoid(const operation *op) {
    const qt_node *node = op->tally->node;
    if (gate_of(next_of(node)) != node) {
        count_activation(op);
        return;
    }
    op->tally->work->traits &= ~(unsigned)QT_FUSES_ACTIVATION;
    charge(op, QT_FORM_FLOAT, QT_TERM_SILU, op->outputs);
    charge(op, QT_FORM_BLOCKED, QT_TERM_SILU, op->outputs);
    charge(op, QT_FORM_INTEGER, QT_TERM_QLOOKUP, op->outputs);
}

/* The elements that a kernel takes in one go: the last axes, while neither side starts or stops
 * being broadcast. */
static double span_of(const qt_shape *left, const qt_shape *right) {
    double span = 1;
    int pattern = -1;
    for (int back = 1; back <= QT_MAX(left->rank, right->rank); back++) {
        int64_t a = back <= left->rank ? left->dims[left->rank - back] : 1;
        int64_t b = back <= right->rank ? right->dims[right->rank - back] : 1;
        int here = (a == 1) + 2 * (b == 1);
        if (a == 1 && b == 1) {
            continue;
        }
        if (pattern >= 0 && here != pattern) {
            break;
        }
        pattern = here;
        span *= (double)QT_MAX(a, b);
    }
    return fmax(span, 1);
}

static void count_binary(const operation *op) {
    const qt_node *node = op->tally->node;
    qt_shape other = qt_tally_shape(op->tally, qt_node_input(node, 1));
    unsigned *traits = &op->tally->work->traits;
    bool is_sum = qt_node_is(node, "Add") || qt_node_is(node, "Sum");
    const qt_node *gate = gate_of(node);
    count_outputs(op);
    charge_spans(op, op->outputs / span_of(&op->input, &other), QT_TERM_QSPAN);
    if (qt_shape_equal(&op->input, &other) && (is_sum || qt_node_is(node, "Mul"))) {
        *traits |= QT_TAKES_BLOCKS | (is_sum ? QT_FUSES_SUM : 0);
    }
    if (qt_node_is(gate, "Sigmoid") || spells_gelu(node, 3) || qt_node_is(next_of(node), "Erf")) {
        *traits |= QT_IS_ABSORBED | QT_TAKES_BLOCKS;
    } else if (gate) {
        *traits |= QT_FUSES_IF_BLOCKED;
    }
}

/* Copies go in runs of the last axes that are kept whole. */
static void count_copy(const operation *op) {
    const qt_node *node = op->tally->node;
    int kept = 0;
    while (kept < QT_MIN(op->input.rank, op->output.rank) &&
           op->input.dims[op->input.rank - 1 - kept] ==
               op->output.dims[op->output.rank - 1 - kept]) {
        kept++;
    }
    int axis = op->output.rank - kept - !qt_node_is(node, "Gather");
    double parts = (double)(qt_node_is(node, "Concat") ? node->inputs : node->outputs).count;
    bool splits = qt_node_is(node, "Split");
    charge_elements(op, splits ? op->inputs : op->outputs);
    charge_spans(op, qt_elements(&op->output, 0, axis) * parts, QT_TERM_SPAN);
    double channels = qt_elements(&op->output, 1, 2);
    if (channels != qt_elements(&op->input, 1, 2)) {
        charge_channels_last(op, QT_TERM_SPAN, parts * op->outputs / fmax(channels, 1));
    }
    bool fills = qt_node_is(node, "Concat") && qt_attribute_int(node, "axis", 0) == 1;
    for (size_t index = 0; fills && index < node->inputs.count; index++) {
        qt_shape part = qt_tally_shape(op->tally, node->inputs.items[index]);
        fills = fills_blocks(op, &part);
    }
    op->tally->work->traits |= fills ? QT_TAKES_BLOCKS : 0;
}

static void count_reshape(const operation *op) {
    if (qt_node_is(next_of(op->tally->node), "Transpose") && op->output.rank > op->input.rank) {
        charge_channels_last(op, QT_TERM_SHUFFLE, op->outputs);
    }
}

/* The kernels take the last axis, so any other is moved there and back. */
static void count_softmax(const operation *op) {
    int rank = op->input.rank;
    int64_t axis = qt_attribute_int(op->tally->node, "axis", -1);
    axis = QT_CLAMP(axis < 0 ? axis + rank : axis, 0, rank);
    double rows = op->outputs / fmax(qt_elements(&op->input, (int)axis, (int)axis + 1), 1);
    count_outputs(op);
    charge(op, QT_FORM_FLOAT, QT_TERM_SOFTMAX_ROW, rows);
    if (qt_elements(&op->input, (int)axis + 1, rank) > 1) {
        charge(op, QT_FORM_FLOAT, rank > 3 ? QT_TERM_SHUFFLE : QT_TERM_TRANSPOSE, 2 * op->outputs);
    }
}

/* Only that has a fast kernel. The other axes then keep their order. */
static bool moves_one_axis(qt_ints order) {
    int descents = 0;
    for (size_t axis = 1; axis < order.count; axis++) {
        descents += order.items[axis] < order.items[axis - 1];
    }
    return descents <= 1;
}

static void count_transpose(const operation *op) {
    qt_ints order = qt_attribute_ints(op->tally->node, "perm");
    int moved = (int)order.count;
    while (moved > 0 && order.items[moved - 1] == moved - 1) {
        moved--;
    }
    double span = order.count ? qt_elements(&op->output, moved, op->output.rank) : 1;
    if (span <= 1 && moves_one_axis(order)) {
        count_outputs(op);
        return;
    }
    if (span <= 1) {
        charge(op, QT_FORM_FLOAT, QT_TERM_SHUFFLE, op->outputs);
        charge(op, QT_FORM_INTEGER, QT_TERM_SHUFFLE, op->outputs);
        return;
    }
    charge(op, QT_FORM_FLOAT, QT_TERM_COPY, op->outputs);
    charge(op, QT_FORM_INTEGER, QT_TERM_COPY_CODES, op->outputs);
    charge_spans(op, op->outputs / span, QT_TERM_SPAN);
}

static void count_pool(const operation *op) {
    qt_ints window = qt_attribute_ints(op->tally->node, "kernel_shape");
    double taps = window.count ? op->outputs : op->inputs;
    for (size_t axis = 0; axis < window.count; axis++) {
        taps *= (double)window.items[axis];
    }
    charge(op, QT_FORM_FLOAT, op->kind->term, taps);
    charge(op, QT_FORM_BLOCKED, QT_TERM_POOL_BLOCKED_TAP, taps);
    charge(op, QT_FORM_INTEGER, op->kind->integer_term, taps);
    double channels = fmax(qt_elements(&op->input, 1, 2), 1);
    if (op->kind->integer_term == QT_TERM_QMAXPOOL_TAP) {
        charge(op, QT_FORM_INTEGER, QT_TERM_QMAXPOOL_TAIL_TAP,
               taps / channels * fmod(channels, HALF_VECTOR));
        qt_charge_to(op->tally, &op->tally->work->plain_codes, QT_TERM_QMAXPOOL_PLAIN_TAP, taps);
    }
    op->tally->work->traits |= fills_blocks(op, &op->input) ? QT_TAKES_BLOCKS : 0;
}

static void count_resize(const operation *op) {
    const qt_node *node = op->tally->node;
    bool is_nearest = qt_equal(qt_attribute_string(node, "mode", "nearest"), "nearest");
    bool repeats = qt_equal(qt_attribute_string(node, "nearest_mode", ""), "floor");
    charge(op, QT_FORM_FLOAT, is_nearest ? QT_TERM_RESIZE : QT_TERM_SCALAR, op->outputs);
    charge(op, QT_FORM_INTEGER, QT_TERM_RESIZE, op->outputs);
    charge(op, QT_FORM_BLOCKED, QT_TERM_RESIZE_BLOCKED, op->outputs);
    charge_channels_last(op, QT_TERM_RESIZE_CHANNELS_LAST, op->outputs);
    op->tally->work->traits |= repeats || !is_nearest ? QT_TAKES_BLOCKS : 0;
}

enum {
    ACTIVATION = QT_ANY_ORDER | QT_FUSES_ACTIVATION,
    BLOCKED_ACTIVATION = ACTIVATION | QT_TAKES_BLOCKS,
};

#define TERMS(term, integer_term) QT_TERM_##term, QT_TERM_##integer_term

static const kind KINDS[] = {
    {"Reshape Flatten Squeeze Unsqueeze", count_reshape},
    {"Identity Dropout", count_nothing, .traits = QT_ANY_ORDER | QT_TAKES_BLOCKS},
    {"Shape Size If Loop Scan", count_nothing, .traits = QT_READS_NO_ELEMENTS},
    {"Relu HardSigmoid", count_activation, TERMS(CLAMP, QLOOKUP), BLOCKED_ACTIVATION},
    {"Clip LeakyRelu", count_activation, TERMS(CLAMP, QLOOKUP), ACTIVATION},
    {"HardSwish", count_hard_swish, TERMS(CLAMP, QLOOKUP), QT_ANY_ORDER | QT_FUSES_IF_BLOCKED},
    {"Sigmoid", count_sigmoid, TERMS(SIGMOID, QLOOKUP), BLOCKED_ACTIVATION},
    {"Tanh", count_activation, TERMS(SIGMOID, QLOOKUP), BLOCKED_ACTIVATION},
    {"Exp Sqrt Reciprocal", count_outputs, TERMS(SIGMOID, QLOOKUP), QT_ANY_ORDER},
    {"QuickGelu", count_outputs, TERMS(SILU, QLOOKUP), QT_ANY_ORDER | QT_TAKES_BLOCKS},
    {"Erf Gelu FastGelu BiasGelu", count_outputs, TERMS(GELU, QLOOKUP),
     QT_ANY_ORDER | QT_TAKES_BLOCKS},
    {"Add Sub Sum Max Min Pow PRelu", count_binary, TERMS(ARITHMETIC, QADD), QT_ANY_ORDER},
    {"Mul Div", count_binary, TERMS(ARITHMETIC, QMUL), QT_ANY_ORDER},
    {"Neg Abs Cast Equal Less Greater Not And Or QuantizeLinear DequantizeLinear", count_outputs,
     TERMS(ARITHMETIC, QADD), QT_ANY_ORDER},
    {"BatchNormalization", count_outputs, TERMS(ARITHMETIC, QADD), QT_TAKES_BLOCKS},
    {"Concat Slice Split Tile", count_copy, TERMS(COPY, COPY_CODES), QT_ANY_ORDER},
    {"Pad", count_copy, TERMS(PAD, PAD), QT_ANY_ORDER},
    {"Softplus Mish", count_outputs, TERMS(SOFTPLUS, SOFTPLUS), QT_ANY_ORDER},
    {"Gather Expand ConstantOfShape ScatterND", count_copy, TERMS(COPY, COPY_CODES)},
    {"Transpose DepthToSpace SpaceToDepth", count_transpose, TERMS(TRANSPOSE, TRANSPOSE_CODES),
     QT_RESETS_ORDER},
    {"Softmax LogSoftmax", count_softmax, TERMS(SOFTMAX, QSOFTMAX), QT_ANY_ORDER},
    {"SkipLayerNormalization SkipSimplifiedLayerNormalization", count_outputs,
     TERMS(SKIP_NORMALIZE, SKIP_NORMALIZE)},
    {"LayerNormalization SimplifiedLayerNormalization RMSNormalization InstanceNormalization "
     "GroupNormalization",
     count_outputs, TERMS(NORMALIZE, NORMALIZE)},
    {"ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2 ArgMax", count_inputs,
     TERMS(REDUCE, REDUCE), QT_ANY_ORDER},
    {"MaxPool", count_pool, TERMS(POOL_TAP, QMAXPOOL_TAP), QT_CHANNELS_LAST},
    {"AveragePool", count_pool, TERMS(POOL_AVERAGE_TAP, QPOOL_TAP), QT_CHANNELS_LAST},
    {"GlobalAveragePool GlobalMaxPool", count_pool, TERMS(REDUCE, QREDUCE), QT_CHANNELS_LAST},
    {"Resize", count_resize, .traits = QT_ANY_ORDER},
    {NULL, count_outputs, TERMS(SCALAR, SCALAR), QT_ANY_ORDER},
};

void qt_tally_operator(const qt_tally *tally) {
    const qt_node *node = tally->node;
    operation op = {tally, KINDS, qt_tally_shape(tally, qt_node_input(node, 0)),
                    qt_tally_shape(tally, qt_first_output(node))};
    op.inputs = qt_elements(&op.input, 0, op.input.rank);
    op.outputs = qt_elements(&op.output, 0, op.output.rank);
    while (op.kind->op_types && !qt_is_listed(op.kind->op_types, node->op_type)) {
        op.kind++;
    }
    tally->work->traits |= op.kind->traits;
    if (qt_node_does(node, QT_MOVES | QT_CLAMPS) || qt_node_is(node, "MaxPool")) {
        tally->work->traits |= QT_PASSES_QUANTIZER;
    }
    op.kind->count(&op);
    bool is_idle = op.kind->count == count_nothing || op.kind->count == count_reshape;
    qt_term_kind call = is_idle ? QT_TERM_RESHAPE_CALL : QT_TERM_CALL;
    for (qt_form form = QT_FORM_FLOAT; form <= QT_FORM_INTEGER; form++) {
        charge(&op, form, qt_node_has_subgraph(node) ? QT_TERM_BRANCH_CALL : call, 1);
    }
}
