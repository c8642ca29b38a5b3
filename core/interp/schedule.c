/* Walks back from the wanted values. The first reader met is the last to run, which gives each
 * value's lifetime along with the nodes that are needed. */
#include "core/interp/schedule.h"

#include "core/base/files/spill.h"
#include "core/base/threads.h"
#include "core/graph/constant.h"
#include "core/interp/epilogue_fusion.h"

typedef struct {
    size_t slot;
    bool is_given;
    bool is_watched;

    bool is_defined; /* something will fill its slot */
    qt_tensor *aligned;
} value_notes;

/* A routine that is being scheduled, and the list that its values join when they are first met. */
typedef struct frame {
    struct frame *outer;
    const qt_graph *graph;
    qt_slots *dying;
    qt_nodes needed; /* a heap, with the node that runs last on top */
} frame;

typedef struct {
    qt_arena *arena;
    qt_arena *scratch;
    const qt_precomputed *precomputed;
    void *notes; /* a tree over value ids, so that a small slice of a large graph is cheap */
    qt_values slotted;
    qt_status status;
    qt_error *error;
} scheduler;

static value_notes *notes_of(scheduler *work, const qt_value *value) {
    enum {
        BRANCHES = 32
    };
    void **branch = &work->notes;
    size_t path = value->id / BRANCHES;
    for (size_t left = work->precomputed->model->values.count; left > BRANCHES;) {
        *branch = *branch ? *branch : QT_NEW_ARRAY(work->scratch, void *, BRANCHES);
        left = (left + BRANCHES - 1) / BRANCHES;
        branch = (void **)*branch + path % BRANCHES;
        path /= BRANCHES;
    }
    *branch = *branch ? *branch : QT_NEW_ARRAY(work->scratch, value_notes, BRANCHES);
    return (value_notes *)*branch + value->id % BRANCHES;
}

static bool runs_after(const scheduler *work, const qt_node *a, const qt_node *b) {
    return work->precomputed->positions[a->id] > work->precomputed->positions[b->id];
}

static void push_needed(scheduler *work, qt_nodes *heap, qt_node *node) {
    size_t at = heap->count;
    QT_PUSH(work->scratch, *heap, node);
    for (; at && runs_after(work, node, heap->items[(at - 1) / 2]); at = (at - 1) / 2) {
        heap->items[at] = heap->items[(at - 1) / 2];
    }
    heap->items[at] = node;
}

static const qt_node *pop_needed(const scheduler *work, qt_nodes *heap) {
    const qt_node *top = heap->items[0];
    qt_node *moved = heap->items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child +=
            child + 1 < heap->count && runs_after(work, heap->items[child + 1], heap->items[child]);
        if (!runs_after(work, heap->items[child], moved)) {
            break;
        }
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = moved;
    return top;
}

/* NULL if the value has to be computed. */
static const qt_tensor *constant_for(scheduler *work, const qt_value *value) {
    value_notes *notes = notes_of(work, value);
    const qt_tensor *fixed = &work->precomputed->fixed[value->id];
    if (notes->is_given) {
        return NULL;
    }
    if (!fixed->data && !notes->aligned && qt_value_is_stored(value)) {
        notes->aligned = qt_arena_tensors(work->arena, 1);
        if (work->status == QT_OK) {
            work->status = qt_constant_aligned(value, notes->aligned, work->error);
        }
        qt_tensor_hold(notes->aligned);
    }
    return fixed->data ? fixed : notes->aligned;
}

static qt_operand need(scheduler *work, frame *place, qt_value *value) {
    const qt_tensor *constant = constant_for(work, value);
    value_notes *notes = notes_of(work, value);
    if (!constant && !notes->slot) {
        QT_PUSH(work->scratch, work->slotted, value);
        notes->slot = work->slotted.count;
        /* A body may run many times: what comes from outside it dies with its owner. */
        while (place->outer && (notes->is_given || place->graph != value->graph)) {
            place = place->outer;
        }
        QT_PUSH(work->arena, *place->dying, notes->slot);
        /* A slice of a subgraph also computes the constants that are streamed outside it. */
        if (value->producer && !notes->is_given &&
            (place->graph == value->graph || work->precomputed->is_invariant[value->id])) {
            push_needed(work, &place->needed, value->producer);
        }
    }
    return (qt_operand){constant, notes->slot};
}

