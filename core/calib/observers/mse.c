/* The mse and histogram observers: the range of least mean squared error, that is of least
 *
 *     loss = sum (x - scale clamp(round(x / scale), lowest, highest))^2
 *
 * The objective is that of Choukroun et al., "Low-bit Quantization of Neural Networks for Efficient
 * Inference" (2019), and of PyTorch's HistogramObserver. `mse` moves both ends in proportion, and
 * `histogram` then each alone. Each candidate is scored with the very scale and zero point that it
 * would get, and the scan stops once clipping alone costs more than the best loss. */
#include "core/calib/observers/methods.h"
#include "core/calib/observers/observer.h"
#include "core/tensor/narrow.h"

enum {
    MAX_COARSE_STEPS = 1000,
    FINE_STEPS = 24, /* to either side */
};
#define COARSE_SHARE 0.01
#define FINE_SHARE 0.001
#define LEVELS_SHARE 0.02
#define LEVELS_PATIENCE 0.5 /* clipping that leaves the rounding no room to beat the best */

typedef enum {
    LOW_END = 1,
    HIGH_END = 2,
    BOTH_ENDS = 3,
} ends;

typedef struct {
    const qt_grid *grid;
    const qt_population *population;
    qt_levels levels;
    qt_range whole;
    qt_range best;
    double least_loss;
} mse_search;

static qt_loss consider(mse_search *self, qt_range range) {
    qt_scale scale = qt_scale_for(self->grid, range);
    float lowest = (float)(self->grid->lowest - scale.zero_point);
    float highest = (float)(self->grid->highest - scale.zero_point);
    self->levels.scale = fabsf(scale.scale);
    self->levels.lowest = scale.scale > 0 ? lowest : -highest;
    self->levels.highest = scale.scale > 0 ? highest : -lowest;
    qt_loss loss = self->population->loss(self->population, &self->levels);
    if (loss.total < self->least_loss) {
        self->least_loss = loss.total;
        self->best = range;
    }
    return loss;
}

/* Moves the ends towards 0 until the range has lost `share` of its width, or outwards if that is
 * negative. */
static qt_range narrowed(const mse_search *self, qt_range range, ends moved, double share) {
    double movable =
        (moved & HIGH_END ? range.max : 0.0) - (moved & LOW_END ? (double)range.min : 0.0);
    if (movable == 0) {
        return range;
    }
    double factor = 1 - share * ((double)range.max - range.min) / movable;
    factor = QT_MAX(factor, 0);
    if (moved & LOW_END) {
        range.min = (float)QT_MAX(range.min * factor, self->whole.min);
    }
    if (moved & HIGH_END) {
        range.max = (float)QT_MIN(range.max * factor, self->whole.max);
    }
    return range;
}

static bool is_same(qt_range a, qt_range b) {
    return a.min == b.min && a.max == b.max;
}

/* From the extremes inwards, until clipping alone costs more than the best so far. */
static void scan_coarsely(mse_search *self, ends moved) {
    qt_range range = {moved & LOW_END ? self->whole.min : self->best.min,
                      moved & HIGH_END ? self->whole.max : self->best.max};
    for (int step = 0; step < MAX_COARSE_STEPS; step++) {
        qt_range next = narrowed(self, range, moved, COARSE_SHARE);
        if (consider(self, range).clipping >= self->least_loss || is_same(next, range)) {
            return;
        }
        range = next;
    }
}

/* The loss is jagged on this scale, so the neighbourhood is tried point by point. */
static void scan_finely(mse_search *self, ends moved, int steps, double share) {
    qt_range centre = self->best;
    qt_range previous = centre;
    for (int step = -steps; step <= steps; step++) {
        qt_range range = narrowed(self, centre, moved, step * share);
        if (!is_same(range, previous) && consider(self, range).clipping >= self->least_loss &&
            step > 0) {
            return;
        }
        previous = range;
    }
}

