#include "core/cost/work.h"

void qt_charge_to(const qt_tally *tally, qt_charges *charges, qt_term_kind term, double count) {
    for (size_t index = 0; index < charges->count; index++) {
        if (charges->items[index].term == term) {
            charges->items[index].count += tally->runs * count;
            return;
        }
    }
    if (count > 0) {
        QT_PUSH(tally->arena, *charges, (qt_charge){term, tally->runs * count});
    }
}

qt_shape qt_tally_shape(const qt_tally *tally, const qt_value *value) {
    return value ? tally->shapes[value->id] : QT_SCALAR;
}

void qt_tally_node(const qt_tally *tally, const qt_layer *layer) {
    qt_layer_kind kind = qt_layer_kind_of(tally->node);
    tally->work->runs += tally->runs;
    if (kind & QT_CONVOLUTION) {
        qt_tally_convolution(tally, layer != NULL);
    } else if (kind & QT_RECURRENT) {
        qt_tally_recurrent(tally);
    } else if (layer && qt_layer_is(layer, QT_LINEAR)) {
        qt_tally_dense(tally, layer);
    } else if (!qt_tally_product(tally)) {
        qt_tally_operator(tally);
    }
    if (layer && !qt_layer_is(layer, QT_EMBEDDING)) {
        QT_CHARGE(tally, QT_FORM_DEQUANTIZED, CONVERT_CALL, 1);
        QT_CHARGE(tally, QT_FORM_DEQUANTIZED, DEQUANTIZE_WEIGHT, (double)layer->parameters);
    }
}
