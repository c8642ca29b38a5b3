#include "core/lower/lower.h"

#include "core/graph/clone.h"
#include "core/graph/constant.h"
#include "core/graph/verify.h"
#include "core/lower/lowering.h"
#include "core/passes/passes.h"

qt_coded *qt_coded_in(qt_lowering *work, const qt_graph *graph, const void *source) {
    const char *key = qt_format(work->arena, "%p %p", (const void *)graph, source);
    qt_coded *coded = qt_map_get(&work->coded, key);
    if (!coded) {
        coded = QT_NEW(work->arena, qt_coded);
        qt_map_put(&work->coded, work->arena, key, coded);
    }
    return coded;
}

static void put_new_bias(qt_lowering *work, const qt_layer *layer) {
    qt_node *node = work->nodes[(layer->bias_node ? layer->bias_node : layer->node)->id];
    qt_value *bias = qt_constant_derive(node->graph, layer->node->name, "bias",
                                        qt_tensor_share(&layer->new_bias));
    qt_node_set_input(node, qt_layer_bias_index(layer),
                      qt_emit_cast(qt_before(node), bias, layer->stored->constant.dtype));
}

/* After an operator that qtool does not know, only the weight tells that a Cast is needed. */
static void type_half_input(const qt_lowering *work, const qt_layer *layer) {
    qt_value *data = qt_cloned_value(work, qt_node_input(layer->node, layer->data_index));
    qt_dtype dtype = layer->stored->constant.dtype;
    if (data->type.dtype == QT_UNDEFINED && qt_is_half(dtype) &&
        !qt_layer_is(layer, QT_EMBEDDING)) {
        data->type.dtype = dtype;
    }
}

/* A rescaled weight that stays in float gets elements of its own, to be saved with. */
static qt_status apply_factors(const qt_lowering *work, const qt_layer *layer) {
    qt_value *weight = qt_cloned_value(work, layer->stored);
    qt_tensor elements = {0};
    QT_TRY(qt_constant_elements(weight, &elements, work->error));
    qt_tensor_hold(&elements);
    qt_value_set_constant(weight, elements);
    return QT_OK;
}

static qt_status lower_node(qt_lowering *work, const qt_node *planned) {
    const qt_step *step = &work->plan->steps[planned->id];
    qt_mode mode = step->layer ? step->layer->mode : QT_MODE_FLOAT;
    if (mode != QT_MODE_FLOAT) {
        type_half_input(work, step->layer);
    }
    if (step->layer && step->layer->stored->factors && (mode == QT_MODE_FLOAT || work->debug)) {
        QT_TRY(apply_factors(work, step->layer));
    }
    if (step->layer && step->layer->new_bias.data) {
        put_new_bias(work, step->layer);
    }
    if (step->is_integer) {
        return qt_lower_static(work, planned);
    }
    if (mode == QT_MODE_DYNAMIC) {
        return qt_lower_dynamic(work, step->layer);
    }
    return mode == QT_MODE_WEIGHT_ONLY ? qt_lower_weight_only(work, step->layer) : QT_OK;
}

static bool is_output_of(const qt_graph *graph, const qt_value *value) {
    for (size_t index = 0; value->output_uses && index < value->uses.count; index++) {
        if (value->uses.items[index].graph == graph) {
            return true;
        }
    }
    return false;
}

/* A subgraph's values cannot be outputs of the model. */
static void expose_results(const qt_lowering *work) {
    qt_graph *graph = qt_model_interface(work->model);
    for (size_t index = 0; index < work->plan->layers.count; index++) {
        const qt_layer *layer = &work->plan->layers.items[index];
        qt_value *result =
            qt_cloned_value(work, layer->output ? layer->output->value : layer->result);
        if (result->graph->owner || is_output_of(graph, result)) {
            continue;
        }
        if (result->type.rank == QT_UNKNOWN) { /* an output must state its rank */
            result = qt_emit_reshape(qt_after(result->producer), result, QT_SHAPE(-1));
            result->type.rank = 1;
        }
        qt_type *type = &result->type;
        type->dtype = layer->stored->constant.dtype;
        if (!type->dims) {
            type->dims = QT_NEW_ARRAY(&work->model->arena, qt_dimension, (size_t)type->rank);
            for (int axis = 0; axis < type->rank; axis++) {
                type->dims[axis] = (qt_dimension){QT_UNKNOWN, ""};
            }
        }
        result->is_declared = false;
        qt_graph_set_output(graph, graph->outputs.count, result);
    }
}

/* A dynamic LSTM's kernel takes its scales as they are, but a Q before it takes them as blocks.
 * Likewise a Cast takes 16 bits in any opset. */
static int opset_for(const qt_plan *plan, bool debug) {
    for (size_t index = 0; debug && index < plan->weights.count; index++) {
        const qt_weight *weight = plan->weights.items[index];
        if (weight->encoding.block || qt_traits(weight->grid.dtype)->bits == 16) {
            return QT_BLOCKS_OPSET;
        }
    }
    return plan->opset;
}

qt_status qt_lower(qt_arena *arena, const qt_plan *plan, bool debug, qt_model **lowered,
                   qt_error *error) {
    qt_model *model = *lowered = qt_model_adopt(arena, qt_model_clone(plan->model));
    qt_lowering work = {
        .arena = arena,
        .plan = plan,
        .target = &plan->qconfig->target,
        .model = model,
        .debug = debug,
        .nodes = QT_NEW_ARRAY(arena, qt_node *, model->node_count),
        .error = error,
    };
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        work.nodes[nodes.items[index]->id] = nodes.items[index];
    }
    QT_TRY(qt_upgrade_opset(model, opset_for(plan, debug), error));
    for (size_t index = 0; index < plan->nodes.count; index++) {
        QT_TRY(lower_node(&work, plan->nodes.items[index]));
    }
    for (size_t index = 0; index < plan->coded_inputs.count; index++) {
        QT_TRY(qt_round_input(&work, plan->coded_inputs.items[index]));
    }
    for (size_t index = 0; index < plan->coded_outputs.count; index++) {
        qt_round_output(&work, plan->coded_outputs.items[index]);
    }
    qt_lower_caches(&work);
    if (work.target->quantizes_float_layers) {
        qt_block_runtime_fusions(&work);
    } else if (work.target->operators.count) {
        qt_block_fusions_in_subgraphs(&work);
    }
    if (debug) {
        expose_results(&work);
    } else if (plan->qconfig->format == QT_FORMAT_QOPERATOR) {
        qt_fuse_qoperators(&work);
    }
    if (work.target->placement == QT_PLACE_REGIONS) {
        qt_drop_idle_clamps(&work);
    }
    if (plan->qconfig->fuse_attention && work.target->microsoft_ops) {
        qt_fuse_attention(&work);
    }
    if (plan->has_half_scales) {
        QT_TRY(qt_narrow_floats(&work));
    }
    qt_remove_unused(model);
    if (plan->qconfig->short_names) {
        qt_shorten_names(&work);
    }
    return qt_model_verify(model, error);
}
