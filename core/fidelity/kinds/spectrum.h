/* Coarse log-mel spectra, which keep what is said and drop the waveform's phase. */
#ifndef QT_FIDELITY_KINDS_SPECTRUM_H
#define QT_FIDELITY_KINDS_SPECTRUM_H

#include "core/tensor/tensor.h"

enum {
    QT_MEL_BANDS = 20,
    QT_SPECTRUM_RANGE_DB = 50, /* below the loudest band: what is fainter hardly counts */
};

typedef struct {
    float *bands; /* by frame and band; in the arena */
    int64_t frames;
} qt_spectrum;

/* The power in each band. */
qt_spectrum qt_mel_spectrum(qt_arena *arena, const float *samples, int64_t count);
/* Turns powers into dB above the floor that goes with the loudest power. */
void qt_spectrum_to_decibels(qt_spectrum spectrum, double loudest);
/* The samples of each clip: the longest axis, which is the last one with more than two. */
int64_t qt_clip_length(const qt_shape *shape);

#endif
