#include "core/cost/form.h"

qt_form qt_form_of(const qt_layer *layer) {
    if (layer->mode == QT_MODE_FLOAT || layer->unpacking == QT_UNPACK_AT_LOAD ||
        qt_layer_is(layer, QT_EMBEDDING)) {
        return QT_FORM_FLOAT;
    }
    bool is_narrow = qt_traits(layer->weight->grid.dtype)->bits < 8;
    if (layer->unpacking == QT_UNPACK_NEVER) {
        return is_narrow ? QT_FORM_QNBITS4 : QT_FORM_QNBITS8;
    }
    if (layer->unpacking == QT_UNPACK_IN_KERNEL) {
        return is_narrow ? QT_FORM_NBITS4 : QT_FORM_NBITS8;
    }
    if (layer->has_integer_kernel) {
        return layer->mode == QT_MODE_DYNAMIC ? QT_FORM_DYNAMIC : QT_FORM_INTEGER;
    }
    return QT_FORM_DEQUANTIZED;
}

qt_form *qt_forms_of(qt_arena *arena, const qt_plan *plan) {
    qt_form *forms = QT_NEW_ARRAY(arena, qt_form, plan->layers.count);
    for (size_t index = 0; index < plan->layers.count; index++) {
        forms[index] = qt_form_of(&plan->layers.items[index]);
    }
    return forms;
}
