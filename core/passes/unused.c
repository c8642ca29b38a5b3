#include "core/passes/passes.h"

#include "core/passes/rewrite.h"

static bool is_read(const qt_node *node) {
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index] && node->outputs.items[index]->uses.count) {
            return true;
        }
    }
    return false;
}

/* Backwards, so that a node's readers have gone before its turn. */
static void remove_unused(qt_graph *graph) {
    for (qt_node *node = graph->last; node; node = node->previous) {
        if (!is_read(node)) {
            qt_node_remove(node);
            continue;
        }
        for (size_t index = 0; index < node->attributes.count; index++) {
            if (node->attributes.items[index].graph) {
                remove_unused(node->attributes.items[index].graph);
            }
        }
    }
    size_t kept = 0;
    for (size_t index = 0; index < graph->constants.count; index++) {
        qt_value *value = graph->constants.items[index];
        qt_release_if_unread(value);
        if (value->constant.dtype != QT_UNDEFINED) {
            graph->constants.items[kept++] = value;
        }
    }
    graph->constants.count = kept;
}

void qt_remove_unused(qt_model *model) {
    remove_unused(model->graph);
}
