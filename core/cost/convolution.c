/* The work of a convolution, by the kernel that its channels lead to. */
#include "core/base/checked.h"
#include "core/cost/work.h"
#include "core/graph/attribute.h"

enum {
    VECTOR = 16,       /* filters, or positions, that a kernel computes together */
    FILTER_BLOCKS = 4, /* that share one load of an input */
    INPUT_ALIGNMENT = 4,
    HALF_VECTOR = 8,
};

typedef struct {
    double groups;
    double inputs; /* channels of one group */
    double outputs;
    double taps;
    double window_rows;
    double positions; /* of the output, in all samples */
    double samples;
    double width;
    double edge; /* the share of columns whose window meets the padding */
    bool is_pointwise;
    bool is_depthwise;
    bool is_planar;
} geometry;

static bool all_are(qt_ints numbers, int64_t wanted) {
    for (size_t index = 0; index < numbers.count; index++) {
        if (numbers.items[index] != wanted) {
            return false;
        }
    }
    return true;
}

static geometry geometry_of(const qt_tally *tally) {
    const qt_node *node = tally->node;
    qt_shape weight = qt_tally_shape(tally, qt_node_input(node, 1));
    qt_shape output = qt_tally_shape(tally, qt_node_output(node, 0));
    double groups = (double)QT_MAX(qt_attribute_int(node, "group", 1), 1);
    geometry g = {.groups = groups,
                  .inputs = qt_elements(&weight, 1, 2),
                  .outputs = qt_elements(&weight, 0, 1) / groups,
                  .taps = qt_elements(&weight, 2, weight.rank),
                  .window_rows = qt_elements(&weight, 2, weight.rank - 1),
                  .samples = qt_elements(&output, 0, 1),
                  .width = fmax(qt_elements(&output, output.rank - 1, output.rank), 1),
                  .is_planar = weight.rank == 4};
    g.positions = g.samples * qt_elements(&output, 2, output.rank);
    qt_ints pads = qt_attribute_ints(node, "pads");
    qt_ints strides = qt_attribute_ints(node, "strides");
    size_t axes = pads.count / 2;
    double padding = axes ? (double)pads.items[axes - 1] + (double)pads.items[pads.count - 1] : 0;
    if (qt_starts_with(qt_attribute_string(node, "auto_pad", ""), "SAME")) {
        padding = qt_elements(&weight, weight.rank - 1, weight.rank) - 1;
    }
    double stride = strides.count ? (double)QT_MAX(strides.items[strides.count - 1], 1) : 1;
    g.edge = fmin(padding / stride / g.width, 1);
    g.is_pointwise = g.taps == 1 && all_are(pads, 0) && all_are(strides, 1);
    g.is_depthwise = groups > 1 && g.inputs == 1 && g.outputs == 1;
    return g;
}

static bool divides(double divisor, double count) {
    return fmod(count, divisor) == 0;
}

static void tally_blocked(const qt_tally *tally, const geometry *g) {
    double block = (double)tally->costs->block;
    bool is_stem = g->groups == 1 && g->inputs < block;
    bool fits = g->is_depthwise ? divides(INPUT_ALIGNMENT, g->groups)
                : g->groups > 1 ? divides(block, g->inputs) && divides(block, g->outputs)
                                : is_stem || divides(INPUT_ALIGNMENT, g->inputs);
    if (!block || !g->is_planar || !fits) {
        return;
    }
    tally->work->traits |= QT_MAKES_BLOCKS | (is_stem ? 0 : QT_TAKES_BLOCKS);
    double filters = qt_padded(g->groups * g->outputs, block);
    double inputs = is_stem || g->is_depthwise ? g->inputs : qt_padded(g->inputs, block);
    double macs = g->positions * filters * inputs * g->taps;
    double sets = g->groups * ceil(g->outputs / block / FILTER_BLOCKS);
    double loads = g->positions * sets * inputs * g->taps;
    double rows = g->is_pointwise ? g->samples : g->positions / g->width;
    const qt_form form = QT_FORM_BLOCKED;
    QT_CHARGE(tally, form, BLOCKED_CALL, 1);
    QT_CHARGE(tally, form, BLOCKED_OUTPUT, g->positions * filters);
    if (g->is_depthwise) {
        QT_CHARGE(tally, form, BLOCKED_DEPTHWISE_MAC, macs);
        QT_CHARGE(tally, form, BLOCKED_DEPTHWISE_EDGE_MAC, macs * g->edge);
        QT_CHARGE(tally, form, BLOCKED_ROW, rows * filters / block);
        return;
    }
    QT_CHARGE(tally, form, BLOCKED_EDGE_MAC, macs * g->edge);
    QT_CHARGE(tally, form, BLOCKED_EDGE_LOAD, loads * g->edge);
    QT_CHARGE(tally, form, BLOCKED_ROW, rows * sets * (is_stem ? inputs : inputs / block));
    if (is_stem) {
        QT_CHARGE(tally, form, BLOCKED_STEM_MAC, macs);
        QT_CHARGE(tally, form, BLOCKED_STEM_LOAD, loads);
        QT_CHARGE(tally, form, BLOCKED_STEM_PASS, macs / g->taps);
        return;
    }
    QT_CHARGE(tally, form, BLOCKED_LOAD, loads);
    if (g->taps == 1) {
        QT_CHARGE(tally, form, BLOCKED_POINTWISE_MAC, macs);
    } else {
        QT_CHARGE(tally, form, BLOCKED_MAC, macs);
    }
}

