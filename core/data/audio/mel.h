/* Whisper's log-mel features (Radford et al., 2022), as transformers computes them:
 *
 *     L = log10 max(M |STFT(x)|^2, 1e-10),    features = (max(L, max L - 8) + 4) / 4
 *
 * Frames are centred, with x reflected at its ends, under a periodic Hann window. M holds triangles
 * of equal area, evenly spaced from 0 to 8 kHz on Slaney's mel scale. */
#ifndef QT_DATA_AUDIO_MEL_H
#define QT_DATA_AUDIO_MEL_H

#include "core/data/audio/resample.h"
#include "core/data/options.h"

/* Pads the sound with silence to `options->length`, and makes float32 [1, mels, frames] of it. */
qt_status qt_log_mel(const qt_sound *sound, const qt_audio_options *options, qt_tensor *features,
                     qt_error *error);

#endif
