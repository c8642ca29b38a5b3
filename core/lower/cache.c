/* A key-value cache in int8. As with io.h, lowering leaves the model's ends in float, which qtool's
 * own GroupQueryAttention rounds to the scales. Only the file declares them as codes. */
#include "core/lower/lowering.h"
#include "core/ops/attention/cache_codes.h"

void qt_lower_caches(qt_lowering *work) {
    static const char *const attributes[] = {"k_quant_type", "v_quant_type"};
    for (size_t index = 0; index < work->plan->caches.count; index++) {
        const qt_cache *cache = &work->plan->caches.items[index];
        qt_node *node = work->nodes[cache->node->id];
        const qt_tensor *scales = &cache->scales;
        if (!scales->dtype) {
            continue;
        }
        qt_node_set_input(
            node, QT_KEY_SCALE_INPUT + cache->part,
            qt_constant_derive(node->graph,
                               node->inputs.items[QT_PAST_KEY_INPUT + cache->part]->name, "scale",
                               qt_tensor_from(QT_FLOAT32, scales->shape, scales->data)));
        qt_attribute_set_string(node, attributes[cache->part], "PER_CHANNEL");
        qt_attribute_set_int(node, "kv_cache_bit_width", 8);
    }
}

typedef struct {
    qt_value *value;
    const qt_value *scales;
} cache_end;
typedef QT_VEC(cache_end) cache_ends;

static cache_ends find_ends(qt_arena *arena, const qt_model *model) {
    cache_ends ends = {0};
    QT_EACH_NODE (node, model->graph) {
        for (size_t part = 0; qt_is_group_query(node) && part < 2; part++) {
            const qt_value *scales = qt_node_input(node, QT_KEY_SCALE_INPUT + part);
            qt_value *past = qt_node_input(node, QT_PAST_KEY_INPUT + part);
            qt_value *present = qt_node_output(node, QT_PRESENT_KEY_OUTPUT + part);
            if (qt_value_constant(scales) && past && !past->producer && !qt_value_constant(past) &&
                present) {
                QT_PUSH(arena, ends, ((cache_end){past, scales}));
                QT_PUSH(arena, ends, ((cache_end){present, scales}));
            }
        }
    }
    return ends;
}

void qt_expose_caches(qt_model *model) {
    QT_SCRATCH(scratch);
    cache_ends ends = find_ends(&scratch, model);
    for (size_t index = 0; index < ends.count; index++) {
        ends.items[index].value->type.dtype = QT_INT8;
        ends.items[index].value->is_declared = false;
    }
}

void qt_wrap_caches(qt_model *model, const qt_model *reference) {
    QT_SCRATCH(scratch);
    cache_ends ends = find_ends(&scratch, model);
    for (size_t index = 0; index < ends.count; index++) {
        qt_value *ours = ends.items[index].value;
        const qt_graph *graph = reference->graph;
        const qt_value *theirs =
            qt_value_named(ours->producer ? &graph->outputs : &graph->inputs, ours->name);
        if (theirs && ours->type.dtype == QT_INT8 && qt_is_float(theirs->type.dtype)) {
            ours->type.dtype = theirs->type.dtype;
        }
    }
}

const qt_tensor *qt_cache_scales(const qt_model *model, const char *name) {
    QT_SCRATCH(scratch);
    cache_ends ends = find_ends(&scratch, model);
    for (size_t index = 0; index < ends.count; index++) {
        if (qt_equal(ends.items[index].value->name, name)) {
            return &ends.items[index].scales->constant;
        }
    }
    return NULL;
}
