#include "core/data/image/recipe.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/image/timm.h"
#include "core/data/image/transform.h"
#include "core/data/listing.h"

#include <inttypes.h>
#include <math.h>

static bool is(const char *option, const char *word) {
    return option && qt_equal(option, word);
}

static bool counts_channels(int64_t size) {
    return size == 1 || size == 3;
}

static void choose_layout(qt_image_recipe *recipe) {
    const qt_input *input = recipe->input;
    const qt_image_options *options = recipe->options;
    bool looks_nchw =
        counts_channels(qt_input_size(input, -3)) || !counts_channels(qt_input_size(input, -1));
    if (input->type.rank == 3 && qt_input_size(input, -1) == 3 && qt_input_size(input, 0) != 3) {
        looks_nchw = false;
    }
    recipe->is_nchw = options->layout ? is(options->layout, "nchw") : looks_nchw;
    int64_t channels = qt_input_size(input, recipe->is_nchw ? -3 : -1);
    bool lacks_channel_axis = recipe->is_nchw && input->type.rank == 3 && channels != 3;
    bool is_grey =
        options->channels ? is(options->channels, "gray") : channels == 1 || lacks_channel_axis;
    recipe->channels = is_grey ? 1 : 3;
    recipe->is_reversed = is(options->channels, "bgr");
    int first = recipe->is_nchw ? -2 : -3;
    recipe->fixed = (qt_image_size){qt_input_size(input, first), qt_input_size(input, first + 1)};
}

static qt_status check_colours(const qt_numbers *numbers, const char *key, int channels,
                               qt_error *error) {
    if (numbers->count > 1 && numbers->count != channels) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "data.image.%s has %d numbers for %d channel%s; give one, or one for each",
                       key, numbers->count, channels, channels == 1 ? "" : "s");
    }
    return QT_OK;
}

double qt_of_channel(const qt_numbers *numbers, int channel, double fallback) {
    return numbers->count ? numbers->items[QT_MIN(channel, numbers->count - 1)] : fallback;
}

static qt_image_size size_of(const qt_numbers *sides) {
    return (qt_image_size){(int64_t)sides->items[0], (int64_t)sides->items[sides->count > 1]};
}

static bool says_nothing(const qt_image_options *options) {
    return !options->resize.count && !options->crop.count && !options->letterbox &&
           !options->interpolation && !options->channels && !options->scale.count &&
           !options->mean.count && !options->std.count;
}

static bool fits(int64_t size, int64_t fixed) {
    return fixed < 0 || size == fixed;
}

static const char *find_processor(qt_arena *arena, const char *model) {
    const char *path = qt_find_beside(arena, model, QT_PREPROCESSOR_FILE);
    const char *config = path ? NULL : qt_find_beside(arena, model, "config.json");
    qt_preprocessor file;
    qt_error ignored;
    return config && qt_preprocessor_open(arena, config, &file, &ignored) == QT_OK &&
                   qt_is_timm_config(&file)
               ? config
               : path;
}

/* For a model as transformers exports it. Photos can be read without the file, so one that qtool
 * cannot follow is only a warning. */
static void follow_processor(qt_arena *arena, const char *model, qt_image_recipe *recipe) {
    const qt_input *input = recipe->input;
    bool is_open = says_nothing(recipe->options) && qt_equal(input->name, "pixel_values") &&
                   qt_is_float(input->type.dtype) && recipe->channels == 3;
    const char *path = is_open ? find_processor(arena, model) : NULL;
    if (!path) {
        return;
    }
    qt_image_options *found = qt_arena_copy(arena, recipe->options, 1, sizeof *found);
    qt_error error;
    if (qt_read_preprocessor_config(arena, path, found, &error) != QT_OK) {
        qt_warn("not followed: %s", error.message);
        return;
    }
    qt_image_size frame = size_of(found->crop.count ? &found->crop : &found->resize);
    if ((found->crop.count || found->resize.count == 2) &&
        !(fits(frame.height, recipe->fixed.height) && fits(frame.width, recipe->fixed.width))) {
        qt_warn("%s: its size is not that of input '%s', which holds", path, input->name);
        found->crop.count = found->resize.count = 0;
    }
    recipe->options = found;
    recipe->followed = path;
    choose_layout(recipe);
}

