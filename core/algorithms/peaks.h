/* Keeps a narrowed range from costing the rare large values that reach an output.
 *
 * A detector's few high logits are next to none of a tensor's squared error, so the range of least
 * error clips them, or the features that they come from, and they are all that its user wants. An
 * outlier that the later layers ignore looks the same in a histogram, and clipping that one gains
 * much. Only running the model tells them apart. */
#ifndef QT_ALGORITHMS_PEAKS_H
#define QT_ALGORITHMS_PEAKS_H

#include "core/sim/split.h"

/* Among the activations without `clip_peaks`, gives the whole calibrated range back to those whose
 * clipping would harm the outputs' peaks, and to all if there are no retained samples to tell
 * by. */
qt_status qt_keep_peaks(qt_plan *plan, const qt_stats *stats, bool *has_changed, qt_error *error);

/* Whether it is one of those; and whether, besides, its range is less than the whole. */
bool qt_keeps_peaks(const qt_activation_quantizer *activation);
bool qt_is_narrowed(const qt_activation_quantizer *activation);
void qt_give_whole_range(const qt_plan *plan, qt_activation_quantizer *activation);

/* Whether its range reaches past what was seen, to leave room for new data, and the validation
 * batches are too few to notice the loss of that room. */
bool qt_needs_headroom(const qt_activation_quantizer *activation, qt_split split);

#endif
