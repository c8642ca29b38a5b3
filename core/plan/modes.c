#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/threads.h"
#include "core/graph/attribute.h"
#include "core/kernels/rows.h"
#include "core/plan/qat.h"
#include "core/plan/stages.h"
#include "core/tensor/cast.h"

#include <math.h>
#include <stdatomic.h>

enum {
    CHUNK = 1024,
    PIECE = 1 << 20, /* of a mapped weight, resident at a time */
};

typedef struct {
    qt_mode mode;
    const char *reason;
} decision;

const char *qt_mode_name(qt_mode mode) {
    static const char *const names[] = {"float", "static", "dynamic", "weight_only"};
    return names[mode];
}

typedef struct {
    const qt_tensor *tensor;
    atomic_bool is_finite;
} inspection;

static void inspect_piece(void *context, size_t piece, int worker) {
    (void)worker;
    inspection *work = context;
    const qt_tensor *tensor = work->tensor;
    int64_t first = (int64_t)piece * PIECE;
    int64_t end = QT_MIN(first + PIECE, qt_tensor_count(tensor));
    int64_t others = 0;
    for (int64_t done = first; done < end; done += CHUNK) {
        float values[CHUNK];
        qt_range range = {0};
        int64_t size = QT_MIN(CHUNK, end - done);
        qt_load_floats(tensor, done, size, values);
        qt_finite_range(values, size, -INFINITY, &range.min, &range.max, &others);
    }
    qt_file_evict((const char *)tensor->data + qt_bytes_for(tensor->dtype, first),
                  qt_bytes_for(tensor->dtype, end - first));
    if (others) {
        work->is_finite = false;
    }
}

static bool holds_finite_values(const qt_value *value) {
    inspection work = {qt_value_constant(value), true};
    if (work.tensor && work.tensor->data) { /* a rescaled weight has none, and was checked */
        qt_parallel_for((size_t)qt_divide_up(qt_tensor_count(work.tensor), PIECE), inspect_piece,
                        &work);
    }
    return work.is_finite;
}

static const char NO_ACTIVATION[] = "an embedding table has no activation to quantize";

static decision decide_static_table(const qt_plan *plan, const qt_layer *layer) {
    qt_dtype dtype = layer->scheme->weight.dtype;
    if (!qt_type_in(plan->qconfig->target.weight_only_types, dtype)) {
        return (decision){QT_MODE_FLOAT, "the target cannot look up a table of such codes"};
    }
    if (!plan->qconfig->quantize_embeddings || qt_traits(dtype)->bits < 8) {
        return (decision){QT_MODE_FLOAT, "an embedding table is quantized by "
                                         "'op_types: {Embedding: {activation: null}}'"};
    }
    return (decision){QT_MODE_WEIGHT_ONLY, NO_ACTIVATION};
}

static decision decide_static(const qt_plan *plan, qt_layer *layer) {
    const qt_value *data = qt_node_input(layer->node, layer->data_index);
    if (qt_layer_is(layer, QT_EMBEDDING)) {
        return decide_static_table(plan, layer);
    }
    if (qt_layer_is(layer, QT_RECURRENT)) {
        return (decision){QT_MODE_FLOAT, "a recurrent layer has no static form; "
                                         "'activation: dynamic' or 'null' quantizes it"};
    }
    if (plan->qconfig->target.left_weights_in_float && layer->weight_index == 0) {
        return (decision){QT_MODE_WEIGHT_ONLY, "the target has no kernel for a weight on the left"};
    }
    layer->is_uncalibrated = plan->has_no_range[data->id] || plan->has_no_range[layer->result->id];
    if (layer->is_uncalibrated) {
        return (decision){QT_MODE_WEIGHT_ONLY, "never calibrated: no feed gave it a value"};
    }
    return (decision){QT_MODE_STATIC, NULL};
}

bool qt_has_dynamic_kernel(const qt_plan *plan, const qt_layer *layer) {
    if (qt_layer_is(layer, QT_LSTM)) {
        return plan->qconfig->target.microsoft_ops && !qt_attribute_int(layer->node, "layout", 0);
    }
    return qt_layer_is(layer, QT_LINEAR) && layer->weight_index == 1;
}

