#include "core/ops/invoke.h"
#include "core/shapes/rule.h"

#include <math.h>

enum {
    MAX_PARAMETER = 4096 /* elements of a constant that a rule may read, such as Split's sizes */
};

static const qt_inferred nothing_known = {.shape.rank = QT_UNKNOWN};

int64_t qt_new_symbol(qt_shapes *shapes) {
    return QT_UNKNOWN - ++shapes->symbol_count;
}

/* Gives each unknown dimension a symbol. A shape past the limits is not known at all. */
static qt_shape with_symbols(qt_shapes *shapes, qt_shape shape) {
    qt_shape least = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        least.dims[axis] = QT_MAX(shape.dims[axis], 1);
        if (shape.dims[axis] == QT_UNKNOWN) {
            shape.dims[axis] = qt_new_symbol(shapes);
        }
    }
    qt_error ignored;
    bool is_valid = shape.rank >= 0 && qt_shape_check(&least, &ignored) == QT_OK;
    return is_valid ? shape : nothing_known.shape;
}

static void record(qt_shapes *shapes, const qt_value *value, qt_inferred inferred) {
    while (shapes->by_id.count <= value->id) {
        QT_PUSH(shapes->arena, shapes->by_id, NULL);
    }
    shapes->by_id.items[value->id] = qt_arena_copy(shapes->arena, &inferred, 1, sizeof inferred);
}

void qt_assume_shape(qt_shapes *shapes, const qt_value *input, qt_shape shape) {
    record(shapes, input, (qt_inferred){with_symbols(shapes, shape)});
}

static qt_inferred of_constant(const qt_tensor *tensor) {
    static const int64_t all_known[QT_MAX_LIST];
    qt_inferred inferred = {tensor->shape};
    if (qt_is_short_list(&tensor->shape) && qt_traits(tensor->dtype)->kind != QT_KIND_OPAQUE) {
        inferred.elements = *tensor;
        inferred.symbols = all_known;
    }
    return inferred;
}

/* Runtimes do not check that dimensions of one name are equal, so each gets its own symbol. */
static qt_inferred of_input(qt_shapes *shapes, const qt_type *type) {
    qt_shape shape = {type->rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = type->dims[axis].size;
        shape.dims[axis] = size > 0 ? size : QT_UNKNOWN; /* old exporters write 0 for any size */
    }
    return (qt_inferred){with_symbols(shapes, shape)};
}

qt_inferred qt_inferred_of(qt_shapes *shapes, const qt_value *value) {
    if (!value) {
        return nothing_known;
    }
    if (qt_value_constant(value)) {
        return of_constant(&value->constant);
    }
    if (value->id < shapes->by_id.count && shapes->by_id.items[value->id]) {
        return *shapes->by_id.items[value->id];
    }
    if (!value->is_input || value->graph->owner || !value->type.dims) {
        return nothing_known;
    }
    qt_inferred inferred = of_input(shapes, &value->type);
    record(shapes, value, inferred);
    return inferred;
}

double qt_inferred_count(qt_shapes *shapes, const qt_value *value) {
    qt_shape shape = qt_inferred_of(shapes, value).shape;
    int64_t count = shape.rank < 0 ? QT_UNKNOWN : qt_dims_product(&shape, 0, shape.rank);
    return count < 0 ? INFINITY : (double)count;
}

bool qt_is_listed(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *found = list && length ? strstr(list, word) : NULL; found;
         found = strstr(found + 1, word)) {
        if ((found == list || found[-1] == ' ') && (!found[length] || found[length] == ' ')) {
            return !strchr(word, ' ');
        }
    }
    return false;
}

static const qt_shape_row *find_row(const qt_node *node) {
    static const qt_shape_row *const tables[] = {qt_arithmetic_shapes, qt_reshaping_shapes,
                                                 qt_indexing_shapes, qt_layer_shapes};
    bool is_microsoft = qt_equal(node->domain, QT_MICROSOFT_DOMAIN);
    const char *name = node->op_type;
    for (size_t table = 0; (is_microsoft || !*node->domain) && table < QT_LENGTH(tables); table++) {
        for (const qt_shape_row *row = tables[table]; row->rule; row++) {
            if (is_microsoft ? qt_is_listed(row->microsoft, name)
                             : qt_is_listed(row->plain, name) || qt_is_listed(row->others, name)) {
                return row;
            }
        }
    }
    return NULL;
}

bool qt_is_plain_operator(const qt_node *node) {
    const qt_shape_row *row = *node->domain ? NULL : find_row(node);
    return row && qt_is_listed(row->plain, node->op_type);
}

static qt_inferred of_branch(qt_shapes *shapes, const qt_node *node, bool is_then, size_t index) {
    const qt_graph *branch = qt_attribute_graph(node, is_then ? "then_branch" : "else_branch");
    bool has_output = branch && index < branch->outputs.count;
    return qt_inferred_of(shapes, has_output ? branch->outputs.items[index] : NULL);
}

/* What the branch that is always taken gives, or else what both agree on. */
static qt_status infer_if(qt_inference *at) {
    const qt_tensor *condition = qt_call_input(at->call, 0);
    bool is_known = condition && qt_tensor_count(condition) == 1;
    bool is_true = is_known && qt_tensor_integer(condition, 0);
    for (size_t index = 0; index < at->node->outputs.count; index++) {
        qt_shape shape = of_branch(at->shapes, at->node, is_true, index).shape;
        qt_shape other = is_known ? shape : of_branch(at->shapes, at->node, true, index).shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.dims[axis] = shape.dims[axis] == other.dims[axis] ? other.dims[axis] : QT_UNKNOWN;
        }
        at->outputs[index] = shape.rank == other.rank ? shape : nothing_known.shape;
    }
    return QT_OK;
}

void qt_infer_shapes(qt_shapes *shapes, const qt_node *node) {
    const qt_shape_row *row = find_row(node);
    qt_shape_rule *rule = row ? row->rule : qt_node_is(node, "If") ? infer_if : NULL;
    if (!rule || !node->outputs.count) {
        return;
    }
    QT_SCRATCH(scratch);
    qt_error ignored; /* a branch that is never taken may well be invalid */
    qt_call call = qt_call_create(NULL, node, &scratch, &ignored);
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_tensor *constant = qt_value_constant(node->inputs.items[index]);
        bool is_parameter = constant && qt_tensor_count(constant) <= MAX_PARAMETER &&
                            qt_traits(constant->dtype)->kind != QT_KIND_OPAQUE;
        call.inputs[index] = is_parameter ? constant : NULL;
    }
    size_t room = QT_MAX(node->outputs.count, QT_MIN_OUTPUTS);
    qt_inference at = {shapes, node, &call, QT_NEW_ARRAY(&scratch, qt_shape, room)};
    for (size_t index = 0; index < room; index++) {
        at.outputs[index] = nothing_known.shape;
    }
    if (rule(&at) != QT_OK) {
        return;
    }
    qt_inferred *outputs = QT_NEW_ARRAY(&scratch, qt_inferred, room);
    for (size_t index = 0; index < node->outputs.count; index++) {
        outputs[index].shape = with_symbols(shapes, at.outputs[index]);
    }
    qt_infer_elements(&at, outputs);
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            record(shapes, node->outputs.items[index], outputs[index]);
        }
    }
}
