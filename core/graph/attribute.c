#include "core/graph/attribute.h"

qt_attribute *qt_attribute_find(const qt_node *node, const char *name) {
    for (size_t index = 0; index < node->attributes.count; index++) {
        if (qt_equal(node->attributes.items[index].name, name)) {
            return &node->attributes.items[index];
        }
    }
    return NULL;
}

/* Never NULL: an absent attribute is an empty one. */
static const qt_attribute *of_kind(const qt_node *node, const char *name, int kind) {
    static const qt_attribute absent;
    const qt_attribute *attribute = qt_attribute_find(node, name);
    return attribute && attribute->kind == kind ? attribute : &absent;
}

int64_t qt_attribute_int(const qt_node *node, const char *name, int64_t fallback) {
    const qt_attribute *attribute = of_kind(node, name, QT_ATTRIBUTE_INT);
    return attribute->count ? attribute->ints[0] : fallback;
}

float qt_attribute_float(const qt_node *node, const char *name, float fallback) {
    const qt_attribute *attribute = of_kind(node, name, QT_ATTRIBUTE_FLOAT);
    return attribute->count ? attribute->floats[0] : fallback;
}

const char *qt_attribute_string(const qt_node *node, const char *name, const char *fallback) {
    const qt_attribute *attribute = of_kind(node, name, QT_ATTRIBUTE_STRING);
    return attribute->count ? (const char *)attribute->strings[0].data : fallback;
}

qt_ints qt_attribute_ints(const qt_node *node, const char *name) {
    const qt_attribute *attribute = of_kind(node, name, QT_ATTRIBUTE_INTS);
    return (qt_ints){attribute->ints, attribute->count};
}

qt_floats qt_attribute_floats(const qt_node *node, const char *name) {
    const qt_attribute *attribute = of_kind(node, name, QT_ATTRIBUTE_FLOATS);
    return (qt_floats){attribute->floats, attribute->count};
}

const qt_tensor *qt_attribute_tensor(const qt_node *node, const char *name) {
    return of_kind(node, name, QT_ATTRIBUTE_TENSOR)->tensor;
}

qt_graph *qt_attribute_graph(const qt_node *node, const char *name) {
    return of_kind(node, name, QT_ATTRIBUTE_GRAPH)->graph;
}

static qt_arena *arena_of(const qt_node *node) {
    return &node->graph->model->arena;
}

static void set(qt_node *node, qt_attribute attribute) {
    attribute.name = qt_copy_text(arena_of(node), attribute.name);
    qt_attribute *existing = qt_attribute_find(node, attribute.name);
    if (existing) {
        *existing = attribute;
    } else {
        QT_PUSH(arena_of(node), node->attributes, attribute);
    }
}

static void set_integers(qt_node *node, const char *name, int kind, qt_ints values) {
    const int64_t *copy = qt_arena_copy(arena_of(node), values.items, values.count, sizeof *copy);
    set(node, (qt_attribute){.name = name, .kind = kind, .count = values.count, .ints = copy});
}

void qt_attribute_set_int(qt_node *node, const char *name, int64_t value) {
    set_integers(node, name, QT_ATTRIBUTE_INT, (qt_ints){&value, 1});
}

void qt_attribute_set_ints(qt_node *node, const char *name, const int64_t *values, size_t count) {
    set_integers(node, name, QT_ATTRIBUTE_INTS, (qt_ints){values, count});
}

void qt_attribute_set_float(qt_node *node, const char *name, float value) {
    qt_attribute attribute = {.name = name, .kind = QT_ATTRIBUTE_FLOAT, .count = 1};
    attribute.floats = qt_arena_copy(arena_of(node), &value, 1, sizeof value);
    set(node, attribute);
}

void qt_attribute_set_string(qt_node *node, const char *name, const char *value) {
    qt_bytes string = {(const uint8_t *)qt_copy_text(arena_of(node), value), strlen(value)};
    qt_attribute attribute = {.name = name, .kind = QT_ATTRIBUTE_STRING, .count = 1};
    attribute.strings = qt_arena_copy(arena_of(node), &string, 1, sizeof string);
    set(node, attribute);
}

void qt_attribute_remove(qt_node *node, const char *name) {
    qt_attribute *attribute = qt_attribute_find(node, name);
    if (attribute) {
        const qt_attribute *last = &node->attributes.items[--node->attributes.count];
        memmove(attribute, attribute + 1, (size_t)(last - attribute) * sizeof *attribute);
    }
}
