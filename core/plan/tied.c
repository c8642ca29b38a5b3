/* Tied embeddings: a Gather and a Gemm that read one table share its codes. */
#include "core/plan/stages.h"

enum {
    NAMED_STRENGTH = 2 /* of a rule under `modules` */
};

static bool is_head(const qt_layer *layer) {
    return qt_layer_is(layer, QT_GEMM) && layer->mode != QT_MODE_FLOAT &&
           layer->weight_index == 1 && layer->channel_axis == 0 &&
           layer->stored == qt_node_input(layer->node, 1);
}

/* A table that a rule picks by name gets what that asks for, at the price of a second copy. */
static bool may_follow(const qt_plan *plan, const qt_layer *table, const qt_layer *head) {
    const qt_scheme *scheme = table->scheme;
    bool stands_apart = scheme->strength >= NAMED_STRENGTH && table->mode != QT_MODE_FLOAT &&
                        !qt_spec_equal(&scheme->weight, &head->scheme->weight);
    return scheme->weight.enabled && !stands_apart &&
           qt_may_be_weight_only(&plan->qconfig->target, table->node) &&
           table->stored == qt_node_input(table->node, 0) &&
           (table->mode != QT_MODE_FLOAT || plan->qconfig->target.placement != QT_PLACE_EVERYWHERE);
}

void qt_find_ties(qt_plan *plan) {
    qt_layer **heads = QT_NEW_ARRAY(plan->arena, qt_layer *, plan->model->values.count);
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        heads[layer->stored->id] = is_head(layer) ? layer : heads[layer->stored->id];
    }
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *table = &plan->layers.items[index];
        qt_layer *head = heads[table->stored->id];
        if (head && qt_layer_is(table, QT_EMBEDDING) && may_follow(plan, table, head)) {
            table->tied = head;
            head->tied = table;
            table->mode = QT_MODE_WEIGHT_ONLY;
            table->reason = qt_format(plan->arena, "it shares the codes of '%s'", head->node->name);
        }
    }
    /* A merged decoder has an output layer in each branch. */
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        const qt_layer *last = heads[layer->stored->id];
        if (last && is_head(layer)) {
            layer->tied = last->tied;
        }
    }
}

qt_spec qt_weight_spec(qt_plan *plan, qt_layer *layer) {
    const qt_scheme *own = layer->scheme;
    const qt_scheme *table = layer->tied ? layer->tied->scheme : own;
    if (layer->mode == QT_MODE_WEIGHT_ONLY && table->strength >= own->strength &&
        qt_traits(table->weight.dtype)->bits > qt_traits(own->weight.dtype)->bits) {
        qt_layer_explain(plan, layer,
                         qt_format(plan->arena,
                                   "its weight is an embedding table, and follows the rule %s",
                                   table->rule));
        return table->weight;
    }
    return own->weight;
}
