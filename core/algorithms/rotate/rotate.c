/* Rotation. For an orthogonal Q, with x as a row,
 *
 *     x W = (x Q) (Q' W)    and    normalize(x Q) = normalize(x) Q
 *
 * so the layers that write a residual stream can rotate it and those that read it can undo that,
 * once each norm's scale and bias have moved into its readers. Likewise for each head's values.
 * That spreads outliers over all the channels, in weights and activations.
 *
 * After Ashkboos and others, "QuaRot: Outlier-Free 4-Bit Inference in Rotated LLMs", 2024. Here
 * nothing is rotated at run time, but for one product behind a last norm that cannot fold, and Q
 * keeps the mean, so that a LayerNormalization stays what it is. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/rotate/hadamard.h"
#include "core/algorithms/rotate/spaces.h"
#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/calib/stats/rescaled.h"
#include "core/graph/clone.h"
#include "core/graph/constant.h"
#include "core/kernels/gemm.h"
#include "core/kernels/rows.h"
#include "core/passes/weights.h"

#include <math.h>
#include <stdatomic.h>

enum {
    LEAST_SIZE = 4,
    MOST_SIZE = 1 << 15,
};

typedef struct {
    qt_arena *arena;
    qt_spaces all;
    const qt_hadamard **rotations;   /* by member; NULL where nothing changes */
    qt_model *model;                 /* the copy */
    qt_node **nodes;                 /* its own, by id */
    QT_VEC(const qt_layer *) layers; /* one for each weight that changes */
    qt_tensor *weights;              /* by those, as is the next */
    qt_tensor *shifts;               /* of the bias; or no tensor */
    qt_rescaled_values changed;
    atomic_bool overflows;
} rotator;

static const char *why_not(const qt_space *space) {
    if (space->obstacle) {
        return space->obstacle;
    }
    if (space->products > 1) {
        return "several of its norms cannot fold into the layers that read them";
    }
    return space->size < LEAST_SIZE || space->size > MOST_SIZE
               ? "its values have no width from 4 to 32,768 in common"
               : NULL;
}

/* Returns whether there are any. */
static bool choose_rotations(rotator *work) {
    static const char *const subjects[] = {"attention's values as they are",
                                           "a residual stream as it is"};
    size_t count = work->all.members.parents.count;
    work->rotations = QT_NEW_ARRAY(work->arena, const qt_hadamard *, count);
    const char *reasons[2] = {0};
    bool has_any = false;
    for (int32_t member = 0; (size_t)member < count; member++) {
        int32_t root = qt_union_find_root(&work->all.members, member);
        const qt_space *space = &work->all.spaces[root];
        bool is_wanted =
            root == member && (space->is_normalized || space->is_attended) && space->feeds_layer;
        if (is_wanted && !why_not(space)) {
            work->rotations[root] = qt_rotation_create(work->arena, space->size);
            has_any = true;
        } else if (is_wanted && !reasons[space->is_normalized]) {
            reasons[space->is_normalized] = why_not(space);
        }
        work->rotations[member] = work->rotations[root];
    }
    for (size_t index = QT_LENGTH(reasons); index-- > 0;) {
        if (reasons[index]) {
            qt_note("rotate leaves %s: %s", subjects[index], reasons[index]);
        }
    }
    if (!has_any && !reasons[0] && !reasons[1]) {
        qt_note("rotate finds no residual stream and no attention between layers");
    }
    return has_any;
}

/* A float32 copy to change, which the arena owns. */
static qt_status load(qt_arena *arena, const qt_value *value, qt_tensor **numbers,
                      qt_error *error) {
    *numbers = qt_arena_tensors(arena, 1);
    QT_TRY(qt_tensor_create(*numbers, QT_FLOAT32, value->constant.shape, error));
    int64_t rows = value->constant.shape.dims[0];
    int64_t length = qt_tensor_count(*numbers) / rows;
    for (int64_t row = 0; row < rows; row++) {
        qt_constant_load_row(value, row, (float *)(*numbers)->data + row * length);
    }
    qt_constant_evict(value);
    return QT_OK;
}