/* What a model throws away is often NaN, as from a mean over no elements. */
static bool is_partly_discarded(const qt_layer *layer) {
    const qt_node *reader = qt_value_only_reader(layer->result);
    static const char *const activations[] = {"Relu", "Tanh", "Sigmoid", "Gelu", NULL};
    if (reader && qt_is_one_of(reader->op_type, activations) && qt_node_output(reader, 0)) {
        reader = qt_value_only_reader(qt_node_output(reader, 0));
    }
    return qt_node_is(reader, "Where");
}

static decision decide_dynamic(const qt_plan *plan, const qt_layer *layer) {
    if (qt_layer_is(layer, QT_EMBEDDING)) {
        return (decision){QT_MODE_WEIGHT_ONLY, NO_ACTIVATION};
    }
    if (!qt_has_dynamic_kernel(plan, layer)) {
        return (decision){QT_MODE_WEIGHT_ONLY, "the target has no dynamic kernel for this layer"};
    }
    if (qt_qat_quantizer(qt_node_input(layer->node, layer->weight_index))) {
        return (decision){QT_MODE_WEIGHT_ONLY, "its weight keeps the learned scales"};
    }
    if (is_partly_discarded(layer)) {
        return (decision){QT_MODE_WEIGHT_ONLY, "a Where discards rows of its result, and NaN in "
                                               "those would spoil a range taken at run time"};
    }
    return (decision){QT_MODE_DYNAMIC, NULL};
}

static decision decide(const qt_plan *plan, qt_layer *layer) {
    const qt_scheme *scheme = layer->scheme;
    const qt_value *data = qt_node_input(layer->node, layer->data_index);
    if (!scheme->weight.enabled) {
        return (decision){QT_MODE_FLOAT, "its rule leaves it in float"};
    }
    if (plan->is_shape_arithmetic[data->id] && !qt_layer_is(layer, QT_EMBEDDING)) {
        return (decision){QT_MODE_FLOAT, "it computes with shapes or positions, which stay exact"};
    }
    const qt_value *recurrence =
        qt_layer_is(layer, QT_RECURRENT) ? layer->node->inputs.items[2] : NULL;
    if (!holds_finite_values(layer->stored) || !holds_finite_values(layer->bias) ||
        !holds_finite_values(recurrence)) {
        return (decision){QT_MODE_FLOAT, "its weights or bias hold NaN or infinity"};
    }
    if (!scheme->activation.enabled) {
        return (decision){QT_MODE_WEIGHT_ONLY, NULL};
    }
    bool is_dynamic = scheme->activation.observer == QT_OBSERVER_DYNAMIC;
    return is_dynamic ? decide_dynamic(plan, layer) : decide_static(plan, layer);
}

static bool is_transposed_pointwise(const qt_layer *layer) {
    const qt_shape *shape = &layer->stored->constant.shape;
    return qt_layer_is(layer, QT_CONV) && shape->rank == 4 &&
           shape->dims[2] * shape->dims[3] == 1 &&
           qt_node_is(qt_value_only_reader(layer->result), "Transpose");
}

/* NULL if the target takes the layer with its weights alone quantized. */
static const char *weight_only_obstacle(const qt_plan *plan, const qt_layer *layer) {
    const qt_target *target = &plan->qconfig->target;
    const qt_spec *weight = &layer->scheme->weight;
    if (!qt_may_be_weight_only(target, layer->node) ||
        !qt_type_in(target->weight_only_types, weight->dtype)) {
        return "the target does not take this layer with its weights alone quantized";
    }
    if (target->misreads_transposed_conv && is_transposed_pointwise(layer)) {
        return "the target would miscompute it before a Transpose, with its weights alone "
               "quantized";
    }
    if (target->block_sizes.count &&
        (!qt_layer_is_dense(layer) ||
         !qt_whole_block(target, layer, layer->stored, weight->group_size))) {
        return "none of the target's groups divides its weight";
    }
    return NULL;
}

void qt_plan_modes(qt_plan *plan) {
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        decision decided = decide(plan, layer);
        layer->mode = decided.mode;
        if (layer->scheme->choice) {
            qt_layer_explain(plan, layer, layer->scheme->choice);
        }
        if (decided.reason && !(layer->scheme->choice && decided.mode == QT_MODE_FLOAT)) {
            qt_layer_explain(plan, layer, decided.reason);
        }
        if (layer->mode == QT_MODE_WEIGHT_ONLY && weight_only_obstacle(plan, layer)) {
            layer->mode = QT_MODE_FLOAT;
            qt_layer_explain(plan, layer, weight_only_obstacle(plan, layer));
        }
    }
}
