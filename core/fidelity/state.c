#include "core/fidelity/state.h"

#include "core/fidelity/kinds/metrics.h"
#include "core/tensor/cast.h"

#include <math.h>

struct qt_own_state {
    const qt_task_spec *task;
    qt_tensor *expected; /* by output, like the next */
    qt_tensor *actual;
};

qt_own_state *qt_own_state_create(qt_arena *arena, const qt_task_spec *task) {
    qt_own_state *state = QT_NEW(arena, qt_own_state);
    *state = (qt_own_state){task, qt_arena_tensors(arena, task->count),
                            qt_arena_tensors(arena, task->count)};
    return state;
}

static void add_error(const qt_tensor *expected, const qt_tensor *actual, qt_tensor *input) {
    if (!qt_is_float(input->dtype) || !qt_is_comparable(expected, input) ||
        !qt_is_comparable(actual, input)) {
        return;
    }
    QT_SCRATCH(scratch);
    float *values = qt_floats_of(&scratch, input);
    const float *wanted = qt_floats_of(&scratch, expected);
    const float *given = qt_floats_of(&scratch, actual);
    bool has_begun = false;
    for (int64_t index = 0; index < qt_tensor_count(input); index++) {
        has_begun |= values[index] != 0;
        values[index] =
            isfinite(wanted[index]) ? values[index] - wanted[index] + given[index] : values[index];
    }
    qt_tensor own = {0};
    qt_error ignored; /* it is the size of a tensor that exists */
    if (has_begun && qt_tensor_create(&own, input->dtype, input->shape, &ignored) == QT_OK) {
        qt_store_floats(&own, 0, qt_tensor_count(input), values);
        qt_tensor_replace(input, own);
    }
}

const qt_tensor *qt_own_state_inputs(qt_arena *arena, const qt_own_state *state,
                                     const qt_batch *batch) {
    qt_tensor *inputs = qt_arena_tensors(arena, batch->input_count);
    for (size_t index = 0; index < batch->input_count; index++) {
        inputs[index] = qt_tensor_share(&batch->inputs[index]);
    }
    for (size_t index = 0; index < state->task->count; index++) {
        int64_t input = state->task->outputs[index].feeds;
        if (input != QT_NO_INDEX) {
            add_error(&state->expected[index], &state->actual[index], &inputs[input]);
        }
    }
    return inputs;
}

void qt_own_state_advance(qt_own_state *state, const qt_tensor *expected, const qt_tensor *actual) {
    for (size_t index = 0; index < state->task->count; index++) {
        if (state->task->outputs[index].feeds != QT_NO_INDEX) {
            qt_tensor_replace(&state->expected[index], qt_tensor_share(&expected[index]));
            qt_tensor_replace(&state->actual[index], qt_tensor_share(&actual[index]));
        }
    }
}