static size_t define(scheduler *work, const qt_value *value) {
    notes_of(work, value)->is_defined = true;
    return notes_of(work, value)->slot;
}

static bool is_needed(scheduler *work, const qt_value *output) {
    return output && notes_of(work, output)->slot && !notes_of(work, output)->is_given;
}

static qt_routine *schedule_routine(scheduler *work, frame *outer, const qt_graph *graph,
                                    qt_values inputs, qt_values outputs);

/* NULL unless a group ends here, and nothing inside it is given or watched. */
static const qt_fusion *usable_fusion(scheduler *work, const qt_node *node) {
    const qt_fusion *fusion = work->precomputed->fusions.ending_at[node->id];
    for (size_t index = 0; fusion && index < fusion->hidden.count; index++) {
        const value_notes *notes = notes_of(work, fusion->hidden.items[index]);
        if (notes->is_given || notes->is_watched) {
            return NULL;
        }
    }
    return fusion;
}

static qt_instruction *schedule_node(scheduler *work, frame *place, const qt_node *last) {
    const qt_precomputed *precomputed = work->precomputed;
    const qt_fusion *fusion = usable_fusion(work, last);
    const qt_node *node = fusion ? &fusion->node : last;
    qt_preparation preparation =
        fusion ? *fusion->preparation : precomputed->preparations[node->id];
    qt_instruction *instruction = QT_NEW(work->arena, qt_instruction);
    *instruction = (qt_instruction){
        .node = node,
        .op = fusion ? fusion->op : precomputed->ops[node->id],
        .state = preparation.state,
        .consumed = preparation.consumed,
        .takes_nhwc = preparation.takes_nhwc,
        .inputs = QT_NEW_ARRAY(work->arena, qt_operand, node->inputs.count),
        .outputs = QT_NEW_ARRAY(work->arena, size_t, node->outputs.count),
    };
    place->dying = &instruction->dying;
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (is_needed(work, node->outputs.items[index])) {
            instruction->outputs[index] = define(work, node->outputs.items[index]);
        }
    }
    for (size_t index = 0; index < node->inputs.count; index++) {
        qt_value *input = node->inputs.items[index];
        if (input && qt_is_consumed(&preparation, index)) {
            instruction->inputs[index].constant = &precomputed->fixed[input->id];
        } else if (input && precomputed->is_streamed[node->id] && qt_value_is_stored(input) &&
                   qt_constant_needs_copy(input)) {
            instruction->inputs[index] = (qt_operand){&input->constant, .streamed = input};
        } else if (input) {
            instruction->inputs[index] = need(work, place, input);
        }
    }
    for (size_t index = 0; index < node->attributes.count; index++) {
        const qt_graph *body = node->attributes.items[index].graph;
        if (body) {
            QT_PUSH(work->arena, instruction->bodies,
                    schedule_routine(work, place, body, body->inputs, body->outputs));
        }
    }
    return instruction;
}

static qt_values copy_values(qt_arena *arena, qt_values values) {
    return (qt_values){qt_arena_copy(arena, values.items, values.count, sizeof *values.items),
                       values.count, values.count};
}

