/* Running the quantized model on its own state.
 *
 * A batch holds the float model's state s. The quantized model gets s + (s' - s0), where s0 and s'
 * are what the two models gave for the batch before. In a stream s is s0, so that is its own state
 * exactly. Batches that were picked from streams pass their errors on in the same way, and so show
 * whether those build up. A state of all zeros starts a stream, and takes no error. */
#ifndef QT_FIDELITY_STATE_H
#define QT_FIDELITY_STATE_H

#include "core/fidelity/task.h"

/* Not for two threads. The arena owns it. */
typedef struct qt_own_state qt_own_state;
qt_own_state *qt_own_state_create(qt_arena *arena, const qt_task_spec *task);

/* The batch's inputs for the quantized model, which the arena owns. */
const qt_tensor *qt_own_state_inputs(qt_arena *arena, const qt_own_state *state,
                                     const qt_batch *batch);
/* Takes all outputs of both models, for the next batch. */
void qt_own_state_advance(qt_own_state *state, const qt_tensor *expected, const qt_tensor *actual);

#endif
