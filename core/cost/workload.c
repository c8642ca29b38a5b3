#include "core/cost/workload.h"

#include "core/base/checked.h"
#include "core/graph/decoder.h"
#include "core/shapes/shapes.h"
#include "core/sim/profile.h"

enum {
    MAX_INFERRED = 8,
    MAX_RUN = 2, /* a decoder's data may take a prompt and a step in turn */
    MIN_VOCABULARY = 256,
    /* For dimensions that nothing tells. */
    ASSUMED_LENGTH = 64,
    ASSUMED_SIDE = 224,
    ASSUMED_SAMPLES = 16000,
};

bool qt_is_language_model(const qt_plan *plan) {
    const qt_layers *layers = &plan->layers;
    const qt_layer *head = layers->count ? &layers->items[layers->count - 1] : NULL;
    if (!head || !qt_layer_is_dense(head) || qt_layer_channels(head) < MIN_VOCABULARY) {
        return false;
    }
    for (const qt_layer *table = layers->items; table < head; table++) {
        if (qt_layer_is(table, QT_EMBEDDING) &&
            qt_layer_channels(table) == qt_layer_channels(head)) {
            return true;
        }
    }
    return false;
}

/* A language model with a cache of keys and values spends its time on one token after another. */
static bool decodes_by_token(const qt_plan *plan) {
    return qt_decoder_traits_of(plan->model->graph).may_take_cache && qt_is_language_model(plan);
}

bool qt_continues_text(const qt_plan *plan) {
    return decodes_by_token(plan) && !qt_decoder_traits_of(plan->model->graph).takes_encoding;
}

static int64_t assumed_size(const qt_plan *plan, const qt_type *type, int axis, bool by_token) {
    if (by_token || (axis == 0 && type->rank > 1)) {
        return by_token && axis > 0 && type->rank >= 4 ? ASSUMED_LENGTH : 1;
    }
    bool is_signal = qt_is_float(type->dtype) && plan->layers.count &&
                     qt_layer_is(&plan->layers.items[0], QT_CONV);
    if (!is_signal) {
        return ASSUMED_LENGTH;
    }
    return type->rank <= 2 ? ASSUMED_SAMPLES : ASSUMED_SIDE;
}

/* Returns whether any size was open. */
static bool assume_inputs(const qt_plan *plan, const qt_batch *batch, qt_shapes *shapes) {
    qt_values inputs = qt_graph_data_inputs(shapes->arena, plan->model->graph);
    bool by_token = decodes_by_token(plan);
    bool is_open = false;
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_value *input = inputs.items[index];
        qt_shape shape = qt_inferred_of(shapes, input).shape;
        is_open |= shape.rank < 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            if (shape.dims[axis] < 0) {
                shape.dims[axis] = assumed_size(plan, &input->type, axis, by_token);
                is_open = true;
            }
        }
        qt_assume_shape(shapes, input, batch ? batch->inputs[index].shape : shape);
    }
    return is_open;
}

static qt_traced_run empty_run(qt_arena *arena, const qt_model *model, qt_shape *shapes) {
    for (size_t id = 0; id < model->values.count; id++) {
        const qt_tensor *constant = &model->values.items[id]->constant;
        shapes[id] = constant->dtype ? constant->shape : shapes[id];
    }
    return (qt_traced_run){shapes, QT_NEW_ARRAY(arena, double, model->node_count)};
}

/* Returns whether it is a guess: like `model`, which is some operand's, where that fits. */
static bool settle(qt_shape *shape, const qt_shape *model) {
    qt_shape given = *shape;
    *shape = given.rank < 0 ? *model : given;
    bool is_guess = given.rank < 0;
    for (int axis = 0; axis < given.rank; axis++) {
        if (given.dims[axis] < 0) {
            shape->dims[axis] = given.rank == model->rank ? model->dims[axis] : 1;
            is_guess = true;
        }
    }
    *shape = qt_shape_check(shape, &(qt_error){0}) == QT_OK ? *shape : QT_SCALAR;
    return is_guess;
}