/* Back in the model's type. */
static qt_status store(rotator *work, qt_tensor *numbers, qt_dtype dtype, qt_error *error) {
    float highest = (float)qt_traits(dtype)->highest;
    const float *values = numbers->data;
    int misfits = 0;
    for (int64_t index = 0, count = qt_tensor_count(numbers); index < count; index++) {
        misfits |= !(fabsf(values[index]) <= highest);
    }
    if (misfits) {
        work->overflows = true;
    }
    qt_tensor stored = {0};
    QT_TRY(qt_tensor_cast(numbers, dtype, &stored, error));
    qt_tensor_replace(numbers, stored);
    qt_tensor_hold(numbers);
    return QT_OK;
}

static void rotate_run(const rotator *work, qt_tensor *numbers, qt_channel_run run) {
    int64_t width = numbers->shape.dims[numbers->shape.rank - 1];
    float *data = numbers->data;
    qt_vectors columns = {data + run.first * width, run.count, width, width, 1};
    qt_vectors rows = {data + run.first, run.count, 1, qt_tensor_count(numbers) / width, width};
    if (work->rotations[run.member]) {
        qt_rotate_vectors(work->rotations[run.member], run.is_first_axis ? columns : rows);
    }
}

static void rotate_axis(const rotator *work, const qt_value *weight, qt_tensor *numbers, int axis) {
    const qt_channel_runs *runs = &work->all.weights[weight->id];
    for (size_t index = 0; index < runs->count; index++) {
        if (runs->items[index].is_first_axis == (axis == 0)) {
            rotate_run(work, numbers, runs->items[index]);
        }
    }
}

static qt_value *value_at(qt_node_operand operand) {
    return qt_node_input(operand.node, operand.index);
}

/* W becomes diag(scale) W, and the layer's bias gains (the norm's bias) W. */
static qt_status fold_norm(qt_arena *scratch, const qt_norm *norm, const qt_layer *layer,
                           qt_tensor *weight, qt_tensor *shift, qt_error *error) {
    int64_t rows = weight->shape.dims[0];
    int64_t columns = weight->shape.dims[1];
    qt_tensor *numbers = NULL;
    if (norm->bias.node) {
        qt_matrix matrix = qt_dense_matrix(weight->data, rows, columns);
        matrix = layer->reduction_axis ? qt_transposed(matrix) : matrix;
        QT_TRY(load(scratch, value_at(norm->bias), &numbers, error));
        QT_TRY(qt_tensor_create(shift, QT_FLOAT32, QT_SHAPE(matrix.columns), error));
        qt_gemm(qt_dense_matrix(numbers->data, 1, matrix.rows), matrix, shift->data, matrix.columns,
                false);
    }
    QT_TRY(load(scratch, value_at(norm->scale), &numbers, error));
    const float *scales = numbers->data;
    for (int64_t row = 0; row < rows; row++) {
        float *values = (float *)weight->data + row * columns;
        if (layer->reduction_axis) {
            qt_row_multiply(scales, values, columns);
        } else {
            qt_row_affine(values, 0, scales[row], 0, values, columns);
        }
    }
    return QT_OK;
}

static qt_status rotate_weight(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    rotator *work = context;
    const qt_layer *layer = work->layers.items[index];
    const qt_norm *norm = work->all.folded_norm[layer->node->id];
    qt_tensor *weight = NULL;
    QT_TRY(load(scratch, layer->stored, &weight, error));
    rotate_axis(work, layer->stored, weight, layer->channel_axis);
    if (norm && work->rotations[norm->member]) {
        QT_TRY(fold_norm(scratch, norm, layer, weight, &work->shifts[index], error));
    }
    rotate_axis(work, layer->stored, weight, layer->reduction_axis);
    QT_TRY(store(work, weight, layer->stored->constant.dtype, error));
    work->weights[index] = qt_tensor_share(weight);
    return QT_OK;
}

static qt_node_operand in_copy(const rotator *work, qt_node_operand operand) {
    return (qt_node_operand){work->nodes[operand.node->id], operand.index};
}

static qt_status replace(rotator *work, qt_node_operand operand, qt_tensor *numbers,
                         qt_error *error) {
    QT_TRY(store(work, numbers, value_at(operand)->constant.dtype, error));
    qt_replace_constant(work->nodes[operand.node->id], operand.index, numbers);
    return QT_OK;
}

