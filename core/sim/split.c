#include "core/sim/split.h"

qt_split qt_split_create(qt_arena *arena, const qt_stats *stats) {
    size_t count = 0;
    const qt_batch *retained = qt_stats_retained(stats, &count);
    size_t held_count = 0;
    const qt_batch *held = qt_stats_held_out(stats, &held_count);
    qt_batch *batches = QT_NEW_ARRAY(arena, qt_batch, count + held_count);
    if (held_count) {
        memcpy(mempcpy(batches, retained, count * sizeof *held), held, held_count * sizeof *held);
        return (qt_split){batches, count + held_count, count, .is_held_out = true};
    }
    qt_split split = {batches, count, count - count / QT_VALIDATE_EVERY};
    for (size_t index = 0; index < count; index++) {
        size_t validation_count = (index + 1) / QT_VALIDATE_EVERY;
        bool is_validation = (index + 1) % QT_VALIDATE_EVERY == 0;
        batches[is_validation ? split.train_count + validation_count - 1
                              : index - validation_count] = retained[index];
    }
    return split;
}
