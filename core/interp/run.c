/* Follows a schedule. A tensor is released after its last reader, and the allocator hands its
 * memory to the next one. */
#include "core/graph/constant.h"
#include "core/interp/steps.h"
#include "core/ops/invoke.h"

static qt_status run_routine(qt_workspace *work, const qt_routine *routine, const qt_tensor *inputs,
                             qt_tensor *outputs);

static qt_status run_body(qt_call *call, const qt_graph *graph, const qt_tensor *inputs,
                          qt_tensor *outputs) {
    const qt_running *running = call->interpreter;
    qt_routine *const *body = running->instruction->bodies.items;
    while ((*body)->graph != graph) {
        body++;
    }
    qt_workspace inner = *running->work;
    inner.trips = call->trips;
    if (inner.tap && inner.tap->enter) {
        inner.tap->enter(inner.tap->context, graph, inputs);
    }
    return run_routine(&inner, *body, inputs, outputs);
}

/* Only the first two inputs are ever worked on in place. */
static unsigned find_spent(const qt_workspace *work, const qt_instruction *instruction,
                           size_t count) {
    unsigned spent = 0;
    for (size_t index = 0; index < QT_MIN(count, 2); index++) {
        size_t slot = instruction->inputs[index].slot;
        if (qt_dies_at(instruction, slot) && qt_tensor_is_sole(&work->slots[slot])) {
            spent |= 1U << index;
        }
    }
    return spent;
}

static qt_status supply_constant(qt_call *call, size_t index) {
    qt_tensor *elements = qt_call_temporary(call);
    call->inputs[index] = elements;
    return qt_constant_aligned(call->node->inputs.items[index], elements, call->error);
}

/* A node that gets a substitute for a packed weight runs as if it had never been prepared. */
static qt_status intercept_inputs(const qt_tap *tap, const qt_instruction *instruction,
                                  qt_call *call) {
    qt_preparation packed = {.consumed = instruction->consumed};
    qt_tensor *substitutes = qt_arena_tensors(call->scratch, call->input_count);
    for (size_t index = 0; index < call->input_count; index++) {
        if (call->inputs[index]) {
            QT_TRY(tap->intercept(tap->context, call->node, index, call->inputs[index],
                                  &substitutes[index], call->error));
        }
        if (substitutes[index].dtype) {
            call->inputs[index] = &substitutes[index];
            call->state = qt_is_consumed(&packed, index) ? NULL : call->state;
        }
    }
    for (size_t index = 0; !call->state && index < call->input_count; index++) {
        if (qt_is_consumed(&packed, index) && !substitutes[index].dtype) {
            QT_TRY(supply_constant(call, index));
        }
    }
    return QT_OK;
}

static qt_status supply_inputs(qt_workspace *work, const qt_instruction *instruction,
                               qt_call *call) {
    bool is_intercepted = qt_is_intercepted(work, instruction->node);
    for (size_t index = 0; index < call->input_count; index++) {
        if (index || !instruction->takes_nhwc || is_intercepted) {
            QT_TRY(qt_restore_nchw(work, instruction->inputs[index].slot));
        }
        call->inputs[index] = qt_fetch(work, instruction->inputs[index]);
        if (instruction->inputs[index].streamed) {
            QT_TRY(supply_constant(call, index));
        }
    }
    if (is_intercepted) {
        QT_TRY(intercept_inputs(work->tap, instruction, call));
    } else {
        call->spent = find_spent(work, instruction, call->input_count);
    }
    /* Other types are widened and rounded around each operator. */
    if (qt_call_input(call, 0) && call->inputs[0]->dtype == QT_FLOAT32) {
        call->find_epilogue = qt_find_epilogue;
        call->reads_nhwc = work->holds_nhwc[instruction->inputs[0].slot];
        call->prefers_nhwc = !is_intercepted && qt_prefers_nhwc(work, instruction);
    }
    return QT_OK;
}

static void evict_constants(const qt_instruction *instruction) {
    for (size_t index = 0; index < instruction->node->inputs.count; index++) {
        if (instruction->inputs[index].constant) {
            qt_tensor_evict(instruction->inputs[index].constant);
        }
    }
}

/* Sets `*fused_count` to how many of the next instructions have run as its epilogue. */
static qt_status run_instruction(qt_workspace *work, const qt_instruction *instruction,
                                 int *fused_count) {
    QT_SCRATCH(scratch);
    qt_running running = {work, instruction};
    qt_call call = qt_call_create(instruction->op, instruction->node, &scratch, work->error);
    call.state = instruction->state;
    call.run_graph = run_body;
    call.interpreter = &running;
    call.is_noiseless = work->tap && work->tap->is_noiseless;
    call.trips = work->trips ? work->trips : call.trips;
    QT_TRY(supply_inputs(work, instruction, &call));
    QT_TRY(qt_invoke(&call));
    if (work->precomputed->largest_streamed) {
        evict_constants(instruction);
    }
    *fused_count = running.epilogue.count;
    const qt_instruction *last = instruction;
    qt_release_slots(work, last->dying);
    for (int step = 0; step < *fused_count; step++) {
        last = last->next_fused;
        qt_release_slots(work, last->dying);
    }
    if (work->tap && work->tap->ran) {
        work->tap->ran(work->tap->context, instruction->node);
    }
    for (size_t index = 0; index < call.output_count; index++) {
        bool is_seen = !index && running.epilogue.watched[*fused_count];
        QT_TRY(qt_publish(work, is_seen ? NULL : last->node->outputs.items[index],
                          last->outputs[index], &call.outputs[index], !index && call.writes_nhwc));
    }
    return QT_OK;
}

static qt_status run_routine(qt_workspace *work, const qt_routine *routine, const qt_tensor *inputs,
                             qt_tensor *outputs) {
    for (size_t index = 0; index < routine->inputs.count; index++) {
        qt_tensor input = qt_tensor_aligned(&inputs[index]);
        QT_TRY(qt_publish(work, routine->inputs.items[index], routine->input_slots[index], &input,
                          false));
    }
    for (size_t index = routine->reversed.count; index-- > 0;) {
        int fused_count = 0;
        QT_TRY(run_instruction(work, routine->reversed.items[index], &fused_count));
        index -= (size_t)fused_count;
    }
    for (size_t index = 0; outputs && index < routine->outputs.count; index++) {
        QT_TRY(qt_restore_nchw(work, routine->results[index].slot));
        outputs[index] = qt_tensor_share(qt_fetch(work, routine->results[index]));
    }
    qt_release_slots(work, routine->dying);
    return QT_OK;
}

qt_status qt_program_run(const qt_program *program, const qt_tensor *inputs, qt_tensor *outputs,
                         const qt_tap *tap, qt_error *error) {
    QT_SCRATCH(arena);
    qt_workspace work = {qt_arena_tensors(&arena, program->slot_count),
                         QT_NEW_ARRAY(&arena, bool, program->slot_count), tap, error,
                         program->precomputed};
    return run_routine(&work, program->routine, inputs, outputs);
}