static void note_change(rotator *work, const qt_value *value, const qt_value *original) {
    QT_PUSH(work->arena, work->changed,
            (qt_rescaled_value){value->name, original->name, original->name});
}

/* A node after this one, which takes over its result. */
static qt_node *append(rotator *work, qt_node *node, const char *op_type, qt_value *operand) {
    qt_node *added = qt_append_part(node, "rotated", op_type, operand);
    qt_value *between = added->inputs.items[0];
    between->type = (qt_type){operand->type.dtype, added->outputs.items[0]->type.rank};
    note_change(work, between, added->outputs.items[0]);
    return added;
}

static qt_status append_bias(rotator *work, qt_node *node, qt_tensor *bias, qt_dtype dtype,
                             qt_error *error) {
    QT_TRY(store(work, bias, dtype, error));
    append(work, node, "Add", qt_constant_for(node, "bias", qt_tensor_share(bias)));
    return QT_OK;
}

static qt_status shift_bias(rotator *work, const qt_layer *layer, qt_tensor *shift,
                            qt_error *error) {
    int64_t count = qt_tensor_count(shift);
    const qt_shape *shape = layer->bias ? &layer->bias->constant.shape : &QT_SHAPE(0);
    if (!shape->rank || shape->dims[shape->rank - 1] != count) {
        return append_bias(work, work->nodes[layer->node->id], shift, layer->stored->constant.dtype,
                           error);
    }
    qt_node_operand at = {layer->bias_node ? layer->bias_node : layer->node,
                          qt_layer_bias_index(layer)};
    qt_tensor *bias = NULL;
    QT_TRY(load(work->arena, value_at(in_copy(work, at)), &bias, error));
    for (int64_t first = 0; first < qt_tensor_count(bias); first += count) {
        qt_row_add(shift->data, 1, (float *)bias->data + first, count);
    }
    return replace(work, at, bias, error);
}

/* Q' diag(scale), and the bias, both times Q if the result stays rotated. */
static qt_status append_product(rotator *work, const qt_norm *norm, qt_error *error) {
    const qt_tensor *stored = &value_at(norm->scale)->constant;
    int64_t width = qt_tensor_count(stored);
    qt_channel_run result = {norm->member, 0, norm->fate == QT_NORM_STAYS_IN ? width : 0};
    qt_tensor *matrix = qt_arena_tensors(work->arena, 1);
    QT_TRY(qt_tensor_zeros(matrix, QT_FLOAT32, QT_SHAPE(width, width), error));
    for (int64_t channel = 0; channel < width; channel++) {
        qt_load_floats(stored, channel, 1, (float *)matrix->data + channel * (width + 1));
    }
    rotate_run(work, matrix, (qt_channel_run){norm->member, 0, width, .is_first_axis = true});
    rotate_run(work, matrix, result);
    QT_TRY(store(work, matrix, stored->dtype, error));
    qt_node *node = work->nodes[norm->scale.node->id];
    /* Behind an Identity it is no layer's weight, so no rule rounds it. */
    qt_value *factor = QT_EMIT(node, "Identity", "rotation",
                               qt_constant_for(node, "scale", qt_tensor_share(matrix)));
    factor->type = (qt_type){stored->dtype, 2};
    node = append(work, node, "MatMul", factor);
    if (!norm->bias.node) {
        return QT_OK;
    }
    qt_tensor *bias = NULL;
    QT_TRY(load(work->arena, value_at(norm->bias), &bias, error));
    rotate_run(work, bias, result);
    return append_bias(work, node, bias, stored->dtype, error);
}

static qt_status fill(rotator *work, qt_node_operand operand, float number, qt_error *error) {
    qt_tensor *numbers = NULL;
    QT_TRY(load(work->arena, value_at(operand), &numbers, error));
    qt_row_fill(number, numbers->data, qt_tensor_count(numbers));
    return replace(work, operand, numbers, error);
}

/* The scale stays, as ones, for rescaling to use. */
static qt_status clear_norms(rotator *work, qt_error *error) {
    for (size_t index = 0; index < work->all.norms.count; index++) {
        const qt_norm *norm = work->all.norms.items[index];
        if (work->rotations[norm->member]) {
            QT_TRY(norm->fate != QT_NORM_FOLDS ? append_product(work, norm, error) : QT_OK);
            QT_TRY(fill(work, norm->scale, 1, error));
            QT_TRY(norm->bias.node ? fill(work, norm->bias, 0, error) : QT_OK);
        }
    }
    return QT_OK;
}

