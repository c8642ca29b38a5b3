/* Gemm's alpha and beta go into its constants, since integer kernels ignore or refuse them. */
#include "core/passes/simplify.h"
#include "core/passes/weights.h"

static void fold_factor(qt_simplifier *state, qt_node *node, const char *name, size_t index) {
    float factor = qt_attribute_float(node, name, 1);
    const qt_tensor *constant = qt_float_constant(qt_node_input(node, index));
    if (factor == 1) {
        return;
    }
    qt_arena scratch = {0};
    const qt_tensor *scaled = constant ? qt_scaled_evenly(&scratch, constant, factor) : NULL;
    if (scaled) {
        qt_count_copy(state, qt_node_input(node, index));
        qt_replace_constant(node, index, scaled);
    }
    if (scaled || !qt_node_input(node, index)) {
        qt_attribute_remove(node, name);
        qt_count_change(state, "%s folded into Gemm", name);
    }
    qt_arena_free(&scratch);
}

void qt_fold_gemm_factors(qt_simplifier *state, qt_node *node) {
    if (qt_node_is(node, "Gemm")) {
        fold_factor(state, node, "alpha", qt_value_constant(qt_node_input(node, 1)) ? 1 : 0);
        fold_factor(state, node, "beta", 2);
    }
}