static qt_shape likely_result(const qt_plan *plan, const qt_node *node, const qt_shape *shapes) {
    const qt_layer *layer = plan->steps[node->id].layer;
    const qt_value *input = qt_node_input(node, layer ? layer->data_index : 0);
    qt_shape shape = input ? shapes[input->id] : QT_SCALAR;
    if (layer && shape.rank >= 2 && qt_layer_is(layer, QT_CONVOLUTION | QT_LINEAR)) {
        shape.dims[qt_layer_is(layer, QT_LINEAR) ? shape.rank - 1 : 1] = qt_layer_channels(layer);
    }
    return shape;
}

/* Each branch is taken half of the time. */
static double assumed_runs(const qt_node *node) {
    double runs = 1;
    for (const qt_node *owner = node->graph->owner; owner; owner = owner->graph->owner) {
        runs *= qt_node_is(owner, "If") ? 0.5 : ASSUMED_LENGTH;
    }
    return runs;
}

typedef struct {
    qt_traced_run run;
    bool has_open_inputs;
    bool has_guesses; /* beyond the inputs */
} inference;

static inference infer(qt_arena *arena, const qt_plan *plan, const qt_batch *batch) {
    const qt_model *model = plan->model;
    QT_SCRATCH(scratch);
    qt_shapes known = {&scratch};
    inference result = {empty_run(arena, model, QT_NEW_ARRAY(arena, qt_shape, model->values.count)),
                        assume_inputs(plan, batch, &known)};
    qt_shape *shapes = result.run.shapes;
    for (size_t index = 0; index < model->graph->inputs.count; index++) {
        const qt_value *input = model->graph->inputs.items[index];
        shapes[input->id] = qt_inferred_of(&known, input).shape;
        settle(&shapes[input->id], &QT_SCALAR);
    }
    for (size_t position = 0; position < plan->nodes.count; position++) {
        const qt_node *node = plan->nodes.items[position];
        qt_infer_shapes(&known, node);
        qt_shape likely = likely_result(plan, node, shapes);
        for (size_t index = 0; index < node->outputs.count; index++) {
            const qt_value *output = node->outputs.items[index];
            if (!output) {
                continue;
            }
            shapes[output->id] = qt_inferred_of(&known, output).shape;
            if (settle(&shapes[output->id], &likely)) {
                qt_assume_shape(&known, output, shapes[output->id]);
                result.has_guesses = true;
            }
        }
        result.run.runs[node->id] = assumed_runs(node);
        result.has_guesses |= node->graph->owner != NULL;
    }
    return result;
}

static qt_status trace(qt_arena *arena, const qt_plan *plan, const qt_batch *batches, size_t count,
                       qt_workload *workload, qt_error *error) {
    QT_SCRATCH(scratch);
    const qt_program *program = NULL;
    QT_TRY(qt_program_create(&scratch, plan->model, &program, error));
    for (size_t index = 0; index < count; index++) {
        qt_profile profile = qt_profile_create(arena, plan->model, &plan->layers);
        QT_TRY(qt_profile_run(&profile, program, batches[index].inputs, error));
        qt_traced_run run = empty_run(arena, plan->model, profile.shapes);
        for (size_t id = 0; id < plan->model->node_count; id++) {
            run.runs[id] = (double)profile.nodes[id].runs;
        }
        QT_PUSH(arena, workload->runs, run);
    }
    return QT_OK;
}

qt_workload qt_find_workload(qt_arena *arena, const qt_plan *plan, const qt_batch *batches,
                             size_t count) {
    qt_workload workload = {0};
    count = qt_continues_text(plan) ? 0 : count;
    inference first = infer(arena, plan, count ? batches : NULL);
    qt_error ignored; /* guesses will do for a model that cannot be run */
    if (first.has_guesses && count &&
        trace(arena, plan, batches, QT_MIN(count, MAX_RUN), &workload, &ignored) == QT_OK) {
        return workload;
    }
    workload = (qt_workload){.is_assumed = first.has_guesses || (first.has_open_inputs && !count)};
    QT_PUSH(arena, workload.runs, first.run);
    for (size_t index = 1; first.has_open_inputs && index < QT_MIN(count, MAX_INFERRED); index++) {
        QT_PUSH(arena, workload.runs, infer(arena, plan, &batches[index]).run);
    }
    return workload;
}
