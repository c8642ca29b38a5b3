/* Room for what new data will bring. The extremes of a value in each batch spread as a Gumbel
 * distribution does, with scale b. After n batches of E elements each, one in n + 1 more goes
 * beyond the largest, by an exponential amount, with m elements. A range of width W that reaches h
 * further has the mean squared error
 *
 *     2 m b^2 exp(-h / b) / ((n + 1) E)  +  ((W + h) / steps)^2 / 12
 *
 * which is least at h = b log(12 steps^2 m b / ((n + 1) E (W + h))), where that is positive. So
 * only small tensors get any, such as the last maps of a classifier, and less with more batches. */
#include "core/calib/observers/headroom.h"

#include "core/base/checked.h"
#include "core/calib/stats/value.h"
#include "core/kernels/functions.h"

#include <math.h>

static const double SCALE_PER_DEVIATION = 0.78;
/* m: a peak is a patch of neighbours. With 16 photos this gains SqueezeNet 7 dB over an m of 1, and
 * moves ResNet-18 and MobileNetV2 by under 1 dB. */
static const double PEAK_ELEMENTS = 32;

/* Sixteen bits can spare one for what the statistics leave out, such as padded positions. */
static const float WIDE_FACTOR = 2;

static float headroom(const qt_value_stats *stats, const qt_grid *grid, bool is_upper) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (size_t batch = 0; batch < stats->batch_capacity; batch++) {
        qt_range range = stats->batch_ranges[batch];
        if (!qt_range_is_empty(range)) {
            range = qt_range_with_zero(range);
            double extreme = is_upper ? range.max : range.min;
            count++;
            sum += extreme;
            squares += extreme * extreme;
        }
    }
    double variance = count > 1 ? (squares - sum * sum / count) / (count - 1) : 0;
    double scale = SCALE_PER_DEVIATION * sqrt(fmax(variance, 0));
    qt_range whole = qt_range_with_zero(stats->range);
    double steps = grid->highest - grid->lowest;
    double room = 0;
    for (int round = 0; scale > 0 && round < 2; round++) {
        float odds = (float)(12 * steps * steps * PEAK_ELEMENTS * scale * count /
                             ((count + 1) * (double)stats->elements *
                              ((double)whole.max - whole.min + room)));
        qt_log(&odds, &odds, 1);
        room = scale * QT_MAX(odds, 0);
    }
    return (float)room;
}

qt_range qt_add_headroom(const qt_value_stats *stats, const qt_grid *grid, qt_range range) {
    float below = headroom(stats, grid, false);
    float above = headroom(stats, grid, true);
    qt_range wider = {below > 0 ? stats->range.min - below : range.min,
                      above > 0 ? stats->range.max + above : range.max};
    if (qt_traits(grid->dtype)->bits == 16) {
        wider = (qt_range){fminf(wider.min, WIDE_FACTOR * stats->range.min),
                           fmaxf(wider.max, WIDE_FACTOR * stats->range.max)};
    }
    return qt_is_integer(grid->dtype) && isfinite(wider.max - wider.min) ? wider : range;
}
