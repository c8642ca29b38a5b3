#include "core/ops/op.h"

#include <inttypes.h>

#define FREE_WORK 0x1p34
#define MAX_WORK_PER_ELEMENT 0x1p18

qt_status qt_call_check_work(qt_call *call, double work, double elements) {
    double limit = FREE_WORK + MAX_WORK_PER_ELEMENT * elements;
    if (work > limit) {
        return QT_REFUSE(call,
                         "would take %.2g steps, past the limit of %.2g for inputs of this size; "
                         "check its attributes and shapes",
                         work, limit);
    }
    return QT_OK;
}

qt_status qt_call_axis(qt_call *call, int64_t axis, int rank, int *resolved) {
    if (axis < -rank || axis >= rank) {
        return QT_INVALID(call, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    }
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return QT_OK;
}

qt_status qt_call_ints(qt_call *call, size_t index, qt_ints *ints) {
    const qt_tensor *input = qt_call_input(call, index);
    *ints = (qt_ints){0};
    if (!input) {
        return QT_OK;
    }
    if (!qt_is_integer(input->dtype)) {
        return QT_INVALID(call, "input %zu must hold integers, not %s", index,
                          qt_dtype_name(input->dtype));
    }
    int64_t count = qt_tensor_count(input);
    int64_t *items = QT_NEW_ARRAY(call->scratch, int64_t, (size_t)count);
    qt_load_integers(input, 0, count, items);
    *ints = (qt_ints){items, (size_t)count};
    return QT_OK;
}

qt_status qt_call_ints_moved(qt_call *call, const char *attribute, int moved_in, size_t index,
                             qt_ints *ints) {
    if (call->opset >= moved_in) {
        return qt_call_ints(call, index, ints);
    }
    *ints = qt_attribute_ints(call->node, attribute);
    return QT_OK;
}

static qt_status check_single(qt_call *call, size_t index) {
    const qt_tensor *input = call->inputs[index];
    if (qt_tensor_count(input) != 1 || qt_traits(input->dtype)->kind == QT_KIND_OPAQUE) {
        return QT_INVALID(call, "input %zu must be one number, not %s%s", index,
                          qt_dtype_name(input->dtype), qt_shape_text(&input->shape).text);
    }
    return QT_OK;
}

qt_status qt_call_double(qt_call *call, size_t index, double *number) {
    if (qt_call_input(call, index)) {
        QT_TRY(check_single(call, index));
        *number = qt_tensor_double(call->inputs[index], 0);
    }
    return QT_OK;
}

qt_status qt_call_integer(qt_call *call, size_t index, int64_t *number) {
    if (qt_call_input(call, index)) {
        QT_TRY(check_single(call, index));
        *number = qt_tensor_integer(call->inputs[index], 0);
    }
    return QT_OK;
}

qt_status qt_call_shape_from(qt_call *call, qt_ints dims, qt_shape *shape) {
    if (dims.count > QT_MAX_RANK) {
        return QT_REFUSE(call, "rank %zu is past the limit of %d", dims.count, QT_MAX_RANK);
    }
    *shape = (qt_shape){.rank = (int)dims.count};
    for (size_t axis = 0; axis < dims.count; axis++) {
        shape->dims[axis] = dims.items[axis];
    }
    return qt_shape_check(shape, call->error);
}

qt_status qt_call_output_in_place(qt_call *call, qt_shape shape) {
    for (unsigned spent = call->spent; spent; spent &= spent - 1) {
        const qt_tensor *input = call->inputs[__builtin_ctz(spent)];
        if (input->dtype == QT_FLOAT32 && qt_shape_equal(&input->shape, &shape)) {
            call->outputs[0] = qt_tensor_share(input);
            return QT_OK;
        }
    }
    return qt_call_output(call, 0, QT_FLOAT32, shape);
}