static qt_status rotate_constants(rotator *work, qt_error *error) {
    for (size_t index = 0; index < work->all.constants.count; index++) {
        qt_rotated_constant constant = work->all.constants.items[index];
        if (work->rotations[constant.run.member]) {
            qt_tensor *numbers = NULL;
            QT_TRY(load(work->arena, value_at(in_copy(work, constant.at)), &numbers, error));
            rotate_run(work, numbers, constant.run);
            QT_TRY(replace(work, constant.at, numbers, error));
        }
    }
    return QT_OK;
}

static qt_status rotate_weights(rotator *work, qt_error *error) {
    const qt_plan *plan = work->all.plan;
    bool *is_listed = QT_NEW_ARRAY(work->arena, bool, plan->model->values.count);
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        const qt_channel_runs *runs = &work->all.weights[layer->stored->id];
        for (size_t run = 0; run < runs->count && !is_listed[layer->stored->id]; run++) {
            if (work->rotations[runs->items[run].member]) {
                is_listed[layer->stored->id] = true;
                QT_PUSH(work->arena, work->layers, layer);
            }
        }
    }
    work->weights = qt_arena_tensors(work->arena, work->layers.count);
    work->shifts = qt_arena_tensors(work->arena, work->layers.count);
    QT_TRY(qt_parallel_try(work->layers.count, rotate_weight, work, error));
    for (size_t index = 0; index < work->layers.count; index++) {
        const qt_layer *layer = work->layers.items[index];
        qt_value_set_constant(work->model->values.items[layer->stored->id],
                              qt_tensor_share(&work->weights[index]));
        qt_tensor *shift = &work->shifts[index];
        QT_TRY(shift->data ? shift_bias(work, layer, shift, error) : QT_OK);
    }
    return QT_OK;
}

static void note_rotated_values(rotator *work) {
    const qt_values *values = &work->all.plan->model->values;
    bool *has_changed = QT_NEW_ARRAY(work->arena, bool, values->count);
    for (size_t index = 0; index < work->all.packed.count; index++) {
        qt_packed_value packed = work->all.packed.items[index];
        has_changed[packed.value->id] |= work->rotations[packed.member] != NULL;
    }
    /* A product's result has changed by the norm's bias until its own bias is added. */
    for (size_t index = 0; index < work->layers.count; index++) {
        const qt_layer *layer = work->layers.items[index];
        has_changed[layer->node->outputs.items[0]->id] |=
            work->shifts[index].data && layer->bias_node;
    }
    for (size_t id = 0; id < values->count; id++) {
        if (values->items[id]->producer && (work->rotations[id] || has_changed[id])) {
            note_change(work, values->items[id], values->items[id]);
        }
    }
}

qt_status qt_rotate_channels(const qt_sim_state *sim, const qt_algorithm *options,
                             const qt_model **model, const qt_stats **stats, qt_error *error) {
    (void)options;
    QT_SCRATCH(arena);
    const qt_plan *plan = sim->plan;
    rotator work = {.arena = &arena, .all = {plan}};
    QT_TRY(qt_collect_channel_stats(&arena, sim, 0, &work.all.observed, error));
    qt_trace_spaces(&arena, &work.all);
    if (!choose_rotations(&work)) {
        return QT_OK;
    }
    work.model = qt_model_adopt(plan->arena, qt_model_clone(plan->model));
    work.nodes = QT_NEW_ARRAY(&arena, qt_node *, plan->model->node_count);
    qt_nodes nodes = qt_graph_all_nodes(&arena, work.model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        work.nodes[nodes.items[index]->id] = nodes.items[index];
    }
    QT_TRY(rotate_constants(&work, error));
    QT_TRY(rotate_weights(&work, error));
    QT_TRY(clear_norms(&work, error));
    if (work.overflows) {
        qt_note("rotate leaves the model as it is: a rotated weight would not fit its type");
        return QT_OK;
    }
    note_rotated_values(&work);
    *model = work.model;
    return qt_stats_rescale(plan->arena, sim->stats, work.model, &work.changed,
                            plan->activations.count > 0, stats, error);
}
