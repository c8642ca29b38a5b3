/* Images to tensors: size, channels, layout and normalization, by data.image and the model. */
#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/data/image/decode.h"
#include "core/data/image/recipe.h"
#include "core/data/inputs/samples.h"

#include <math.h>

enum {
    LETTERBOX_GREY = 114, /* as YOLO models are trained */
    LEVELS = 256,
    DEEP_STEPS = 257, /* of 16 bits in one level, so that white is 255 for both */
};

static qt_resize_axis middle_of(int64_t scaled, int64_t frame) {
    return (qt_resize_axis){scaled, QT_MAX(scaled - frame, 0) / 2, QT_MIN(scaled, frame)};
}

static double pixel_scale(const qt_image_recipe *recipe) {
    const qt_image_options *options = recipe->options;
    if (options->scale.count || !qt_is_float(recipe->input->type.dtype)) {
        return qt_of_channel(&options->scale, 0, 1);
    }
    if (!options->mean.count && !options->std.count) {
        qt_warn(
            "no normalization is given for the photos, so pixels are scaled to 0..1, which may be "
            "wrong; set data.image.scale, mean and std in the qconfig, or data.image.preprocessor");
        return 1.0 / 255;
    }
    bool are_levels =
        fabs(qt_of_channel(&options->mean, 0, 0)) > 1 || qt_of_channel(&options->std, 0, 1) > 1;
    qt_warn("data.image.scale is not given, so %s is guessed from the size of mean and std; set it "
            "to make sure of the normalization",
            are_levels ? "1" : "1/255");
    return are_levels ? 1 : 1.0 / 255;
}

static void lay_out(const qt_image_recipe *recipe, const qt_image *image, qt_image_size frame,
                    float *values) {
    const qt_image_options *options = recipe->options;
    double scale = pixel_scale(recipe);
    int64_t top = (frame.height - image->height) / 2;
    int64_t left = (frame.width - image->width) / 2;
    int64_t area = frame.height * frame.width;
    int64_t stride = recipe->is_nchw ? 1 : recipe->channels;
    for (int channel = 0; channel < recipe->channels; channel++) {
        double mean = qt_of_channel(&options->mean, channel, 0);
        double deviation = qt_of_channel(&options->std, channel, 1);
        float levels[LEVELS];
        for (int level = 0; level < LEVELS; level++) {
            levels[level] = (float)((level * scale - mean) / deviation);
        }
        double padding =
            qt_of_channel(&options->pad_color, channel, options->letterbox ? LETTERBOX_GREY : 0);
        float *plane = values + channel * (recipe->is_nchw ? area : 1);
        for (int64_t index = 0; area > image->height * image->width && index < area; index++) {
            plane[index * stride] = (float)((padding * scale - mean) / deviation);
        }
        int64_t at = QT_MIN(recipe->is_reversed ? 2 - channel : channel, image->channels - 1);
        for (int64_t y = top; y < top + image->height; y++) {
            for (int64_t x = left; x < left + image->width; x++, at += image->channels) {
                int64_t sample = qt_sample(image, at);
                plane[(y * frame.width + x) * stride] =
                    image->is_deep
                        ? (float)(((double)sample / DEEP_STEPS * scale - mean) / deviation)
                        : levels[sample];
            }
        }
    }
}

static qt_filter filter_of(const qt_image_options *options) {
    for (qt_filter filter = 0; options->interpolation && filter < QT_FILTER_COUNT; filter++) {
        if (qt_equal(options->interpolation, qt_filter_names[filter])) {
            return filter;
        }
    }
    return QT_BILINEAR;
}

static qt_status read_image(void *context, uint64_t index, qt_batch_draft *sample,
                            qt_error *error) {
    (void)index;
    const qt_source *source = context;
    qt_image_recipe recipe = {0};
    qt_image image = {0};
    qt_bytes file = {0};
    QT_TRY(qt_image_recipe_for(sample->arena, source->inputs, &recipe, error));
    if (recipe.followed) {
        qt_note("photos are prepared as %s says", recipe.followed);
    }
    QT_TRY(qt_file_map(sample->arena, source->path, &file, error));
    QT_TRY(qt_decode_image(sample->arena, file, &image, error));
    if (image.is_deep && !qt_is_float(recipe.input->type.dtype)) {
        qt_note("input '%s' takes integers, so photos of 16 bits keep their high 8",
                recipe.input->name);
        qt_image_make_shallow(&image);
    }
    if (recipe.channels == 1) {
        qt_image_make_grey(&image);
    }
    qt_image_size scaled = qt_scaled_size(&recipe, (qt_image_size){image.height, image.width});
    qt_image_size frame = qt_frame_size(&recipe, scaled);
    QT_TRY(qt_image_check_size(frame.height, frame.width, error));
    QT_TRY(qt_image_resize(sample->arena, middle_of(scaled.height, frame.height),
                           middle_of(scaled.width, frame.width), filter_of(recipe.options), &image,
                           error));
    qt_shape shape = recipe.is_nchw ? QT_SHAPE(1, recipe.channels, frame.height, frame.width)
                                    : QT_SHAPE(1, frame.height, frame.width, recipe.channels);
    qt_tensor *tensor = &sample->tensors[recipe.input->index];
    QT_TRY(qt_tensor_create(tensor, QT_FLOAT32, shape, error));
    lay_out(&recipe, &image, frame, tensor->data);
    return qt_convert_for(recipe.input, tensor, error);
}

qt_status qt_open_image(qt_source *source, qt_error *error) {
    (void)error;
    qt_serve_samples(source, &(qt_samples){1, .context = source, .read = read_image});
    return QT_OK;
}