static mse_search begin(const qt_grid *grid, const qt_population *population) {
    qt_range whole = qt_range_with_zero(population->range);
    mse_search self = {.grid = grid,
                       .population = population,
                       .levels.least_step = 1,
                       .whole = whole,
                       .best = whole,
                       .least_loss = INFINITY};
    if (qt_is_float(grid->dtype)) {
        uint32_t one = qt_narrow_encode(grid->dtype, 1, true);
        self.levels.least_step = qt_narrow_decode(grid->dtype, 1);
        self.levels.relative_step = qt_narrow_decode(grid->dtype, one + 1) - 1;
    }
    return self;
}

/* A symmetric grid reaches as far on one side as on the other, whatever the range says. */
static qt_range result(const mse_search *self) {
    float reach = qt_range_reach(self->best);
    bool is_even = self->grid->symmetric && !self->grid->has_signed_scales;
    return is_even ? qt_range_clamp((qt_range){-reach, reach}, self->whole) : self->best;
}

/* The range that gives this scale, with `below` codes under the zero point. */
static qt_loss consider_levels(mse_search *self, double scale, double below) {
    double steps = self->grid->highest - self->grid->lowest;
    below = QT_CLAMP(below, 0, steps);
    return consider(self, (qt_range){(float)(-below * scale), (float)((steps - below) * scale)});
}

/* A few codes make the zero point a coarse choice, and each end of a small group has outliers of
 * its own. So the scale shrinks, and the zero point climbs to the best for each scale. */
static void scan_levels(mse_search *self) {
    double steps = self->grid->highest - self->grid->lowest;
    double scale = ((double)self->whole.max - self->whole.min) / steps;
    double below = rint(-self->whole.min / scale);
    consider(self, self->whole);
    for (int step = 0; step < MAX_COARSE_STEPS; step++, scale *= 1 - LEVELS_SHARE) {
        qt_loss least = consider_levels(self, scale, below);
        double start = below;
        for (int side = -1; side <= 1 && below == start; side += 2) {
            qt_loss loss = consider_levels(self, scale, start + side);
            below = loss.total < least.total ? start + side : below;
            least = loss.total < least.total ? loss : least;
        }
        if (least.clipping >= LEVELS_PATIENCE * self->least_loss) {
            break;
        }
    }
    scale = ((double)self->best.max - self->best.min) / steps;
    below = rint(-self->best.min / scale);
    for (int step = 1; step <= 2; step++) {
        consider_levels(self, scale * (1 + step * LEVELS_SHARE / 3), below);
        consider_levels(self, scale * (1 - step * LEVELS_SHARE / 3), below);
    }
}

qt_range qt_search_both_ends(const qt_spec *spec, const qt_grid *grid,
                             const qt_population *population) {
    mse_search self = begin(grid, population);
    if (spec->granularity == QT_PER_GROUP && !grid->symmetric &&
        grid->highest - grid->lowest < 16) {
        scan_levels(&self);
    } else {
        scan_coarsely(&self, BOTH_ENDS);
    }
    return result(&self);
}

qt_range qt_search_each_end(const qt_spec *spec, const qt_grid *grid,
                            const qt_population *population) {
    (void)spec;
    mse_search self = begin(grid, population);
    scan_coarsely(&self, BOTH_ENDS);
    if (!grid->symmetric && self.whole.min < 0 && self.whole.max > 0) {
        for (int round = 0; round < 2; round++) {
            scan_coarsely(&self, LOW_END);
            scan_coarsely(&self, HIGH_END);
        }
        scan_finely(&self, LOW_END, FINE_STEPS, FINE_SHARE);
        scan_finely(&self, HIGH_END, FINE_STEPS, FINE_SHARE);
    }
    scan_finely(&self, BOTH_ENDS, FINE_STEPS, FINE_SHARE);
    scan_finely(&self, BOTH_ENDS, FINE_STEPS, FINE_SHARE / 8);
    return result(&self);
}
