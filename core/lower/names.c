/* `short_names`. What lowering adds is named after the model's own values, whose names may run to
 * hundreds of bytes, and a static layer spells those some thirty times. */
#include "core/lower/lowering.h"

enum {
    LONGEST = 40
};

/* NULL if it is short already. The end is what tells names apart. */
static const char *end_of(const char *name) {
    size_t length = strlen(name);
    const char *end = length > LONGEST ? name + length - LONGEST : NULL;
    while (end && ((unsigned char)*end & 0xC0) == 0x80) { /* inside a character */
        end++;
    }
    return end;
}

void qt_shorten_names(qt_lowering *work) {
    const qt_model *planned = work->plan->model;
    qt_model *model = work->model;
    bool *is_parameter = QT_NEW_ARRAY(work->arena, bool, model->values.count);
    qt_nodes nodes = qt_graph_all_nodes(work->arena, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        qt_node *node = nodes.items[index];
        if (node->id < planned->node_count) {
            continue;
        }
        if (end_of(node->name)) {
            node->name = qt_fresh_node_name(model, end_of(node->name));
        }
        const qt_value *first = qt_node_input(node, 0);
        if (first && (qt_value_constant(first) || is_parameter[first->id])) {
            is_parameter[node->outputs.items[0]->id] = true;
        }
    }
    /* The report finds a layer's result by its name, so what the data flows through keeps that. */
    for (size_t id = planned->values.count; id < model->values.count; id++) {
        qt_value *value = model->values.items[id];
        if (value->uses.count && (qt_value_constant(value) || is_parameter[id]) &&
            end_of(value->name)) {
            qt_value_rename(value, qt_fresh_value_name(model, end_of(value->name)));
        }
    }
}
