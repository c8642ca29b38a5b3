#include "core/ops/operands.h"

#include <inttypes.h>

qt_status qt_expect_rank(qt_call *call, size_t index, int least, int most) {
    const qt_tensor *input = qt_call_input(call, index);
    if (!input || (input->shape.rank >= least && input->shape.rank <= most)) {
        return QT_OK;
    }
    bool is_low = input->shape.rank < least;
    const char *bound = is_low ? "at least " : "at most ";
    return QT_INVALID(call, "input %zu has shape %s, but its rank must be %s%d", index,
                      qt_shape_text(&input->shape).text, least == most ? "" : bound,
                      is_low ? least : most);
}

qt_status qt_expect_shape(qt_call *call, size_t index, qt_shape shape) {
    const qt_tensor *input = qt_call_input(call, index);
    if (input && !qt_shape_equal(&input->shape, &shape)) {
        return QT_INVALID(call, "input %zu has shape %s, but must have %s", index,
                          qt_shape_text(&input->shape).text, qt_shape_text(&shape).text);
    }
    return QT_OK;
}

qt_status qt_float_operand(qt_call *call, size_t index, const float **values) {
    const qt_tensor *input = qt_call_input(call, index);
    *values = NULL;
    if (!input) {
        return QT_OK;
    }
    if (!qt_is_float(input->dtype)) {
        return QT_INVALID(call, "input %zu must hold floats, not %s", index,
                          qt_dtype_name(input->dtype));
    }
    if (input->dtype != QT_FLOAT32) {
        qt_tensor *wide = qt_call_temporary(call);
        QT_TRY(qt_tensor_cast(input, QT_FLOAT32, wide, call->error));
        input = wide;
    }
    *values = input->data;
    return QT_OK;
}

qt_status qt_shaped_operand(qt_call *call, size_t index, qt_shape shape, const float **values) {
    QT_TRY(qt_expect_shape(call, index, shape));
    return qt_float_operand(call, index, values);
}

qt_status qt_index_operand(qt_call *call, size_t index, qt_shape shape, int64_t least, int64_t most,
                           const int64_t **values) {
    qt_ints ints;
    QT_TRY(qt_expect_shape(call, index, shape));
    QT_TRY(qt_call_ints(call, index, &ints));
    for (size_t at = 0; at < ints.count; at++) {
        if (ints.items[at] < least || ints.items[at] > most) {
            return QT_INVALID(call, "input %zu holds %" PRId64 ", outside %" PRId64 " to %" PRId64,
                              index, ints.items[at], least, most);
        }
    }
    *values = ints.items;
    return QT_OK;
}

qt_status qt_float_output(qt_call *call, size_t index, qt_shape shape, float **values) {
    QT_TRY(qt_call_output(call, index, QT_FLOAT32, shape));
    *values = call->outputs[index].data;
    return QT_OK;
}

qt_status qt_convert_output(qt_call *call, size_t index, qt_dtype dtype) {
    qt_tensor *computed = qt_call_temporary(call);
    *computed = call->outputs[index];
    call->outputs[index] = (qt_tensor){0};
    return qt_tensor_cast(computed, dtype, &call->outputs[index], call->error);
}

qt_status qt_float_scratch(qt_call *call, qt_shape shape, float **values) {
    qt_tensor *scratch = qt_call_temporary(call);
    QT_TRY(qt_tensor_zeros(scratch, QT_FLOAT32, shape, call->error));
    *values = scratch->data;
    return QT_OK;
}

qt_status qt_attribute_choice(const qt_node *node, const char *name, const char *const *words,
                              int *choice, qt_error *error) {
    const char *word = qt_attribute_string(node, name, words[0]);
    for (int index = 0; words[index]; index++) {
        if (qt_equal(word, words[index])) {
            *choice = index;
            return QT_OK;
        }
    }
    return QT_FAIL(error, QT_UNSUPPORTED, "%s '%s' is not supported", name, word);
}
