/* A node whose inputs are all constant is run once, and its outputs become constants. */
#include "core/passes/simplify.h"

#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/graph/fingerprint.h"
#include "core/ops/invoke.h"

#include <inttypes.h>

static bool reads_only_numbers(const qt_node *node) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        const qt_tensor *tensor = qt_value_constant(input);
        if (input && (!tensor || qt_traits(tensor->dtype)->kind == QT_KIND_OPAQUE)) {
            return false;
        }
    }
    return qt_node_input(node, 0) && !qt_node_has_subgraph(node);
}

/* A constant that is read twice is stored once, and so counts once. */
static double stored_elements(qt_arena *scratch, const qt_node *node) {
    qt_map seen = {0};
    double count = 0;
    for (size_t index = 0; index < node->inputs.count; index++) {
        qt_value *input = node->inputs.items[index];
        if (input && !qt_map_get(&seen, input->name)) {
            qt_map_put(&seen, scratch, input->name, input);
            count += (double)qt_tensor_count(&input->constant);
        }
    }
    return count;
}

/* The same for nodes of one graph that do the same to the same weight. NULL if it is small. */
static const char *work_key(qt_arena *arena, const qt_node *node) {
    if (node->outputs.count != 1 || !node->outputs.items[0] ||
        qt_tensor_count(&node->inputs.items[0]->constant) <= QT_MAX_RANK) {
        return NULL;
    }
    uint64_t state = qt_operation_hash(0, node);
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        bool is_short = input && qt_tensor_count(&input->constant) <= QT_MAX_RANK;
        state = is_short ? qt_tensor_hash(state, &input->constant)
                         : qt_hash_number(state, input ? input->id + 1 : 0);
    }
    return qt_format(arena, "%" PRIx64 " %p", state, (void *)node->graph);
}

/* So a weight that several layers transpose stays one weight. */
static bool reuse(qt_value *earlier, qt_node *node) {
    if (!qt_value_constant(earlier) || !qt_bypass(node->outputs.items[0], earlier)) {
        return false;
    }
    qt_discard_node(node);
    return true;
}

static bool evaluate(qt_simplifier *state, qt_arena *scratch, qt_node *node) {
    const qt_tensor **inputs = QT_NEW_ARRAY(scratch, const qt_tensor *, node->inputs.count);
    for (size_t index = 0; index < node->inputs.count; index++) {
        inputs[index] = qt_value_constant(node->inputs.items[index]);
    }
    qt_tensor *results = NULL;
    qt_error ignored; /* a branch that is never taken may well be invalid */
    if (qt_evaluate(scratch, node, inputs, &results, &ignored) != QT_OK) {
        return false;
    }
    for (size_t index = 0; index < node->inputs.count; index++) {
        if (inputs[index]) {
            size_t bytes = qt_tensor_bytes(inputs[index]);
            qt_file_evict(inputs[index]->data, bytes);
            state->spare_bytes += node->inputs.items[index]->uses.count == 1 ? (double)bytes : 0;
        }
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            qt_value_set_constant(node->outputs.items[index], qt_tensor_share(&results[index]));
            state->spare_bytes -= (double)qt_tensor_bytes(&results[index]);
        }
    }
    qt_discard_node(node);
    return true;
}

static bool fold(qt_simplifier *state, qt_arena *scratch, qt_node *node) {
    double allowed = QT_MAX(stored_elements(scratch, node), QT_SMALL_CONSTANT);
    if (!(qt_folded_size(node) <= QT_MIN(allowed, state->max_elements))) { /* it may be NaN */
        return false;
    }
    const char *key = work_key(state->arena, node);
    if (!key) {
        return evaluate(state, scratch, node);
    }
    if (reuse(qt_map_get(&state->folded, key), node)) {
        return true;
    }
    qt_map_put(&state->folded, state->arena, key, node->outputs.items[0]);
    return evaluate(state, scratch, node);
}

void qt_fold_constant(qt_simplifier *state, qt_node *node) {
    qt_arena scratch = {0};
    if (reads_only_numbers(node) && fold(state, &scratch, node)) {
        qt_count_change(state, "%s folded into a constant", node->op_type);
    }
    qt_arena_free(&scratch);
}
