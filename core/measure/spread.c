#include "core/measure/spread.h"

#include "core/base/checked.h"
#include "core/measure/difference.h"
#include "core/tensor/cast.h"

#include <math.h>
#include <stdlib.h>

enum {
    CHUNK = 1024,
    FEWEST_CHANNELS = 4,
};

qt_spread qt_spread_start(const qt_twin *twin) {
    qt_spread spread = {.seen = {INFINITY, -INFINITY}};
    const qt_site *site = &twin->input.site;
    double scale = qt_site_scale(site);
    double low = (site->encoding.lowest - qt_site_zero_point(site)) * scale;
    double high = (site->encoding.highest - qt_site_zero_point(site)) * scale;
    if (!(high - low > 1e-30 && high - low < 1e30)) {
        return spread;
    }
    double margin = (high - low) / 8;
    spread.has_range = true;
    spread.step = (float)scale;
    spread.covered = (qt_range){(float)low, (float)high};
    spread.span = (qt_range){(float)(low - margin), (float)(high + margin)};
    const qt_activation *planned = twin->layer->input;
    if (planned && planned->seen.max - planned->seen.min < 1e30F) {
        spread.span.min = fminf(spread.span.min, planned->seen.min);
        spread.span.max = fmaxf(spread.span.max, planned->seen.max);
    }
    return spread;
}

static int channel_axis(const qt_layer *layer, int rank) {
    if (qt_starts_with(layer->node->op_type, "Conv")) {
        return QT_MIN(1, rank - 1);
    }
    return QT_MAX(layer->data_index == 0 ? rank - 1 : rank - 2, 0);
}

static void count_into_bins(qt_spread *spread, const float *values, int64_t count) {
    float low = spread->covered.min - spread->step / 2;
    float high = spread->covered.max + spread->step / 2;
    float start = spread->span.min;
    float density = QT_SPREAD_BINS / (spread->span.max - start);
    uint64_t clipped = 0;
    for (int64_t index = 0; index < count; index++) {
        float place = (values[index] - start) * density;
        spread->bins[(int)QT_CLAMP(place, 0.0F, QT_SPREAD_BINS - 1.0F)]++;
        clipped += (values[index] < low) | (values[index] > high);
    }
    spread->clipped += clipped;
}

qt_spread qt_spread_of(qt_arena *arena, const qt_twin *twin, const qt_tensor *input) {
    qt_spread spread = qt_spread_start(twin);
    int64_t total = qt_tensor_count(input);
    if (!qt_is_float(input->dtype) || !input->shape.rank || !total) {
        return spread;
    }
    int axis = channel_axis(twin->layer, input->shape.rank);
    int64_t run = qt_shape_product(&input->shape, axis + 1, input->shape.rank);
    spread.channels = (size_t)input->shape.dims[axis];
    spread.peaks = QT_NEW_ARRAY(arena, float, spread.channels);
    float mask = (float)qt_smallest_mask(input->dtype);
    qt_range seen = spread.seen;
    size_t channel = 0;
    int64_t left = run;
    float values[CHUNK];
    for (int64_t first = 0; first < total; first += CHUNK) {
        int64_t count = QT_MIN(CHUNK, total - first);
        int64_t kept = 0;
        qt_load_floats(input, first, count, values);
        for (int64_t index = 0; index < count; index++) {
            float value = values[index];
            if (fabsf(value) < mask) {
                values[kept++] = value;
                seen = (qt_range){QT_MIN(seen.min, value), QT_MAX(seen.max, value)};
                if (fabsf(value) > spread.peaks[channel]) {
                    spread.peaks[channel] = fabsf(value);
                }
            }
            if (--left == 0) {
                left = run;
                channel = channel + 1 == spread.channels ? 0 : channel + 1;
            }
        }
        spread.count += (uint64_t)kept;
        spread.others += (uint64_t)(count - kept);
        if (spread.has_range) {
            count_into_bins(&spread, values, kept);
        }
    }
    spread.seen = seen;
    return spread;
}

void qt_spread_merge(qt_arena *arena, qt_spread *sum, const qt_spread *part) {
    for (size_t bin = 0; bin < QT_SPREAD_BINS; bin++) {
        sum->bins[bin] += part->bins[bin];
    }
    sum->clipped += part->clipped;
    sum->count += part->count;
    sum->others += part->others;
    sum->seen.min = fminf(sum->seen.min, part->seen.min);
    sum->seen.max = fmaxf(sum->seen.max, part->seen.max);
    if (!sum->peaks && part->peaks) { /* the weight fixes the number of channels */
        sum->channels = part->channels;
        sum->peaks = QT_NEW_ARRAY(arena, float, sum->channels);
    }
    for (size_t index = 0; part->peaks && index < QT_MIN(sum->channels, part->channels); index++) {
        sum->peaks[index] = fmaxf(sum->peaks[index], part->peaks[index]);
    }
}

static int largest_first(const void *a, const void *b) {
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

double qt_channel_imbalance(const qt_spread *spread) {
    float *peaks = qt_allocate(spread->channels + 1, sizeof(float));
    size_t live = 0;
    for (size_t index = 0; index < spread->channels; index++) {
        peaks[live] = spread->peaks[index];
        live += peaks[live] > 0;
    }
    qsort(peaks, live, sizeof(float), largest_first);
    double imbalance = live < FEWEST_CHANNELS ? NAN : (double)peaks[0] / peaks[live / 2];
    free(peaks);
    return imbalance;
}
