#include "core/improve/sweep.h"

#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/improve/simulate.h"
#include "core/interp/program.h"
#include "core/ops/invoke.h"
#include "core/ops/registry.h"

#include <stdlib.h>

enum {
    EXACT,
    NOISY,
    /* A node's input and output, a residual beside them, and as much again for an algorithm. */
    LIVE_TENSORS = 4,
};

struct qt_sweep {
    qt_arena *arena;
    const qt_plan *plan;
    qt_sample sample;
    int tracks;
    qt_tensor **values[2];           /* by track and value id: a tensor for each feed */
    const qt_activation **at_source; /* by value id: how its producer rounds it */
    const qt_node **last_reader;     /* by value id: a node of the main graph */
    const qt_program *whole;         /* made when a node with subgraphs first needs it */
};

qt_sample qt_sweep_sample(const qt_sweep *sweep) {
    return sweep->sample;
}

const qt_tensor *qt_sweep_exact(const qt_sweep *sweep, const qt_value *value) {
    return sweep->values[EXACT][value->id];
}

const qt_tensor *qt_sweep_noisy(const qt_sweep *sweep, const qt_value *value) {
    return sweep->values[NOISY][value->id];
}

static qt_status round_in_place(const qt_activation *activation, qt_tensor *tensor,
                                qt_error *error) {
    qt_tensor rounded = {0};
    QT_TRY(activation ? qt_round_activation(activation, tensor, &rounded, error)
                      : qt_round_dynamically(tensor, &rounded, error));
    qt_tensor_replace(tensor, rounded);
    return QT_OK;
}

static qt_roundings roundings_of(const qt_sweep *sweep, const qt_node *node, const qt_value *value,
                                 size_t input) {
    const qt_step *step = &sweep->plan->steps[node->id];
    const qt_activation *source = sweep->at_source[value->id];
    const qt_activation *wanted = step->is_integer ? step->inputs[input] : NULL;
    qt_roundings found = {0};
    /* Rounding commutes with moving values, and can wait until the scale is final. */
    if (wanted && wanted == source && !step->layer && step->outputs[0] &&
        step->outputs[0]->leader == wanted->leader) {
        return found;
    }
    if (source && source != wanted) {
        found.items[found.count++] = source;
    }
    bool is_dynamic =
        step->layer && step->layer->mode == QT_MODE_DYNAMIC && input == step->layer->data_index;
    if (wanted || is_dynamic) {
        found.items[found.count++] = wanted;
    }
    return found;
}

qt_roundings qt_sweep_roundings(const qt_sweep *sweep, const qt_node *node, size_t input) {
    return roundings_of(sweep, node, node->inputs.items[input], input);
}

static qt_status round_read(const qt_sweep *sweep, const qt_node *node, const qt_value *value,
                            size_t input, qt_tensor *tensor, qt_error *error) {
    qt_roundings roundings = roundings_of(sweep, node, value, input);
    for (size_t index = 0; index < roundings.count; index++) {
        QT_TRY(round_in_place(roundings.items[index], tensor, error));
    }
    return QT_OK;
}

qt_status qt_sweep_round(const qt_sweep *sweep, const qt_node *node, size_t input,
                         const qt_tensor *noisy, qt_tensor *rounded, qt_error *error) {
    *rounded = qt_tensor_share(noisy);
    return round_read(sweep, node, node->inputs.items[input], input, rounded, error);
}

/* One node made ready for many feeds. */
typedef struct {
    const qt_sweep *sweep;
    const qt_node *node;
    int track;
    qt_values reads;      /* its inputs, or for a slice, all the computed values that it reads */
    qt_tensor *constants; /* by input; the last is for a bias that the node does not list */
    const qt_op *op;
    qt_preparation preparation;
    const qt_program *slice;
    qt_tensor *outputs;
} node_run;

static qt_status decode_weight(const qt_weight *weight, qt_tensor *values, qt_error *error) {
    qt_tensor floats = {0};
    QT_TRY(qt_decoded_weight(weight, &floats, error));
    qt_tensor_release(values);
    qt_status status = qt_tensor_cast(&floats, weight->value->constant.dtype, values, error);
    qt_tensor_release(&floats);
    return status;
}

