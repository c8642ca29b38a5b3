/* The work of matrix products, and of the recurrent layers that are made of them. */
#include "core/base/checked.h"
#include "core/cost/work.h"
#include "core/metrics/product_macs.h"

enum {
    VECTOR = 16, /* columns that a kernel computes together */
    GROUP = 128, /* the usual one, to which MatMulNBits pads a row unless half of it divides */
};

/* `count` products of [rows, depth] and [depth, columns]. */
typedef struct {
    double count;
    double rows;
    double depth;
    double columns;
} matrices;

/* The terms of one kernel. */
typedef struct {
    qt_term_kind mac;
    qt_term_kind weight;
    qt_term_kind row_weight;
} kernel;

#define KERNEL(name)                                                                               \
    { QT_TERM_##name##_MAC, QT_TERM_##name##_WEIGHT, QT_TERM_##name##_ROW_WEIGHT }

static const kernel KERNELS[QT_FORM_COUNT] = {
    [QT_FORM_FLOAT] = KERNEL(GEMM),      [QT_FORM_DEQUANTIZED] = KERNEL(GEMM),
    [QT_FORM_INTEGER] = KERNEL(QGEMM),   [QT_FORM_DYNAMIC] = KERNEL(QGEMM),
    [QT_FORM_NBITS4] = KERNEL(NBITS4),   [QT_FORM_NBITS8] = KERNEL(NBITS8),
    [QT_FORM_QNBITS4] = KERNEL(QNBITS4), [QT_FORM_QNBITS8] = KERNEL(QNBITS8),
};

static void tally_kernel(const qt_tally *tally, qt_form form, matrices p) {
    qt_charges *charges = &tally->work->forms[form];
    bool has_groups = form >= QT_FORM_NBITS4;
    double depth = has_groups && fmod(p.depth, GROUP / 2.0) ? qt_padded(p.depth, GROUP) : p.depth;
    double weights = p.count * depth * qt_padded(p.columns, VECTOR);
    double inputs = p.count * p.rows * p.depth;
    double outputs = p.count * p.rows * p.columns;
    if (p.rows == 1) {
        qt_charge_to(tally, charges, KERNELS[form].row_weight, weights);
    } else {
        qt_charge_to(tally, charges, KERNELS[form].mac, p.rows * weights);
        qt_charge_to(tally, charges, KERNELS[form].weight, weights);
    }
    if (form == QT_FORM_INTEGER || form == QT_FORM_DYNAMIC) {
        QT_CHARGE(tally, form, QGEMM_INPUT, inputs);
        QT_CHARGE(tally, form, QGEMM_OUTPUT, outputs);
    } else if (form >= QT_FORM_QNBITS4) {
        QT_CHARGE(tally, form, NBITS_INPUT, p.count * p.rows * depth);
        QT_CHARGE(tally, form, NBITS_OUTPUT, outputs);
    } else {
        QT_CHARGE(tally, form, GEMM_OUTPUT, outputs);
    }
    QT_CHARGE(tally, form, DYNAMIC_INPUT, form == QT_FORM_DYNAMIC ? inputs : 0);
    QT_CHARGE(tally, form, GEMM_PACK, form == QT_FORM_DEQUANTIZED && p.rows > 1 ? weights : 0);
}

void qt_tally_dense(const qt_tally *tally, const qt_layer *layer) {
    const qt_shape *weight = &layer->stored->constant.shape;
    qt_shape output = qt_tally_shape(tally, qt_node_output(tally->node, 0));
    matrices p = {.count = qt_elements(weight, 0, weight->rank - 2),
                  .depth = (double)weight->dims[layer->reduction_axis],
                  .columns = (double)qt_layer_channels(layer)};
    p.rows = qt_elements(&output, 0, output.rank) / fmax(p.count * p.columns, 1);
    if (layer->weight_index == 0) {
        p = (matrices){p.count, .rows = p.columns, p.depth, .columns = p.rows};
        QT_CHARGE(tally, QT_FORM_FLOAT, GEMM_PACK, p.count * p.depth * p.columns);
        QT_CHARGE(tally, QT_FORM_INTEGER, GEMM_PACK, p.count * p.depth * p.columns);
    }
    tally->work->traits |= qt_layer_is(layer, QT_GEMM) ? QT_HOSTS_FUSION : 0;
    for (qt_form form = 0; form < QT_FORM_COUNT; form++) {
        if (form != QT_FORM_BLOCKED) {
            tally_kernel(tally, form, p);
        }
        QT_CHARGE(tally, form, NBITS_CALL, form >= QT_FORM_NBITS4);
    }
    QT_CHARGE(tally, QT_FORM_FLOAT, GEMM_CALL, 1);
    QT_CHARGE(tally, QT_FORM_DEQUANTIZED, GEMM_CALL, 1);
    QT_CHARGE(tally, QT_FORM_INTEGER, QGEMM_CALL, 1);
    QT_CHARGE(tally, QT_FORM_DYNAMIC, DYNAMIC_CALL, 1);
}

void qt_tally_recurrent(const qt_tally *tally) {
    static const qt_form forms[] = {QT_FORM_FLOAT, QT_FORM_DYNAMIC, QT_FORM_DEQUANTIZED};
    qt_shape input = qt_tally_shape(tally, qt_node_input(tally->node, 0));
    qt_shape weight = qt_tally_shape(tally, qt_node_input(tally->node, 1));
    qt_shape recurrence = qt_tally_shape(tally, qt_node_input(tally->node, 2));
    double directions = qt_elements(&weight, 0, 1);
    double gates = qt_elements(&weight, 1, 2);
    double steps = directions * qt_elements(&input, 0, 1);
    double samples = qt_elements(&input, 1, 2);
    for (size_t index = 0; index < QT_LENGTH(forms); index++) {
        qt_form form = forms[index];
        tally_kernel(
            tally, form,
            (matrices){directions, qt_elements(&input, 0, 2), qt_elements(&weight, 2, 3), gates});
        tally_kernel(tally, form,
                     (matrices){steps, samples, qt_elements(&recurrence, 2, 3), gates});
        QT_CHARGE(tally, form, RECURRENT_CALL, 1);
        QT_CHARGE(tally, form, RECURRENT_STEP, form == QT_FORM_DYNAMIC ? steps : 0);
        QT_CHARGE(tally, form, RECURRENT_GATE, steps * samples * gates);
    }
}

bool qt_tally_product(const qt_tally *tally) {
    const qt_value *result = qt_node_output(tally->node, 0);
    double macs = result ? qt_other_multiply_adds(tally->node, tally->shapes) : 0;
    if (macs <= 0) {
        return false;
    }
    qt_shape output = qt_tally_shape(tally, result);
    if (strstr(tally->node->op_type, "Attention")) {
        QT_CHARGE(tally, QT_FORM_FLOAT, ATTENTION_CALL, 1);
        QT_CHARGE(tally, QT_FORM_FLOAT, ATTENTION_MAC, macs);
        QT_CHARGE(tally, QT_FORM_FLOAT, ATTENTION_OUTPUT, qt_elements(&output, 0, output.rank));
        return true;
    }
    matrices p = {.count = qt_elements(&output, 0, output.rank - 2),
                  .rows = qt_elements(&output, output.rank - 2, output.rank - 1),
                  .columns = qt_elements(&output, output.rank - 1, output.rank)};
    p.depth = macs / (p.count * p.rows * p.columns);
    for (int is_integer = 0; is_integer < 2; is_integer++) {
        qt_form form = is_integer ? QT_FORM_INTEGER : QT_FORM_FLOAT;
        tally_kernel(tally, form, p);
        QT_CHARGE(tally, form, GEMM_CALL, 1);
        QT_CHARGE(tally, form, SPAN, p.count);
        QT_CHARGE(tally, form, GEMM_PACK, p.rows > 1 ? p.count * p.depth * p.columns : 0);
    }
    return true;
}
