#include "core/calib/gelu.h"

enum {
    MAX_DEPTH = 6
};

static const qt_node *source_of(const qt_node *node, size_t input) {
    const qt_value *value = qt_node_input(node, input);
    return value ? value->producer : NULL;
}

static bool is_curve(const qt_node *node) {
    return qt_node_is(node, "Erf") || qt_node_is(node, "Tanh");
}

/* The 1 + erf(...) or 1 + tanh(...) that x is multiplied by. */
static bool is_gate(const qt_node *node) {
    return qt_node_is(node, "Add") &&
           (is_curve(source_of(node, 0)) || is_curve(source_of(node, 1)));
}

static bool gives_gelu(const qt_node *node, int depth) {
    static const char *const gelus[] = {"Gelu", "FastGelu", "BiasGelu", "QuickGelu", NULL};
    static const char *const carriers[] = {"Reshape", "Flatten", "Cast", NULL};
    if (!node || depth == MAX_DEPTH) {
        return false;
    }
    for (size_t side = 0; qt_node_is(node, "Mul") && side < 2; side++) {
        if (is_gate(source_of(node, side)) || gives_gelu(source_of(node, side), depth + 1)) {
            return true;
        }
    }
    return qt_is_one_of(node->op_type, gelus) ||
           (qt_is_one_of(node->op_type, carriers) && gives_gelu(source_of(node, 0), depth + 1));
}

bool qt_comes_from_gelu(const qt_value *value) {
    return gives_gelu(value->producer, 0);
}
