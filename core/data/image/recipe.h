/* What a model wants done to photos, by its input, the qconfig and its image processor. */
#ifndef QT_DATA_IMAGE_RECIPE_H
#define QT_DATA_IMAGE_RECIPE_H

#include "core/data/inputs/inputs.h"

typedef struct {
    int64_t height;
    int64_t width;
} qt_image_size;

typedef struct {
    const qt_input *input;
    const qt_image_options *options;
    const char *followed; /* the path of the file beside the model, if it has a say */
    bool is_nchw;
    bool is_reversed; /* blue first */
    int channels;
    qt_image_size fixed; /* by the model; QT_UNKNOWN where it is not */
} qt_image_recipe;

qt_status qt_image_recipe_for(qt_arena *arena, const qt_inputs *inputs, qt_image_recipe *recipe,
                              qt_error *error);

/* The size that a photo is resized to. */
qt_image_size qt_scaled_size(const qt_image_recipe *recipe, qt_image_size image);
/* What is cut from the middle of the scaled photo, or what it is set in the middle of. */
qt_image_size qt_frame_size(const qt_image_recipe *recipe, qt_image_size scaled);

/* For an option that has one number for all channels, one for each, or none. */
double qt_of_channel(const qt_numbers *numbers, int channel, double fallback);

#endif