static void tally_plain(const qt_tally *tally, qt_form form, const geometry *g) {
    double columns = g->positions * g->groups * g->inputs * g->taps;
    QT_CHARGE(tally, form, CONV_CALL, 1);
    QT_CHARGE(tally, form, CONV_GROUP, g->samples * g->groups);
    QT_CHARGE(tally, form, CONV_OUTPUT, g->positions * g->groups * g->outputs);
    if (g->is_depthwise) {
        QT_CHARGE(tally, form, CONV_DEPTHWISE_MAC, columns);
        return;
    }
    QT_CHARGE(tally, form, CONV_MAC, columns * g->outputs);
    QT_CHARGE(tally, form, CONV_INPUT, columns);
    QT_CHARGE(tally, form, CONV_IM2COL, g->is_pointwise ? 0 : columns);
    if (g->positions < VECTOR * g->samples) {
        QT_CHARGE(tally, form, CONV_SHORT_MAC,
                  g->samples * g->groups * g->inputs * g->taps * g->outputs);
    }
}

static void tally_integer_depthwise(const qt_tally *tally, const geometry *g) {
    const qt_form form = QT_FORM_INTEGER;
    double windows = g->positions * g->taps;
    double tail = fmod(g->groups, HALF_VECTOR);
    QT_CHARGE(tally, form, QCONV_TAP, windows);
    if (divides(VECTOR, g->groups)) {
        QT_CHARGE(tally, form, QCONV_DEPTHWISE_MAC, windows * g->groups);
        QT_CHARGE(tally, form, QCONV_DEPTHWISE_OUTPUT, g->positions * g->groups);
        return;
    }
    QT_CHARGE(tally, form, QCONV_DEPTHWISE_ODD_MAC, windows * (g->groups - tail));
    QT_CHARGE(tally, form, QCONV_DEPTHWISE_TAIL_MAC, windows * tail);
    QT_CHARGE(tally, form, QCONV_GEMM_OUTPUT, g->positions * g->groups);
}

static void tally_integer(const qt_tally *tally, const geometry *g) {
    const qt_form form = QT_FORM_INTEGER;
    double rows = g->positions * g->groups;
    double depth = qt_padded(g->inputs * g->taps, INPUT_ALIGNMENT);
    double macs = rows * depth * qt_padded(g->outputs, VECTOR);
    QT_CHARGE(tally, form, QCONV_CALL, 1);
    if (g->inputs == 1 && g->outputs == 1) { /* also a lone filter */
        tally_integer_depthwise(tally, g);
    } else if (g->groups == 1 && g->outputs >= VECTOR && divides(INPUT_ALIGNMENT, g->inputs) &&
               divides((double)QT_MAX(tally->costs->alignment, 1), g->outputs)) {
        QT_CHARGE(tally, form, QCONV_MAC, macs);
        QT_CHARGE(tally, form, QCONV_WEIGHT, g->samples * depth * g->outputs);
        QT_CHARGE(tally, form, QCONV_LOAD,
                  rows * depth * ceil(g->outputs / VECTOR / FILTER_BLOCKS));
        QT_CHARGE(tally, form, QCONV_TAP, g->is_pointwise ? 0 : rows * g->taps);
        QT_CHARGE(tally, form, QCONV_OUTPUT, rows * qt_padded(g->outputs, VECTOR));
    } else {
        QT_CHARGE(tally, form, QCONV_GEMM_MAC, macs);
        QT_CHARGE(tally, form, QCONV_GEMM_INPUT, rows * depth);
        QT_CHARGE(tally, form, QCONV_GEMM_NARROW_INPUT, g->outputs < VECTOR ? rows * depth : 0);
        QT_CHARGE(tally, form, QCONV_GEMM_ROW, rows);
        QT_CHARGE(tally, form, QCONV_GEMM_OUTPUT, rows * g->outputs);
        QT_CHARGE(tally, form, QCONV_GEMM_EDGE_TAP, rows * g->taps * g->edge);
        if (g->groups > 1) {
            QT_CHARGE(tally, form, QCONV_GEMM_GROUP_TAP, g->is_pointwise ? 0 : rows * g->taps);
        } else {
            QT_CHARGE(tally, form, QCONV_GEMM_TAP, g->is_pointwise ? 0 : rows * g->window_rows);
        }
    }
}

static void tally_transposed(const qt_tally *tally, qt_form form, const geometry *g) {
    qt_shape input = qt_tally_shape(tally, qt_node_input(tally->node, 0));
    double positions = g->samples * qt_elements(&input, 2, input.rank);
    /* The weight's first two axes have changed places. */
    double scattered = positions * g->groups * g->inputs * g->taps;
    QT_CHARGE(tally, form, CONV_CALL, 1);
    QT_CHARGE(tally, form, CONV_GROUP, g->samples * g->groups);
    QT_CHARGE(tally, form, CONV_MAC, scattered * g->outputs);
    QT_CHARGE(tally, form, CONV_INPUT, positions * g->groups * g->outputs);
    QT_CHARGE(tally, form, CONV_COL2IM, scattered);
}

void qt_tally_convolution(const qt_tally *tally, bool has_stored_weight) {
    geometry g = geometry_of(tally);
    if (qt_node_is(tally->node, "ConvTranspose")) {
        tally_transposed(tally, QT_FORM_FLOAT, &g);
        tally_transposed(tally, QT_FORM_DEQUANTIZED, &g);
        return;
    }
    tally->work->traits |= QT_HOSTS_FUSION | QT_CHANNELS_LAST;
    tally_plain(tally, QT_FORM_FLOAT, &g);
    tally_plain(tally, QT_FORM_DEQUANTIZED, &g);
    tally_integer(tally, &g);
    if (has_stored_weight) {
        tally_blocked(tally, &g);
    }
}