qt_status qt_image_recipe_for(qt_arena *arena, const qt_inputs *inputs, qt_image_recipe *recipe,
                              qt_error *error) {
    *recipe = (qt_image_recipe){.options = &inputs->request.options->image};
    QT_TRY(
        qt_input_choose(inputs, recipe->options->input, "data.image.input", &recipe->input, error));
    choose_layout(recipe);
    follow_processor(arena, inputs->request.model_path, recipe);
    const qt_image_options *options = recipe->options;
    const qt_input *input = recipe->input;
    if ((input->type.rank >= 0 && input->type.rank < 3) || !recipe->fixed.height ||
        !recipe->fixed.width) {
        return qt_misfit(input, "a photo, whose channels are", &QT_SHAPE(3), error);
    }
    if (QT_MAX(recipe->fixed.height, recipe->fixed.width) > QT_MAX_RESIZED_SIDE) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "input '%s' has a side past the limit of %d for photos; give it tensors",
                       input->name, QT_MAX_RESIZED_SIDE);
    }
    QT_TRY(check_colours(&options->mean, "mean", recipe->channels, error));
    QT_TRY(check_colours(&options->std, "std", recipe->channels, error));
    QT_TRY(check_colours(&options->pad_color, "pad_color", recipe->channels, error));
    for (int channel = 0; channel < recipe->channels; channel++) {
        if (qt_of_channel(&options->std, channel, 1) == 0) {
            return QT_FAIL(error, QT_BAD_USAGE, "data.image.std divides, so it cannot be 0");
        }
    }
    if (options->letterbox && !options->resize.count &&
        QT_MIN(recipe->fixed.height, recipe->fixed.width) < 0) {
        return QT_FAIL(
            error, QT_BAD_USAGE,
            "data.image.letterbox needs data.image.resize, as input '%s' has no fixed size",
            input->name);
    }
    return QT_OK;
}

/* Keeps the proportions, rounding down as torchvision does. */
static qt_image_size scale_by(qt_image_size image, int64_t to, int64_t from) {
    return (qt_image_size){QT_MAX(image.height * to / from, 1), QT_MAX(image.width * to / from, 1)};
}

static qt_image_size fit_inside(qt_image_size image, qt_image_size box) {
    double zoom =
        QT_MIN((double)box.height / (double)image.height, (double)box.width / (double)image.width);
    return (qt_image_size){QT_MAX(llrint((double)image.height * zoom), 1),
                           QT_MAX(llrint((double)image.width * zoom), 1)};
}

/* As DETR's processor does it, to the last rounding. */
static qt_image_size by_short_side(qt_image_size image, int64_t side, int64_t longest) {
    double low = (double)QT_MIN(image.height, image.width);
    double high = (double)QT_MAX(image.height, image.width);
    if (!longest || high / low * (double)side <= (double)longest) {
        return scale_by(image, side, (int64_t)low);
    }
    double exact = (double)longest * low / high;
    int64_t shorter = QT_MAX(llrint(exact), 1);
    int64_t longer = (int64_t)(shorter == (int64_t)low ? high : fmax(exact * high / low, 1));
    return image.width < image.height ? (qt_image_size){longer, shorter}
                                      : (qt_image_size){shorter, longer};
}

static int64_t to_multiple(double side, const qt_image_options *options) {
    int64_t multiple = QT_MAX(options->multiple_of, 1);
    double count = side / (double)multiple;
    count = is(options->rounding, "down") ? floor(count)
            : is(options->rounding, "up") ? ceil(count)
                                          : rint(count);
    return QT_MAX((int64_t)count, 1) * multiple;
}

static qt_image_size in_multiples(qt_image_size size, double zoom,
                                  const qt_image_options *options) {
    return (qt_image_size){to_multiple(zoom * (double)size.height, options),
                           to_multiple(zoom * (double)size.width, options)};
}

/* As DPT's processor does it: by the side that changes less. */
static double least_zoom(qt_image_size image, qt_image_size box) {
    double down = (double)box.height / (double)image.height;
    double across = (double)box.width / (double)image.width;
    return fabs(1 - across) < fabs(1 - down) ? across : down;
}

qt_image_size qt_scaled_size(const qt_image_recipe *recipe, qt_image_size image) {
    const qt_image_options *options = recipe->options;
    const qt_numbers *resize = &options->resize;
    qt_image_size fixed = recipe->fixed;
    bool is_free = fixed.height < 0 && fixed.width < 0;
    if (options->letterbox) {
        return fit_inside(image, resize->count ? size_of(resize) : fixed);
    }
    if (resize->count == 1) {
        qt_image_size size = by_short_side(image, (int64_t)resize->items[0], options->longest_edge);
        return is_free ? in_multiples(size, 1, options) : size;
    }
    if (resize->count && options->keep_aspect_ratio && is_free) {
        return in_multiples(image, least_zoom(image, size_of(resize)), options);
    }
    if (resize->count) {
        return in_multiples(size_of(resize), 1, options);
    }
    if (options->crop.count || is_free) {
        return in_multiples(image, 1, options);
    }
    if (fixed.height < 0 || fixed.width < 0) {
        return scale_by(image, QT_MAX(fixed.height, fixed.width),
                        fixed.height < 0 ? image.width : image.height);
    }
    if (image.height != fixed.height || image.width != fixed.width) {
        qt_note("photos are stretched to the model's %" PRId64 " x %" PRId64
                "; data.image.resize, crop and letterbox offer other ways",
                fixed.width, fixed.height);
    }
    return fixed;
}

qt_image_size qt_frame_size(const qt_image_recipe *recipe, qt_image_size scaled) {
    const qt_image_options *options = recipe->options;
    if (options->crop.count) {
        return size_of(&options->crop);
    }
    if (options->letterbox && options->resize.count) {
        return size_of(&options->resize);
    }
    if (options->resize.count == 2) {
        return scaled;
    }
    return (qt_image_size){recipe->fixed.height < 0 ? scaled.height : recipe->fixed.height,
                           recipe->fixed.width < 0 ? scaled.width : recipe->fixed.width};
}
