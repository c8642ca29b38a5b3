/* Follows a schedule. A tensor is released after its last reader, and the allocator hands its
 * memory to the next one. */
#include "core/interp/schedule.h"

#include "core/ops/invoke.h"

typedef struct {
    qt_tensor *slots;
    const qt_tap *tap;
    qt_error *error;
    int64_t *trips; /* NULL outside subgraphs */
} workspace;

typedef struct {
    workspace *work;
    const qt_instruction *instruction;
} running_instruction;

static const qt_tensor *fetch(const workspace *work, qt_operand operand) {
    if (operand.constant) {
        return operand.constant;
    }
    return operand.slot ? &work->slots[operand.slot] : NULL;
}

/* Takes over the tensor. */
static qt_status publish(workspace *work, const qt_value *value, size_t slot, qt_tensor *tensor) {
    qt_status status = QT_OK;
    if (work->tap && work->tap->see && value) {
        status = work->tap->see(work->tap->context, value, tensor, work->error);
    }
    if (slot) {
        qt_tensor_release(&work->slots[slot]);
        work->slots[slot] = qt_tensor_share(tensor);
    }
    qt_tensor_release(tensor);
    return status;
}

static void release(workspace *work, qt_slots dying) {
    for (size_t index = 0; index < dying.count; index++) {
        qt_tensor_release(&work->slots[dying.items[index]]);
    }
}

static qt_status run_routine(workspace *work, const qt_routine *routine, const qt_tensor *inputs,
                             qt_tensor *outputs);

static qt_status run_body(qt_call *call, const qt_graph *graph, const qt_tensor *inputs,
                          qt_tensor *outputs) {
    const running_instruction *running = call->interpreter;
    qt_routine *const *body = running->instruction->bodies.items;
    while ((*body)->graph != graph) {
        body++;
    }
    workspace inner = *running->work;
    inner.trips = call->trips;
    return run_routine(&inner, *body, inputs, outputs);
}

/* Only the first two inputs are ever worked on in place. */
static unsigned find_spent(const workspace *work, const qt_instruction *instruction, size_t count) {
    unsigned spent = 0;
    for (size_t index = 0; index < QT_MIN(count, 2); index++) {
        size_t slot = instruction->inputs[index].slot;
        for (size_t dying = 0; dying < instruction->dying.count; dying++) {
            if (instruction->dying.items[dying] == slot && qt_tensor_is_sole(&work->slots[slot])) {
                spent |= 1U << index;
            }
        }
    }
    return spent;
}

static qt_status run_instruction(workspace *work, const qt_instruction *instruction,
                                 qt_arena *scratch) {
    const qt_node *node = instruction->node;
    running_instruction running = {work, instruction};
    qt_call call = qt_call_create(instruction->op, node, scratch, work->error);
    call.state = instruction->state;
    call.spent = find_spent(work, instruction, call.input_count);
    call.run_graph = run_body;
    call.interpreter = &running;
    call.trips = work->trips ? work->trips : call.trips;
    for (size_t index = 0; index < call.input_count; index++) {
        call.inputs[index] = fetch(work, instruction->inputs[index]);
    }
    QT_TRY(qt_invoke(&call));
    release(work, instruction->dying);
    if (work->tap && work->tap->ran) {
        work->tap->ran(work->tap->context, node);
    }
    for (size_t index = 0; index < call.output_count; index++) {
        QT_TRY(publish(work, node->outputs.items[index], instruction->outputs[index],
                       &call.outputs[index]));
    }
    return QT_OK;
}

static qt_status run_routine(workspace *work, const qt_routine *routine, const qt_tensor *inputs,
                             qt_tensor *outputs) {
    for (size_t index = 0; index < routine->inputs.count; index++) {
        qt_tensor input = qt_tensor_aligned(&inputs[index]);
        QT_TRY(publish(work, routine->inputs.items[index], routine->input_slots[index], &input));
    }
    for (size_t index = routine->reversed.count; index-- > 0;) {
        qt_arena scratch = {0};
        qt_status status = run_instruction(work, routine->reversed.items[index], &scratch);
        qt_arena_free(&scratch);
        QT_TRY(status);
    }
    for (size_t index = 0; outputs && index < routine->outputs.count; index++) {
        outputs[index] = qt_tensor_share(fetch(work, routine->results[index]));
    }
    release(work, routine->dying);
    return QT_OK;
}

qt_status qt_program_run(const qt_program *program, const qt_tensor *inputs, qt_tensor *outputs,
                         const qt_tap *tap, qt_error *error) {
    qt_arena arena = {0};
    workspace work = {qt_arena_tensors(&arena, program->slot_count), tap, error};
    qt_status status = run_routine(&work, program->routine, inputs, outputs);
    qt_arena_free(&arena);
    return status;
}