static qt_status take_new_bias(const qt_layer *layer, qt_tensor *bias, qt_error *error) {
    if (!layer->new_bias.data) {
        return QT_OK;
    }
    qt_tensor_release(bias);
    return qt_tensor_cast(&layer->new_bias, layer->stored->constant.dtype, bias, error);
}

static qt_status take_planned_constants(node_run *run, qt_error *error) {
    const qt_node *node = run->node;
    const qt_layer *layer = run->sweep->plan->steps[node->id].layer;
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_node *source =
            node->inputs.items[index] ? node->inputs.items[index]->producer : NULL;
        const qt_layer *before = source ? run->sweep->plan->steps[source->id].layer : NULL;
        if (before && before->bias_node == node) {
            return take_new_bias(before, &run->constants[1 - index], error);
        }
    }
    if (!layer || !layer->weight) {
        return QT_OK;
    }
    QT_TRY(decode_weight(layer->weight, &run->constants[layer->weight_index], error));
    if (layer->recurrent_weight) {
        return decode_weight(layer->recurrent_weight, &run->constants[2], error);
    }
    return layer->bias_node ? QT_OK : take_new_bias(layer, &run->constants[2], error);
}

static size_t input_count(const node_run *run) {
    size_t count = run->reads.count;
    return count + (run->constants[count].dtype != QT_UNDEFINED);
}

static qt_call start_call(const node_run *run, qt_arena *scratch, qt_error *error) {
    qt_call call = qt_call_create(run->op, run->node, scratch, error);
    call.input_count = input_count(run);
    call.inputs = QT_NEW_ARRAY(scratch, const qt_tensor *, call.input_count);
    call.state = run->preparation.state;
    for (size_t index = 0; index < call.input_count; index++) {
        call.inputs[index] = run->constants[index].data ? &run->constants[index] : NULL;
    }
    return call;
}

static qt_status prepare_operator(qt_arena *arena, node_run *run, qt_error *error) {
    run->reads = run->node->inputs;
    run->constants = qt_arena_tensors(arena, run->reads.count + 1);
    for (size_t index = 0; index < run->reads.count; index++) {
        if (qt_value_constant(run->reads.items[index])) {
            run->constants[index] = qt_tensor_aligned(&run->reads.items[index]->constant);
        }
    }
    if (run->track == NOISY) {
        QT_TRY(take_planned_constants(run, error));
    }
    QT_TRY(qt_op_for_node(run->node, &run->op, error));
    if (!run->op->prepare) {
        return QT_OK;
    }
    qt_call call = start_call(run, arena, error);
    run->preparation.arena = arena;
    return qt_invoke_prepare(&call, &run->preparation);
}

static qt_status prepare_slice(qt_arena *arena, qt_sweep *sweep, node_run *run, qt_error *error) {
    const qt_model *model = sweep->plan->model;
    if (!sweep->whole) {
        QT_TRY(qt_program_create(sweep->arena, model, &sweep->whole, error));
    }
    for (size_t id = 0; id < model->values.count; id++) {
        if (sweep->values[run->track][id]) {
            QT_PUSH(arena, run->reads, model->values.items[id]);
        }
    }
    qt_values wanted = {0};
    for (size_t index = 0; index < run->node->outputs.count; index++) {
        if (run->node->outputs.items[index]) {
            QT_PUSH(arena, wanted, run->node->outputs.items[index]);
        }
    }
    run->constants = qt_arena_tensors(arena, run->reads.count + 1);
    return qt_program_slice(arena, sweep->whole, run->reads, wanted, &run->slice, error);
}

