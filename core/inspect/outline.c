#include "core/inspect/outline.h"

#include "core/base/checked.h"
#include "core/graph/attribute.h"
#include "core/ops/registry.h"
#include "core/plan/qat.h"
#include "core/plan/tree.h"
#include "core/qconfig/request.h"

typedef struct {
    qt_arena *arena;
    qt_outline *outline;
    qt_module_tree tree;
    QT_VEC(qt_outline_row *) module_rows; /* in the tree's order */
    bool *is_counted;                     /* by value id */
} outline_builder;

typedef struct {
    qt_named_counts tallies;
    qt_map places; /* to an index */
} tallier;

static void tally(qt_arena *arena, tallier *self, const char *name, int64_t count) {
    size_t *place = qt_map_get(&self->places, name);
    if (place && *place < self->tallies.count) {
        self->tallies.items[*place].count += count;
        return;
    }
    place = qt_arena_copy(arena, &self->tallies.count, 1, sizeof *place);
    qt_map_put(&self->places, arena, name, place);
    QT_PUSH(arena, self->tallies, (qt_named_count){name, count});
}

static int by_count(const void *left, const void *right) {
    const qt_named_count *a = left;
    const qt_named_count *b = right;
    return a->count == b->count ? strcmp(a->name, b->name) : a->count < b->count ? 1 : -1;
}

static qt_named_counts sorted(qt_named_counts tallies) {
    QT_SORT(tallies, by_count);
    return tallies;
}

static void count_operators(qt_arena *arena, qt_nodes nodes, qt_outline *outline) {
    tallier all = {0};
    tallier unsupported = {0};
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        const char *name =
            *node->domain ? qt_format(arena, "%s.%s", node->domain, node->op_type) : node->op_type;
        const qt_op *op = NULL;
        qt_error error;
        tally(arena, &all, name, 1);
        if (qt_op_for_node(node, &op, &error) != QT_OK) {
            tally(arena, &unsupported, name, 1);
        }
    }
    outline->operators = sorted(all.tallies);
    outline->unsupported = sorted(unsupported.tallies);
}

static qt_named_counts count_stored_bytes(qt_arena *arena, const qt_model *model) {
    tallier types = {0};
    for (size_t id = 0; id < model->values.count; id++) {
        const qt_value *value = model->values.items[id];
        const qt_tensor *tensor = qt_value_constant(value);
        if (tensor && value->uses.count) {
            tally(arena, &types, qt_dtype_name(tensor->dtype), (int64_t)qt_tensor_bytes(tensor));
        }
    }
    return sorted(types.tallies);
}

static qt_outline_row *add_row(qt_arena *arena, qt_outline_row *parent, qt_outline_row row) {
    row.depth = parent ? parent->depth + 1 : 0;
    qt_outline_row *added = qt_arena_copy(arena, &row, 1, sizeof row);
    if (parent) {
        QT_PUSH(arena, parent->children, added);
    }
    return added;
}

static const qt_module *module_at(outline_builder *build, const char *path) {
    const qt_module *module = qt_module_at(build->arena, &build->tree, path);
    while (build->module_rows.count < build->tree.modules.count) {
        const qt_module *next = build->tree.modules.items[build->module_rows.count];
        qt_outline_row *parent =
            next->parent ? build->module_rows.items[next->parent->index] : NULL;
        qt_outline_row row = {.name = next->path, .multiply_adds = QT_UNKNOWN};
        qt_outline_row *added = add_row(build->arena, parent, row);
        QT_PUSH(build->arena, build->module_rows, added);
    }
    return module;
}

/* The floats that the node is the first to read, scalars aside. */
static int64_t new_parameters(outline_builder *build, const qt_node *node) {
    int64_t count = 0;
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        const qt_tensor *tensor = qt_value_constant(input);
        if (tensor && tensor->shape.rank && qt_is_float(tensor->dtype) &&
            !build->is_counted[input->id]) {
            build->is_counted[input->id] = true;
            count += qt_tensor_count(tensor);
        }
    }
    return count;
}

/* The matrix or kernel that reaches an input through DequantizeLinear, and perhaps Reshape. */
static const qt_tensor *dequantized_codes(const qt_node *node, size_t index) {
    const qt_node *source = qt_node_source(node, index);
    source = qt_node_is(source, "Reshape") ? qt_node_source(source, 0) : source;
    const qt_tensor *codes =
        qt_node_is(source, "DequantizeLinear") ? qt_integer_weight(source) : NULL;
    return codes && codes->shape.rank > 1 ? codes : NULL;
}

/* Fills in the row if the node takes a weight that is stored as codes. */
static void find_codes(const qt_node *node, qt_outline_row *row) {
    if (qt_node_is(node, "DequantizeLinear") || qt_node_is(node, "Reshape")) {
        return;
    }
    const qt_tensor *codes = qt_integer_weight(node);
    codes = codes ? codes : dequantized_codes(node, 1);
    codes = codes ? codes : dequantized_codes(node, 0);
    if (codes) {
        bool is_packed = qt_equal(node->op_type, "MatMulNBits");
        row->stored =
            is_packed ? qt_with_bits(QT_UINT8, qt_attribute_int(node, "bits", 4)) : codes->dtype;
        row->parameters =
            qt_tensor_count(codes) * qt_traits(codes->dtype)->bits / qt_traits(row->stored)->bits;
    }
}

static void add_node(outline_builder *build, const qt_node *node, const qt_layer *layer) {
    const qt_module *module = module_at(build, node->module);
    qt_outline_row row = {.name = node->name, .node = node, .layer = layer};
    row.multiply_adds = build->outline->work.multiply_adds[node->id];
    if (layer) {
        row.parameters = layer->parameters;
    } else {
        find_codes(node, &row);
    }
    if (layer || row.stored) {
        add_row(build->arena, build->module_rows.items[module->index], row);
    }
    /* In a quantized model, most floats are scales. */
    int64_t parameters = build->outline->plan ? new_parameters(build, node) : row.parameters;
    for (; module; module = module->parent) {
        qt_outline_row *total = build->module_rows.items[module->index];
        total->parameters += parameters;
        total->multiply_adds = qt_add_counts(total->multiply_adds, row.multiply_adds);
    }
}

qt_outline qt_outline_create(qt_arena *arena, const qt_model *model, const qt_plan *plan) {
    qt_layers layers = plan ? plan->layers : qt_find_layers(arena, model);
    qt_outline outline = {.model = model, .plan = plan};
    outline.work = qt_count_work(arena, model, plan ? &layers : &(qt_layers){0});
    outline.stored_bytes = count_stored_bytes(arena, model);
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    count_operators(arena, nodes, &outline);

    outline_builder build = {arena, &outline,
                             .is_counted = QT_NEW_ARRAY(arena, bool, model->values.count)};
    module_at(&build, "");
    size_t next = 0;
    for (size_t index = 0; index < nodes.count; index++) {
        bool is_layer = next < layers.count && layers.items[next].node == nodes.items[index];
        add_node(&build, nodes.items[index], is_layer ? &layers.items[next++] : NULL);
    }
    outline.root = build.module_rows.items[0];
    return outline;
}
