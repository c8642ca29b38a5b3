/* Shape and Size of a constant, or of an input whose declared dimensions runtimes enforce. Other
 * declarations may be stale. */
#include "core/passes/simplify.h"

/* QT_UNKNOWN for a dimension that may vary. */
static bool known_shape(const qt_value *value, qt_shape *shape) {
    if (qt_value_constant(value)) {
        *shape = value->constant.shape;
        return true;
    }
    if (!value || !value->is_input || value->graph->owner || !value->type.dims) {
        return false;
    }
    shape->rank = value->type.rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = value->type.dims[axis].size;
        shape->dims[axis] = size > 0 ? size : QT_UNKNOWN; /* old exporters write 0 for any size */
    }
    return true;
}

static int bound(const qt_node *node, const char *name, int fallback, int rank) {
    int64_t axis = QT_CLAMP(qt_attribute_int(node, name, fallback), -rank, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

void qt_fold_shape(qt_simplifier *state, qt_node *node) {
    bool is_size = qt_node_is(node, "Size");
    qt_value *output = qt_node_output(node, 0);
    qt_shape shape = {0};
    if (!(is_size || qt_node_is(node, "Shape")) || !output || node->outputs.count != 1 ||
        !known_shape(qt_node_input(node, 0), &shape)) {
        return;
    }
    int start = bound(node, "start", 0, shape.rank);
    int end = QT_MAX(start, bound(node, "end", shape.rank, shape.rank));
    int64_t size = 1;
    for (int axis = start; axis < end; axis++) {
        if (shape.dims[axis] == QT_UNKNOWN || !qt_checked_multiply(size, shape.dims[axis], &size)) {
            return;
        }
    }
    qt_count_change(state, "%s folded into a constant", node->op_type);
    qt_discard_node(node);
    qt_value_set_constant(
        output, is_size ? qt_tensor_from(QT_INT64, QT_SCALAR, &size)
                        : qt_tensor_from(QT_INT64, QT_SHAPE(end - start), shape.dims + start));
}
