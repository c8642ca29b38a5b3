/* The train and validation split of the retained samples. Algorithms fit to the training batches,
 * which come first, and the validation batches tell learning from memorizing. The arena owns a
 * split; the tensors stay the statistics'. */
#ifndef QT_SIM_SPLIT_H
#define QT_SIM_SPLIT_H

#include "core/calib/stats/stats.h"

typedef struct {
    const qt_batch *batches;
    size_t count;
    size_t train_count;
    bool is_held_out; /* the validation batches are in no range either */
} qt_split;

/* All the retained samples, with every fourth for validation. */
qt_split qt_split_create(qt_arena *arena, const qt_stats *stats);

/* Work is checked on the batches from this one on: the validation batches, or all if none. */
static inline size_t qt_split_first_validated(qt_split split) {
    return split.train_count < split.count ? split.train_count : 0;
}

#endif
