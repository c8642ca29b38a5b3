/* What a model wants done to sound, by the qconfig and its feature extractor. */
#ifndef QT_DATA_AUDIO_EXTRACTOR_H
#define QT_DATA_AUDIO_EXTRACTOR_H

#include "core/data/inputs/inputs.h"

typedef struct {
    const qt_input *input;
    qt_audio_options options; /* with `mels` only if the input takes features */
    const char *followed;     /* the path of the file beside the model, if it has a say */
} qt_audio_recipe;

qt_status qt_audio_recipe_for(qt_arena *arena, const qt_inputs *inputs, qt_audio_recipe *recipe,
                              qt_error *error);

#endif
