/* The entropy observer: the threshold at which quantizing loses the least information.
 *
 * Magnitudes other than 0, which is always exact, fall into 2,048 even bins. For a threshold, P is
 * the bins below it, with all that is clipped added to the last. Q merges the same bins, without
 * what is clipped, into one cell for each level, and spreads each cell evenly over its bins that
 * are not empty. Running sums bring the divergence down to one logarithm for each cell. */
#include "core/calib/methods.h"
#include "core/calib/observer.h"
#include "core/kernels/functions.h"

enum {
    BINS = QT_ENTROPY_BINS,
    THRESHOLD_STRIDE = 8,
};

/* Stands in for a count of 0 in Q, which would make the divergence infinite. */
#define LEAST_COUNT 1e-4

/* Each over the bins before an index. */
typedef struct {
    double count[BINS + 1];
    double occupied[BINS + 1];
    double information[BINS + 1]; /* count x log(count) */
} running_sums;

static double log_of(double number) {
    float result = (float)number;
    qt_log(&result, &result, 1);
    return result;
}

static qt_range range_up_to(const qt_population *population, int bin) {
    float reach = (float)((double)qt_range_reach(population->range) * bin / BINS);
    return qt_range_clamp((qt_range){-reach, reach}, qt_range_with_zero(population->range));
}

static void fill(running_sums *sums, const qt_population *population) {
    double nonzero = population->count_outside(population, range_up_to(population, 0));
    float logs[BINS];
    sums->count[0] = sums->occupied[0] = sums->information[0] = 0;
    for (int bin = 0; bin < BINS; bin++) {
        /* Whole counts, so that a lone number in a wide bin of the histogram occupies one here. */
        double outside = population->count_outside(population, range_up_to(population, bin + 1));
        sums->count[bin + 1] = QT_MAX(rint(nonzero - outside), sums->count[bin]);
        logs[bin] = (float)QT_MAX(sums->count[bin + 1] - sums->count[bin], 1);
    }
    qt_log(logs, logs, BINS);
    for (int bin = 0; bin < BINS; bin++) {
        double count = sums->count[bin + 1] - sums->count[bin];
        sums->occupied[bin + 1] = sums->occupied[bin] + (count > 0);
        sums->information[bin + 1] = sums->information[bin] + count * logs[bin];
    }
}

/* The sum of P log(P / Q) - P + Q. The last two terms stand in for scaling Q to P's total, and
 * unlike that they see the harm of clipping nearly everything into one bin. */
static double divergence(const running_sums *sums, int bins, int cells) {
    double clipped = sums->count[BINS] - sums->count[bins];
    double last = sums->count[bins] - sums->count[bins - 1];
    double masses[BINS];
    float logs[BINS];
    for (int cell = 0, start = 0; cell < cells; cell++) {
        int end = (cell + 1) * bins / cells;
        double occupied = sums->occupied[end] - sums->occupied[start];
        masses[cell] = sums->count[end] - sums->count[start];
        if (end == bins && last == 0 && clipped > 0) {
            occupied++;
        }
        logs[cell] = (float)(masses[cell] > 0 ? masses[cell] / occupied : LEAST_COUNT);
        start = end;
    }
    qt_log(logs, logs, cells);
    double total = sums->information[bins - 1] - clipped;
    total += (last + clipped) * log_of(QT_MAX(last + clipped, 1));
    for (int cell = 0; cell < cells; cell++) {
        total -= (masses[cell] + (cell + 1 == cells ? clipped : 0)) * logs[cell];
    }
    return total;
}

qt_range qt_search_entropy(const qt_spec *spec, const qt_grid *grid,
                           const qt_population *population) {
    (void)spec;
    if (qt_is_float(grid->dtype)) {
        return population->range; /* its precision is relative, so clipping buys none */
    }
    running_sums sums;
    fill(&sums, population);
    int best = BINS;
    double least = INFINITY;
    for (int bins = BINS; bins > 0; bins -= THRESHOLD_STRIDE) {
        qt_range range = range_up_to(population, bins);
        double cells = ceil(qt_range_reach(range) / qt_scale_for(grid, range).scale - 0.25);
        if (cells < 1 || cells > bins) {
            break; /* the levels have become finer than the bins */
        }
        double found = divergence(&sums, bins, (int)cells);
        if (found < least) {
            least = found;
            best = bins;
        }
    }
    return range_up_to(population, best);
}
