#include "core/passes/simplify.h"

static void list_uses(qt_graph *graph) {
    QT_EACH_NODE (node, graph) {
        for (size_t index = 0; index < node->inputs.count; index++) {
            qt_value *input = node->inputs.items[index];
            node->inputs.items[index] = NULL;
            qt_node_set_input(node, index, input);
        }
        for (size_t index = 0; index < node->attributes.count; index++) {
            if (node->attributes.items[index].graph) {
                list_uses(node->attributes.items[index].graph);
            }
        }
    }
    for (size_t index = 0; index < graph->outputs.count; index++) {
        qt_value *output = graph->outputs.items[index];
        graph->outputs.items[index] = NULL;
        qt_graph_set_output(graph, index, output);
    }
}

void qt_order_uses(qt_model *model) {
    for (size_t id = 0; id < model->values.count; id++) {
        model->values.items[id]->uses.count = 0;
    }
    list_uses(model->graph);
}
