/* New batches made from the training ones, so that what is learned from a few is not their chance
 * features. They need no labels, since the float model tells what each should give. */
#ifndef QT_SIM_AUGMENT_H
#define QT_SIM_AUGMENT_H

#include "core/sim/state.h"

/* A batch of the graph's inputs, without outputs, that depends on the split and the seed alone. The
 * arena owns its tensors. */
qt_status qt_augment(qt_arena *arena, const qt_graph *graph, qt_split split, uint64_t seed,
                     qt_batch *batch, qt_error *error);

/* The same state for a sequential pass, with augmented batches after its own training ones, up to
 * `train_count` in all. It cannot be evaluated. The arena owns what is new. */
qt_status qt_sim_augment(qt_arena *arena, const qt_sim_state *sim, size_t train_count,
                         qt_sim_state *augmented, qt_error *error);

#endif
