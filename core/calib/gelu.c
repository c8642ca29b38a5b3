#include "core/calib/gelu.h"

enum {
    MAX_DEPTH = 6
};

static bool is_curve(const qt_node *node) {
    return qt_node_is(node, "Erf") || qt_node_is(node, "Tanh");
}

/* The 1 + erf(...) or 1 + tanh(...) that x is multiplied by. */
static bool is_gate(const qt_node *node) {
    return qt_node_is(node, "Add") &&
           (is_curve(qt_node_source(node, 0)) || is_curve(qt_node_source(node, 1)));
}

static bool gives_gelu(const qt_node *node, int depth) {
    static const char *const gelus[] = {"Gelu", "FastGelu", "BiasGelu", "QuickGelu", NULL};
    static const char *const carriers[] = {"Reshape", "Flatten", "Cast", NULL};
    if (!node || depth == MAX_DEPTH) {
        return false;
    }
    for (size_t side = 0; qt_node_is(node, "Mul") && side < 2; side++) {
        if (is_gate(qt_node_source(node, side)) ||
            gives_gelu(qt_node_source(node, side), depth + 1)) {
            return true;
        }
    }
    return qt_is_one_of(node->op_type, gelus) || (qt_is_one_of(node->op_type, carriers) &&
                                                  gives_gelu(qt_node_source(node, 0), depth + 1));
}

bool qt_comes_from_gelu(const qt_value *value) {
    return gives_gelu(value->producer, 0);
}
