#include "core/improve/blocks.h"

#include "core/gradient/gradient.h"

enum {
    MOST_PARAMETERS = 1 << 25, /* each takes about 24 bytes */
};

static const struct {
    int fewest_layers;
    int most_layers;
    size_t most_nodes;
} limits[] = {[QT_SHORT_BLOCK] = {2, 6, 64}, [QT_LONG_BLOCK] = {256, 256, 512}};

static bool holds(qt_nodes nodes, const qt_node *node) {
    for (size_t index = nodes.count; index--;) {
        if (nodes.items[index] == node) {
            return true;
        }
    }
    return false;
}

bool qt_is_read_outside(const qt_value *value, qt_nodes nodes) {
    for (size_t index = 0; index < value->uses.count; index++) {
        if (!holds(nodes, value->uses.items[index].node)) {
            return true;
        }
    }
    return false;
}

static bool has_quantized_weight(const qt_plan *plan, const qt_node *node) {
    const qt_layer *layer = plan->steps[node->id].layer;
    return layer && layer->weight;
}

static int64_t parameters_of(const qt_plan *plan, const qt_node *node) {
    const qt_layer *layer = plan->steps[node->id].layer;
    return layer ? layer->parameters : 0;
}

static bool can_join(const qt_plan *plan, const qt_node *node) {
    const qt_layer *layer = plan->steps[node->id].layer;
    const qt_value *output = qt_node_output(node, 0);
    if (!output || qt_node_has_subgraph(node) || parameters_of(plan, node) > MOST_PARAMETERS) {
        return false;
    }
    if (layer && (qt_node_is(node, "Gather") || (layer->weight && layer->weight->is_learned))) {
        return false;
    }
    for (size_t index = 1; index < node->outputs.count; index++) {
        if (!node->outputs.items[index]) {
            return false;
        }
    }
    return qt_gradient_for(node) || plan->is_exact[output->id];
}

/* How many of the computed values that the nodes read or make are read elsewhere too. */
static size_t loose_ends(const qt_plan *plan, qt_nodes nodes) {
    size_t count = 0;
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        for (size_t place = 0; place < node->inputs.count + node->outputs.count; place++) {
            bool is_input = place < node->inputs.count;
            const qt_value *value = is_input ? node->inputs.items[place]
                                             : node->outputs.items[place - node->inputs.count];
            count += value && !qt_value_constant(value) && !plan->is_exact[value->id] &&
                     is_input != holds(nodes, value->producer) && qt_is_read_outside(value, nodes);
        }
    }
    return count;
}

/* A block ends where the fewest values cross, so that residual branches have joined. It ends ahead
 * of an average over whole planes, which would leave few numbers to learn from. */
qt_nodes qt_block_from(qt_arena *arena, const qt_plan *plan, qt_node *first, qt_block_size size) {
    qt_nodes nodes = {0};
    if (!has_quantized_weight(plan, first) || !can_join(plan, first)) {
        return nodes;
    }
    size_t best = 0;
    size_t fewest = SIZE_MAX;
    int layers = 0;
    int64_t parameters = 0;
    bool is_short = true;
    for (qt_node *node = first;; node = node->next) {
        QT_PUSH(arena, nodes, node);
        layers += has_quantized_weight(plan, node);
        parameters += parameters_of(plan, node);
        const qt_node *next = node->next;
        bool meets_layer = next && has_quantized_weight(plan, next);
        bool ends = !next || !can_join(plan, next) || nodes.count == limits[size].most_nodes ||
                    (meets_layer && layers == limits[size].most_layers) ||
                    parameters + parameters_of(plan, next) > MOST_PARAMETERS;
        if (ends || meets_layer || qt_node_is(next, "GlobalAveragePool")) {
            size_t count = loose_ends(plan, nodes);
            if (count < fewest || (count == fewest && is_short)) {
                best = nodes.count;
                fewest = count;
                is_short = layers < limits[size].fewest_layers;
            }
        }
        if (ends) {
            nodes.count = best;
            return nodes;
        }
    }
}