static qt_routine *schedule_routine(scheduler *work, frame *outer, const qt_graph *graph,
                                    qt_values inputs, qt_values outputs) {
    qt_routine *routine = QT_NEW(work->arena, qt_routine);
    *routine = (qt_routine){
        .graph = graph,
        .inputs = copy_values(work->arena, inputs),
        .outputs = copy_values(work->arena, outputs),
        .input_slots = QT_NEW_ARRAY(work->arena, size_t, inputs.count),
        .results = QT_NEW_ARRAY(work->arena, qt_operand, outputs.count),
    };
    frame place = {outer, graph, &routine->dying};
    for (size_t index = 0; index < outputs.count; index++) {
        routine->results[index] = need(work, &place, outputs.items[index]);
    }
    for (const qt_node *last = NULL; place.needed.count;) {
        const qt_node *node = pop_needed(work, &place.needed);
        /* A node is in the heap once for each output that is needed. What one without an operator
         * would compute stays undefined. */
        if (node != last && work->precomputed->ops[node->id]) {
            QT_PUSH(work->arena, routine->reversed, schedule_node(work, &place, node));
        }
        last = node;
    }
    for (size_t index = 0; index < inputs.count; index++) {
        routine->input_slots[index] = define(work, inputs.items[index]);
    }
    return routine;
}

static qt_status check_defined(scheduler *work, qt_error *error) {
    for (size_t index = 0; index < work->slotted.count; index++) {
        const qt_value *value = work->slotted.items[index];
        if (!notes_of(work, value)->is_defined) {
            return QT_FAIL(error, QT_BAD_INPUT, "'%s' is needed but not given", value->name);
        }
    }
    return QT_OK;
}

static qt_status schedule(qt_arena *arena, const qt_precomputed *precomputed, const qt_graph *graph,
                          qt_values given, qt_values wanted, qt_values watched,
                          const qt_program **result, qt_error *error) {
    QT_SCRATCH(scratch);
    scheduler work = {
        .arena = arena, .scratch = &scratch, .precomputed = precomputed, .error = error};
    for (size_t index = 0; index < given.count; index++) {
        notes_of(&work, given.items[index])->is_given = true;
    }
    for (size_t index = 0; index < watched.count; index++) {
        notes_of(&work, watched.items[index])->is_watched = true;
    }
    qt_program *program = QT_NEW(arena, qt_program);
    program->precomputed = precomputed;
    program->routine = schedule_routine(&work, NULL, graph, given, wanted);
    program->slot_count = work.slotted.count + 1;
    qt_fuse_epilogues(program);
    *result = program;
    QT_TRY(work.status);
    return check_defined(&work, error);
}

static qt_status create(qt_arena *arena, const qt_model *model, bool fuses, qt_values watched,
                        const qt_program **program, qt_error *error) {
    qt_precomputed *precomputed = QT_NEW(arena, qt_precomputed);
    QT_TRY(qt_precompute(arena, model, fuses, precomputed, error));
    const qt_graph *graph = model->graph;
    return schedule(arena, precomputed, graph, qt_graph_data_inputs(arena, graph), graph->outputs,
                    watched, program, error);
}

qt_status qt_program_create(qt_arena *arena, const qt_model *model, const qt_program **program,
                            qt_error *error) {
    return create(arena, model, false, (qt_values){0}, program, error);
}

qt_status qt_program_create_fused(qt_arena *arena, const qt_model *model, qt_values watched,
                                  const qt_program **program, qt_error *error) {
    return create(arena, model, true, watched, program, error);
}

qt_status qt_program_slice(qt_arena *arena, const qt_program *whole, qt_values given,
                           qt_values wanted, const qt_program **slice, qt_error *error) {
    const qt_graph *graph = wanted.count ? wanted.items[0]->graph : whole->routine->graph;
    return schedule(arena, whole->precomputed, graph, given, wanted, (qt_values){0}, slice, error);
}

bool qt_program_runs_alone(const qt_program *program) {
    return program->precomputed->largest_streamed >
           qt_memory_budget() / 2 / (size_t)qt_thread_count();
}

qt_values qt_program_inputs(const qt_program *program) {
    return program->routine->inputs;
}

qt_values qt_program_outputs(const qt_program *program) {
    return program->routine->outputs;
}