static qt_status run_feed_in(qt_arena *scratch, const node_run *run, size_t feed, qt_error *error) {
    const qt_node *node = run->node;
    qt_tensor *inputs = qt_arena_tensors(scratch, run->reads.count);
    for (size_t index = 0; index < run->reads.count; index++) {
        const qt_value *value = run->reads.items[index];
        if (value && !run->constants[index].data) {
            inputs[index] = qt_tensor_share(&run->sweep->values[run->track][value->id][feed]);
        }
        if (value && inputs[index].data && run->track == NOISY) {
            QT_TRY(round_read(run->sweep, node, value, index, &inputs[index], error));
        }
    }
    qt_tensor *results = qt_arena_tensors(scratch, node->outputs.count);
    if (run->slice) {
        QT_TRY(qt_program_run(run->slice, inputs, results, NULL, error));
    } else {
        qt_call call = start_call(run, scratch, error);
        for (size_t index = 0; index < run->reads.count; index++) {
            call.inputs[index] = inputs[index].data ? &inputs[index] : call.inputs[index];
        }
        QT_TRY(qt_invoke(&call));
        results = call.outputs;
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            run->outputs[feed * node->outputs.count + index] = qt_tensor_share(results);
        }
        results += node->outputs.items[index] || !run->slice; /* a slice skips absent outputs */
    }
    return QT_OK;
}

static qt_status run_feed(void *context, size_t feed, qt_error *error) {
    qt_arena scratch = {0};
    qt_status status = run_feed_in(&scratch, context, feed, error);
    qt_arena_free(&scratch);
    return status;
}

qt_status qt_sweep_run(qt_arena *arena, qt_sweep *sweep, const qt_node *node, bool is_noisy,
                       size_t count, qt_tensor **outputs, qt_error *error) {
    node_run run = {.sweep = sweep, .node = node, .track = is_noisy ? NOISY : EXACT};
    *outputs = run.outputs = qt_arena_tensors(arena, count * node->outputs.count);
    qt_arena scratch = {0};
    qt_status status = qt_node_has_subgraph(node) ? prepare_slice(&scratch, sweep, &run, error)
                                                  : prepare_operator(&scratch, &run, error);
    if (status == QT_OK) {
        status = qt_parallel_try(count, run_feed, &run, error);
    }
    qt_arena_free(&scratch);
    return status;
}

static void drop(qt_sweep *sweep, int track, size_t id) {
    qt_tensor *tensors = sweep->values[track][id];
    for (size_t feed = 0; tensors && feed < sweep->sample.count; feed++) {
        qt_tensor_release(&tensors[feed]);
    }
    free(tensors);
    sweep->values[track][id] = NULL;
}

static void drop_all(void *object) {
    qt_sweep *sweep = object;
    for (size_t id = 0; id < sweep->plan->model->values.count; id++) {
        drop(sweep, EXACT, id);
        drop(sweep, NOISY, id);
    }
}

static void hold(qt_sweep *sweep, int track, const qt_value *value, size_t feed,
                 const qt_tensor *tensor) {
    if (value && sweep->last_reader[value->id]) {
        qt_tensor **tensors = &sweep->values[track][value->id];
        *tensors = *tensors ? *tensors : qt_allocate(sweep->sample.count, sizeof **tensors);
        (*tensors)[feed] = qt_tensor_share(tensor);
    }
}

static const qt_node *outermost(const qt_node *node) {
    while (node->graph->owner) {
        node = node->graph->owner;
    }
    return node;
}

static void note_reads(qt_sweep *sweep, const qt_values *values, const qt_node *reader) {
    for (size_t index = 0; index < values->count; index++) {
        if (values->items[index]) {
            sweep->last_reader[values->items[index]->id] = outermost(reader);
        }
    }
}

/* Returns the last layer that has a weight to improve; nothing after it needs to run. */
static const qt_node *survey(qt_sweep *sweep) {
    const qt_node *last = NULL;
    for (size_t position = 0; position < sweep->plan->nodes.count; position++) {
        const qt_node *node = sweep->plan->nodes.items[position];
        const qt_step *step = &sweep->plan->steps[node->id];
        note_reads(sweep, &node->inputs, node);
        for (size_t index = 0; index < node->attributes.count; index++) {
            if (node->attributes.items[index].graph) {
                note_reads(sweep, &node->attributes.items[index].graph->outputs, node);
            }
        }
        for (size_t index = 0; index < node->outputs.count; index++) {
            if (step->outputs[index]) {
                sweep->at_source[step->outputs[index]->value->id] = step->outputs[index];
            }
        }
        last = step->layer && step->layer->weight && !node->graph->owner ? node : last;
    }
    return last;
}

