#include "core/data/audio/mel.h"

#include "core/base/checked.h"
#include "core/kernels/fourier.h"
#include "core/kernels/functions.h"

#include <math.h>

enum {
    TOP_HERTZ = 8000,
    KNEE_HERTZ = 1000, /* Slaney's scale is linear below, and logarithmic above */
    KNEE_MEL = 15,
    RANGE_DECADES = 8,
};

#define LOG_PER_MEL (log(6.4) / 27)
#define LEAST_POWER 1e-10

/* Band b rises from corner b to corner b + 1, and falls to corner b + 2. */
static double *corner_frequencies(qt_arena *arena, int64_t mels) {
    double *corners = QT_NEW_ARRAY(arena, double, (size_t)mels + 2);
    double top = KNEE_MEL + log((double)TOP_HERTZ / KNEE_HERTZ) / LOG_PER_MEL;
    for (int64_t index = 0; index < mels + 2; index++) {
        double mel = top * (double)index / (double)(mels + 1);
        corners[index] =
            KNEE_HERTZ * (mel < KNEE_MEL ? mel / KNEE_MEL : exp(LOG_PER_MEL * (mel - KNEE_MEL)));
    }
    return corners;
}

static double band_power(const qt_complex *spectrum, const double *corner,
                         const qt_audio_options *options) {
    int64_t last = options->fft_length / 2;
    double spacing = (double)options->sample_rate / 2 / (double)last;
    double sum = 0;
    for (int64_t bin = (int64_t)ceil(corner[0] / spacing);
         bin <= last && (double)bin * spacing < corner[2]; bin++) {
        double hertz = (double)bin * spacing;
        double weight = fmin((hertz - corner[0]) / (corner[1] - corner[0]),
                             (corner[2] - hertz) / (corner[2] - corner[1]));
        qt_complex value = spectrum[bin];
        sum += weight * (value.real * value.real + value.imaginary * value.imaginary);
    }
    return sum * 2 / (corner[2] - corner[0]);
}

/* False for silence, which most of a padded clip is, and which needs no transform. */
static bool take_frame(const qt_sound *sound, const qt_audio_options *options, const double *window,
                       int64_t frame, qt_complex *values) {
    bool has_sound = false;
    for (int64_t index = 0; index < options->fft_length; index++) {
        int64_t at = frame * options->hop_length + index - options->fft_length / 2;
        at = at < 0 ? -at : QT_MIN(at, 2 * (options->length - 1) - at);
        values[index] = (qt_complex){at < sound->count ? sound->samples[at] * window[index] : 0};
        has_sound |= values[index].real != 0;
    }
    return has_sound;
}

static void compress(float *values, int64_t count) {
    qt_log(values, values, count);
    float loudest = -INFINITY;
    for (int64_t index = 0; index < count; index++) {
        loudest = fmaxf(loudest, values[index]);
    }
    for (int64_t index = 0; index < count; index++) {
        double level = values[index] / M_LN10;
        values[index] = (float)((QT_MAX(loudest / M_LN10 - RANGE_DECADES, level) + 4) / 4);
    }
}

qt_status qt_log_mel(const qt_sound *sound, const qt_audio_options *options, qt_tensor *features,
                     qt_error *error) {
    QT_SCRATCH(scratch);
    int64_t size = options->fft_length;
    int64_t frames = options->length / options->hop_length;
    QT_TRY(qt_tensor_create(features, QT_FLOAT32, QT_SHAPE(1, options->mels, frames), error));
    const double *corners = corner_frequencies(&scratch, options->mels);
    double *window = QT_NEW_ARRAY(&scratch, double, (size_t)size);
    for (int64_t index = 0; index < size; index++) {
        window[index] = 0.5 - 0.5 * cos(2 * M_PI * (double)index / (double)size);
    }
    qt_fourier *fourier = qt_fourier_create(&scratch, size);
    qt_complex *values = QT_NEW_ARRAY(&scratch, qt_complex, (size_t)size);
    float *powers = features->data;
    for (int64_t frame = 0; frame < frames; frame++) {
        bool has_sound = take_frame(sound, options, window, frame, values);
        if (has_sound) {
            qt_fourier_transform(fourier, values);
        }
        for (int64_t band = 0; band < options->mels; band++) {
            double power = has_sound ? band_power(values, corners + band, options) : 0;
            powers[band * frames + frame] = (float)(power < LEAST_POWER ? LEAST_POWER : power);
        }
    }
    compress(powers, options->mels * frames);
    return QT_OK;
}
