/* Audio: the mean distance d between log-mel spectra, in dB, after dynamic time warping if the
 * lengths differ. The fidelity is the ratio of amplitudes that d stands for, 10^(-d / 20). */
#include "core/fidelity/kinds/metrics.h"
#include "core/fidelity/kinds/spectrum.h"
#include "core/kernels/fourier.h"
#include "core/kernels/functions.h"

#include <float.h>

enum {
    FRAME = 1024,
    HOP = 256,
    WARP_FRAMES = 32, /* off the diagonal */
};

/* A graph does not tell its sample rate. This only spaces the bands, so it need not be exact. */
static const double NYQUIST_HZ = 11025;
/* Of the length. Warping hides any change, but more than this is heard. */
static const double FREE_STRETCH = 0.05;

int64_t qt_clip_length(const qt_shape *shape) {
    int axis = shape->rank - 1;
    while (axis > 0 && shape->dims[axis] <= 2) {
        axis--;
    }
    return qt_shape_product(shape, QT_MAX(axis, 0), shape->rank);
}

qt_spectrum qt_mel_spectrum(qt_arena *arena, const float *samples, int64_t count) {
    qt_spectrum spectrum = {.frames = QT_MAX(count - FRAME, 0) / HOP + 1};
    spectrum.bands = QT_NEW_ARRAY(arena, float, (size_t)spectrum.frames *QT_MEL_BANDS);
    QT_SCRATCH(scratch);
    qt_fourier *fourier = qt_fourier_create(&scratch, FRAME);
    qt_complex *values = QT_NEW_ARRAY(&scratch, qt_complex, FRAME);
    float places[FRAME / 2 + 1]; /* of each frequency on the mel scale */
    for (int bin = 0; bin <= FRAME / 2; bin++) {
        places[bin] = (float)(1 + NYQUIST_HZ * bin * 2 / FRAME / 700);
    }
    qt_log(places, places, QT_LENGTH(places));
    int64_t length = QT_MIN(count, FRAME);
    for (int64_t frame = 0; frame < spectrum.frames; frame++) {
        for (int64_t index = 0; index < FRAME; index++) {
            double way = ((double)index + 0.5) / (double)QT_MAX(length, 1);
            double window = 16 * way * way * (1 - way) * (1 - way); /* near Hann's */
            values[index] =
                (qt_complex){index < length ? window * samples[frame * HOP + index] : 0};
        }
        qt_fourier_transform(fourier, values);
        float *bands = &spectrum.bands[frame * QT_MEL_BANDS];
        for (int bin = 0; bin < FRAME / 2; bin++) {
            double power =
                values[bin].real * values[bin].real + values[bin].imaginary * values[bin].imaginary;
            double place = places[bin] / places[FRAME / 2] * (QT_MEL_BANDS + 1);
            int upper = (int)place;
            for (int band = QT_MAX(upper - 1, 0); band <= QT_MIN(upper, QT_MEL_BANDS - 1); band++) {
                bands[band] += (float)(power * (1 - fabs(place - band - 1)));
            }
        }
    }
    return spectrum;
}

void qt_spectrum_to_decibels(qt_spectrum spectrum, double loudest) {
    double floor = fmax(loudest * pow(10, -QT_SPECTRUM_RANGE_DB / 10.0), FLT_MIN);
    int64_t count = spectrum.frames * QT_MEL_BANDS;
    for (int64_t index = 0; index < count; index++) {
        spectrum.bands[index] = (float)(spectrum.bands[index] / floor + 1);
    }
    qt_log(spectrum.bands, spectrum.bands, count);
    for (int64_t index = 0; index < count; index++) {
        spectrum.bands[index] *= (float)(10 / M_LN10);
    }
}

static double frame_distance(qt_spectrum a, int64_t i, qt_spectrum b, int64_t j) {
    double sum = 0;
    for (int band = 0; band < QT_MEL_BANDS; band++) {
        sum += fabsf(a.bands[i * QT_MEL_BANDS + band] - b.bands[j * QT_MEL_BANDS + band]);
    }
    return fmin(sum / QT_MEL_BANDS, QT_SPECTRUM_RANGE_DB);
}

/* C(i, j) = min(C(i-1, j-1) + 2 d, C(i-1, j) + d, C(i, j-1) + d), so that every path weighs n + m.
 * `b` is the shorter, which keeps the diagonal's steps to one frame. */
static double warped_distance(qt_arena *scratch, qt_spectrum a, qt_spectrum b, int64_t reach) {
    double *costs = qt_arena_buffer(scratch, (size_t)b.frames + 1, sizeof *costs);
    for (int64_t j = 0; j <= b.frames; j++) {
        costs[j] = j ? INFINITY : 0;
    }
    for (int64_t i = 0; i < a.frames; i++) {
        int64_t centre = i * b.frames / a.frames;
        int64_t first = QT_MAX(centre - reach, 0);
        double diagonal = costs[first];
        costs[first] = INFINITY;
        for (int64_t j = first; j <= QT_MIN(centre + reach, b.frames - 1); j++) {
            double distance = frame_distance(a, i, b, j);
            double above = costs[j + 1];
            costs[j + 1] = distance + fmin(diagonal + distance, fmin(above, costs[j]));
            diagonal = above;
        }
    }
    return costs[b.frames] / (double)(a.frames + b.frames);
}

static qt_score score_spectra(qt_arena *scratch, const qt_output_spec *output,
                              const qt_results *results) {
    const qt_tensor *sides[] = {&results->expected[output->index], &results->actual[output->index]};
    int64_t lengths[] = {qt_clip_length(&sides[0]->shape), qt_clip_length(&sides[1]->shape)};
    if (!qt_tensor_count(sides[0])) {
        return (qt_score){0};
    }
    int64_t clips = qt_tensor_count(sides[0]) / lengths[0];
    if (!qt_is_comparable(sides[1], sides[1]) || qt_tensor_count(sides[1]) != clips * lengths[1] ||
        !lengths[1]) {
        return qt_lost_score((double)qt_tensor_count(sides[0]));
    }
    const float *samples[] = {qt_floats_of(scratch, sides[0]), qt_floats_of(scratch, sides[1])};
    int longer = lengths[1] > lengths[0];
    double stretch = (double)lengths[!longer] / (double)lengths[longer];
    qt_score score = {.items = (double)clips};
    for (int64_t clip = 0; clip < clips; clip++) {
        qt_spectrum spectra[2];
        for (int side = 0; side < 2; side++) {
            spectra[side] =
                qt_mel_spectrum(scratch, samples[side] + clip * lengths[side], lengths[side]);
            qt_spectrum_to_decibels(spectra[side], output->loudest);
        }
        double distance = warped_distance(scratch, spectra[longer], spectra[!longer], WARP_FRAMES);
        double loss = 1 - pow(10, -distance / 20) * fmin(stretch + FREE_STRETCH, 1);
        score.error += distance;
        score.weight += (double)lengths[0];
        score.loss[0] += (double)lengths[0] * loss;
        score.noise += (double)lengths[0] * loss * loss;
    }
    score.signal = score.weight;
    return score;
}

const qt_metric qt_spectrum_metric = {"likeness of the log-mel spectra", score_spectra, 2};