static void drop_dead(qt_sweep *sweep, int track, const qt_node *node) {
    bool captures = qt_node_has_subgraph(node);
    const qt_values *candidates = captures ? &sweep->plan->model->values : &node->inputs;
    for (size_t index = 0; index < candidates->count; index++) {
        const qt_value *value = candidates->items[index];
        if (value && sweep->last_reader[value->id] == node) {
            drop(sweep, track, value->id);
        }
    }
}

static qt_status advance(qt_sweep *sweep, int track, const qt_node *node, qt_error *error) {
    qt_arena scratch = {0};
    qt_tensor *outputs = NULL;
    size_t width = node->outputs.count;
    qt_status status =
        qt_sweep_run(&scratch, sweep, node, track == NOISY, sweep->sample.count, &outputs, error);
    for (size_t index = 0; status == QT_OK && index < sweep->sample.count * width; index++) {
        hold(sweep, track, node->outputs.items[index % width], index / width, &outputs[index]);
    }
    qt_arena_free(&scratch);
    drop_dead(sweep, track, node);
    return status;
}

static void hold_inputs(qt_sweep *sweep) {
    qt_values inputs = qt_graph_feed_inputs(sweep->arena, sweep->plan->model->graph);
    for (size_t feed = 0; feed < sweep->sample.count; feed++) {
        for (size_t index = 0; index < inputs.count; index++) {
            for (int track = 0; track < sweep->tracks; track++) {
                hold(sweep, track, inputs.items[index], feed,
                     &sweep->sample.feeds[feed].inputs[index]);
            }
        }
    }
}

static qt_status sweep_nodes(qt_sweep *sweep, const qt_sweep_visitor *visitor, qt_error *error) {
    const qt_node *last = survey(sweep);
    hold_inputs(sweep);
    size_t done = 0;
    for (const qt_node *node = sweep->plan->model->graph->first; last; node = node->next) {
        qt_progress(visitor->label, done++, sweep->plan->nodes.count);
        qt_arena scratch = {0};
        qt_status status = visitor->visit(visitor->context, sweep, node, &scratch, error);
        qt_arena_free(&scratch);
        if (status != QT_OK || node == last) {
            return status;
        }
        for (int track = 0; track < sweep->tracks; track++) {
            QT_TRY(advance(sweep, track, node, error));
        }
    }
    return QT_OK;
}

qt_status qt_sweep_plan(const qt_fitting *fitting, const qt_sweep_visitor *visitor,
                        qt_error *error) {
    qt_arena arena = {0};
    const qt_plan *plan = fitting->plan;
    size_t value_count = plan->model->values.count;
    int tracks = visitor->is_exact_only ? 1 : 2;
    uint64_t feed_bytes = fitting->judge->largest_value * LIVE_TENSORS * (uint64_t)tracks + 1;
    size_t count = (uint64_t)plan->qconfig->calibration.work_bytes / feed_bytes;
    qt_sweep sweep = {
        .arena = &arena,
        .plan = plan,
        .sample = qt_sample_part(&arena, fitting->judge->sample,
                                 visitor->max_feeds ? QT_MIN(count, visitor->max_feeds) : count),
        .tracks = tracks,
        .values = {QT_NEW_ARRAY(&arena, qt_tensor *, value_count),
                   QT_NEW_ARRAY(&arena, qt_tensor *, value_count)},
        .at_source = QT_NEW_ARRAY(&arena, const qt_activation *, value_count),
        .last_reader = QT_NEW_ARRAY(&arena, const qt_node *, value_count),
    };
    qt_arena_defer(&arena, drop_all, &sweep);
    qt_status status = sweep_nodes(&sweep, visitor, error);
    qt_progress_end();
    qt_arena_free(&arena);
    return status;
}
