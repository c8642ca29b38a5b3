#include "core/interp/precompute.h"

#include "core/ops/invoke.h"
#include "core/ops/registry.h"

#include "core/base/checked.h"
#include "core/base/files/spill.h"
#include "core/graph/constant.h"
#include <limits.h>

enum {
    LEAST_STREAMED_BYTES = 1 << 14
};

/* Nodes are taken in order and elements dropped after their last reader, so that weights are not
 * all in memory twice, plain and packed. */
typedef struct {
    qt_arena *arena;
    qt_precomputed *result;
    size_t *finished_uses; /* by value id */
} precomputer;

bool qt_is_consumed(const qt_preparation *preparation, size_t input) {
    return input < CHAR_BIT * sizeof preparation->consumed && preparation->consumed >> input & 1;
}

static const qt_tensor *fixed_tensor(precomputer *work, const qt_value *value) {
    qt_tensor *tensor = &work->result->fixed[value->id];
    if (tensor->dtype == QT_UNDEFINED && qt_value_is_stored(value)) {
        qt_error ignored; /* it is tried again when the node runs */
        qt_constant_aligned(value, tensor, &ignored);
    }
    return tensor->dtype == QT_UNDEFINED ? NULL : tensor;
}

static void finish_use(precomputer *work, const qt_value *value) {
    if (++work->finished_uses[value->id] < value->uses.count) {
        return;
    }
    qt_tensor *tensor = &work->result->fixed[value->id];
    qt_tensor outline = {.dtype = tensor->dtype, .shape = tensor->shape};
    qt_tensor_evict(tensor);
    qt_tensor_release(tensor);
    *tensor = outline;
}

/* Returns whether all the inputs are fixed. */
static bool supply_fixed_inputs(precomputer *work, qt_call *call) {
    bool all_fixed = true;
    for (size_t index = 0; index < call->input_count; index++) {
        const qt_value *input = call->node->inputs.items[index];
        call->inputs[index] = input ? fixed_tensor(work, input) : NULL;
        all_fixed &= !input || call->inputs[index];
    }
    return all_fixed;
}

static bool fold(precomputer *work, qt_call *call) {
    if (qt_invoke(call) != QT_OK) {
        return false;
    }
    for (size_t index = 0; index < call->output_count; index++) {
        const qt_value *output = call->node->outputs.items[index];
        if (output) {
            work->result->fixed[output->id] = qt_tensor_share(&call->outputs[index]);
        }
    }
    return true;
}

static bool is_invariant(const precomputer *work, const qt_node *node) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        if (input && !qt_value_is_stored(input) && !work->result->is_invariant[input->id]) {
            return false;
        }
    }
    return !qt_node_has_subgraph(node);
}

/* About what is made of the node's constants. Packing leaves integers as narrow as they are. */
static size_t bytes_made(const precomputer *work, const qt_node *node, bool folds) {
    size_t bytes = 0;
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        bool is_shared = input && qt_node_is(node, "Reshape") && qt_value_is_stored(input) &&
                         !qt_constant_needs_copy(input);
        if (input && !is_shared) {
            const qt_tensor *tensor =
                qt_value_is_stored(input) ? &input->constant : &work->result->fixed[input->id];
            bytes += folds || qt_is_float(tensor->dtype)
                         ? qt_bytes_for(QT_FLOAT32, qt_tensor_count(tensor))
                         : qt_tensor_bytes(tensor);
        }
    }
    return bytes;
}

/* False if the node is streamed. */
static bool claim_memory(const precomputer *work, const qt_node *node, bool folds) {
    qt_precomputed *result = work->result;
    size_t bytes = bytes_made(work, node, folds);
    if (bytes < LEAST_STREAMED_BYTES) {
        return true;
    }
    if (qt_memory_claim(bytes)) {
        result->claimed += bytes;
        return true;
    }
    result->is_streamed[node->id] = true;
    result->largest_streamed = QT_MAX(result->largest_streamed, bytes);
    return false;
}

static void return_memory(void *result) {
    qt_memory_unclaim(((qt_precomputed *)result)->claimed);
}

/* A failure is left for run time to report, for the node may be in a branch that is never taken.
 * A fused group is only prepared: the elements of its other inputs may be gone. */
static void precompute_node(precomputer *work, const qt_node *node, const qt_op *op,
                            qt_preparation *preparation) {
    bool folds = op == work->result->ops[node->id] && is_invariant(work, node);
    for (size_t index = 0; folds && index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            work->result->is_invariant[node->outputs.items[index]->id] = true;
        }
    }
    if ((!folds && !op->prepare) || !claim_memory(work, node, folds)) {
        return;
    }
    QT_SCRATCH(scratch);
    qt_error ignored;
    qt_call call = qt_call_create(op, node, &scratch, &ignored);
    bool folded = supply_fixed_inputs(work, &call) && folds && fold(work, &call);
    if (!folded && op->prepare) {
        preparation->arena = work->arena;
        if (qt_invoke_prepare(&call, preparation) != QT_OK) {
            *preparation = (qt_preparation){0};
        }
    }
    for (size_t index = 0; index < node->inputs.count; index++) {
        if (node->inputs.items[index] && (folded || qt_is_consumed(preparation, index))) {
            finish_use(work, node->inputs.items[index]);
        }
    }
}

qt_status qt_precompute(qt_arena *arena, const qt_model *model, bool fuses, qt_precomputed *result,
                        qt_error *error) {
    *result = (qt_precomputed){
        .model = model,
        .ops = QT_NEW_ARRAY(arena, const qt_op *, model->node_count),
        .positions = QT_NEW_ARRAY(arena, size_t, model->node_count),
        .preparations = QT_NEW_ARRAY(arena, qt_preparation, model->node_count),
        .fixed = qt_arena_tensors(arena, model->values.count),
        .is_streamed = QT_NEW_ARRAY(arena, bool, model->node_count),
        .is_invariant = QT_NEW_ARRAY(arena, bool, model->values.count),
    };
    qt_arena_defer(arena, return_memory, result);
    precomputer work = {arena, result, QT_NEW_ARRAY(arena, size_t, model->values.count)};
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    result->fusions = qt_find_fusions(arena, model, fuses ? nodes : (qt_nodes){0});
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        result->positions[node->id] = index;
        qt_status status = qt_op_for_node(node, &result->ops[node->id], error);
        if (status == QT_UNSUPPORTED && model->interface) {
            result->ops[node->id] = NULL; /* in the tail, which no output needs */
            continue;
        }
        if (status != QT_OK) {
            qt_error_at_node(error, node);
            return status;
        }
        const qt_fusion *fusion = result->fusions.ending_at[node->id];
        if (fusion && !qt_node_is(node, "QuantizeLinear")) {
            precompute_node(&work, &fusion->node, fusion->op, fusion->preparation);
        } else if (!result->fusions.is_absorbed[node->id]) {
            precompute_node(&work, node, result->ops[node->id], &result->preparations[node->id]);
        }
    }
    return QT_OK;
}
