/* Hugging Face's preprocessor_config.json, as image options. A key that may change the tensor is
 * followed or refused. */
#include "core/data/preprocessor.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/image/processors.h"
#include "core/data/image/timm.h"

#include <math.h>

enum {
    CONVNEXT_SQUARE_SIDE = 384, /* from this size on, its processor does not crop */
    USUAL_SIZE_DIVISOR = 32,
    YOLOS_SIZE_DIVISOR = 16,
};

#define FOLLOWED_KEYS                                                                              \
    " do_resize size max_size default_to_square resample do_center_crop crop_size crop_pct"        \
    " do_rescale rescale_factor do_normalize image_mean image_std do_flip_channel_order do_pad"    \
    " pad_size "
/* They are about labels or bookkeeping, or the model's input settles them. */
#define IDLE_KEYS                                                                                  \
    " image_processor_type feature_extractor_type processor_class do_convert_rgb data_format"      \
    " input_data_format return_tensors device disable_grouping format do_convert_annotations"      \
    " reduce_labels do_reduce_labels ignore_index num_labels transformers_version "

typedef struct {
    qt_preprocessor file;
    const qt_processor_class *class; /* or NULL */
    qt_processor_rule rule;
    const qt_image_options *given;
    qt_image_options found;
} processor_reader;

static const cJSON *member(const processor_reader *reader, const char *key) {
    return qt_preprocessor_member(reader->file.root, key);
}

/* The numbers of a step, if it is on. Without its flag, a known class decides that, or else whether
 * the numbers are there. */
static qt_status read_step(const processor_reader *reader, const char *flag, bool is_usual,
                           const char *key, const qt_numbers *given, qt_numbers *numbers) {
    bool is_on = reader->class ? is_usual : member(reader, key) != NULL;
    QT_TRY(qt_preprocessor_flag(&reader->file, flag, &is_on));
    if (!is_on) {
        return QT_OK;
    }
    QT_TRY(qt_preprocessor_numbers(&reader->file, key, numbers));
    QT_SCRATCH(scratch);
    bool is_needed = reader->class || qt_equal(flag, "do_normalize");
    return numbers->count || given->count || !is_needed
               ? QT_OK
               : qt_preprocessor_wrong(&reader->file, key,
                                       qt_format(&scratch, "given, as %s is true", flag));
}

/* Whoever sets the size in the qconfig has taken over from the file. */
static qt_status refuse(const processor_reader *reader, const char *key) {
    qt_status status = qt_preprocessor_refuse(&reader->file, key);
    if (!reader->given->resize.count && !reader->given->letterbox) {
        return QT_FAIL(reader->file.error, status, "%s, or set data.image.resize to come near",
                       reader->file.error->message);
    }
    qt_warn("%s: '%.80s' is not followed", reader->file.path, key);
    return QT_OK;
}

static bool is_set(const cJSON *value) {
    return value && !cJSON_IsNull(value) && !cJSON_IsFalse(value);
}

/* A known class has no use for other keys, or had none when it was checked. */
static qt_status check_keys(const processor_reader *reader) {
    QT_SCRATCH(scratch);
    const char *own = reader->class && reader->class->keys ? reader->class->keys : "";
    for (const cJSON *item = reader->file.root->child; item; item = item->next) {
        const char *word = qt_format(&scratch, " %s ", item->string);
        if (!is_set(item) || *item->string == '_' || strcasestr(FOLLOWED_KEYS IDLE_KEYS, word) ||
            strcasestr(own, word)) {
            continue;
        }
        if (reader->class && reader->rule != QT_UNFOLLOWED_PROCESSOR) {
            qt_warn("%s: '%.80s' is no key of %s that qtool knows, and is not followed",
                    reader->file.path, item->string, reader->file.type);
        } else {
            QT_TRY(refuse(reader, item->string));
        }
    }
    return QT_OK;
}

/* Most classes pad only to the largest photo of a batch, which leaves one alone as it is. */
static qt_status check_class(const processor_reader *reader) {
    bool pads = member(reader, "pad_size") != NULL;
    QT_TRY(qt_preprocessor_flag(&reader->file, "do_pad", &pads));
    if (pads &&
        (!reader->class || reader->rule == QT_UNFOLLOWED_PROCESSOR || member(reader, "pad_size") ||
         (reader->rule == QT_DPT && member(reader, "size_divisor")))) {
        return refuse(reader, "do_pad");
    }
    if (reader->rule == QT_UNFOLLOWED_PROCESSOR) {
        return refuse(reader, "size");
    }
    if (!reader->class && *reader->file.type) {
        qt_warn("%s: qtool does not know %.80s, and takes it to resize, crop and normalize as "
                "others do; check the tensor with `qtool run`",
                reader->file.path, reader->file.type);
    }
    return QT_OK;
}

static qt_status read_size(processor_reader *reader) {
    qt_image_options *found = &reader->found;
    const cJSON *size = member(reader, "size");
    QT_TRY(read_step(reader, "do_resize", true, "size", &reader->given->resize, &found->resize));
    bool is_square = reader->class ? !reader->class->by_short_side
                                   : !found->crop.count && !member(reader, "max_size") &&
                                         !member(reader, "crop_pct");
    QT_TRY(qt_preprocessor_flag(&reader->file, "default_to_square", &is_square));
    if (found->resize.count == 1 && is_square && !cJSON_IsObject(size)) {
        found->resize = (qt_numbers){2, {found->resize.items[0], found->resize.items[0]}};
    }
    if (found->resize.count != 1) {
        return QT_OK;
    }
    qt_preprocessor inside = reader->file;
    inside.root = size;
    QT_TRY(qt_preprocessor_integer(&reader->file, "max_size", INT32_MAX, &found->longest_edge));
    return qt_preprocessor_integer(&inside, "longest_edge", INT32_MAX, &found->longest_edge);
}

/* The photo is resized so that the crop is this share of it. */
static qt_status apply_crop_share(processor_reader *reader, double share) {
    qt_image_options *found = &reader->found;
    qt_numbers *resize = &found->resize;
    QT_TRY(qt_preprocessor_number(&reader->file, "crop_pct", &share));
    if (share <= 0 || !resize->count) {
        return QT_OK;
    }
    if (reader->rule == QT_POOLFORMER) {
        resize->count = resize->items[0] == resize->items[1] ? 1 : resize->count;
    } else if (resize->count > 1) {
        return refuse(reader, "crop_pct");
    } else if (resize->items[0] >= CONVNEXT_SQUARE_SIDE) {
        *resize = (qt_numbers){2, {resize->items[0], resize->items[0]}};
        return QT_OK;
    } else {
        found->crop = found->crop.count ? found->crop : *resize;
    }
    for (int index = 0; index < resize->count; index++) {
        resize->items[index] = floor(resize->items[index] / share);
    }
    return QT_OK;
}

static qt_status read_multiple(processor_reader *reader, const char *key, int64_t usual,
                               const char *rounding) {
    qt_image_options *found = &reader->found;
    bool resizes = true;
    QT_TRY(qt_preprocessor_flag(&reader->file, "do_resize", &resizes));
    if (cJSON_GetNumberValue(member(reader, key)) == 0) {
        return QT_OK;
    }
    QT_TRY(qt_preprocessor_integer(&reader->file, key, QT_MAX_RESIZED_SIDE, &usual));
    if (resizes && usual > 1) {
        found->multiple_of = usual;
        found->rounding = rounding;
    }
    return QT_OK;
}

static qt_status read_geometry(processor_reader *reader) {
    qt_image_options *found = &reader->found;
    QT_TRY(read_step(reader, "do_center_crop", reader->class && reader->class->crops, "crop_size",
                     &reader->given->crop, &found->crop));
    if (reader->rule == QT_GLPN) {
        return read_multiple(reader, "size_divisor", USUAL_SIZE_DIVISOR, "down");
    }
    QT_TRY(read_size(reader));
    switch (reader->rule) {
    case QT_CONVNEXT:
        return apply_crop_share(reader, 0.875);
    case QT_POOLFORMER:
        return apply_crop_share(reader, 0.9);
    case QT_LEVIT:
        if (found->resize.count == 1) {
            found->resize.items[0] = floor(256.0 / 224 * found->resize.items[0]);
        }
        return QT_OK;
    case QT_DPT:
        QT_TRY(qt_preprocessor_flag(&reader->file, "keep_aspect_ratio", &found->keep_aspect_ratio));
        return read_multiple(reader, "ensure_multiple_of", 1, "nearest");
    case QT_MASKFORMER:
        return read_multiple(reader, "size_divisor", USUAL_SIZE_DIVISOR, "up");
    case QT_YOLOS:
        found->multiple_of = found->longest_edge ? YOLOS_SIZE_DIVISOR : 0;
        found->rounding = found->longest_edge ? "down" : NULL;
        return QT_OK;
    default:
        return reader->class ? QT_OK : apply_crop_share(reader, 0);
    }
}

static qt_status read_filter(processor_reader *reader) {
    double number = reader->class ? reader->class->filter : QT_BILINEAR;
    QT_TRY(qt_preprocessor_number(&reader->file, "resample", &number));
    for (int filter = 0; filter < QT_FILTER_COUNT; filter++) {
        if (number == filter) {
            reader->found.interpolation = qt_filter_names[filter];
            return QT_OK;
        }
    }
    return reader->given->interpolation ? QT_OK : refuse(reader, "resample");
}

/* It may take 1 off the rescaled pixels, and divide by the deviations once more at the end. */
static qt_status adjust_for_efficientnet(processor_reader *reader, bool rescales) {
    qt_image_options *found = &reader->found;
    bool has_offset = false;
    bool divides_again = true;
    QT_TRY(qt_preprocessor_flag(&reader->file, "rescale_offset", &has_offset));
    QT_TRY(qt_preprocessor_flag(&reader->file, "include_top", &divides_again));
    if (has_offset && rescales) {
        found->mean.count = QT_MAX(found->mean.count, 1);
        for (int index = 0; index < found->mean.count; index++) {
            found->mean.items[index] += 1;
        }
    }
    if (divides_again && !found->std.count) {
        return qt_preprocessor_numbers(&reader->file, "image_std", &found->std);
    }
    for (int index = 0; divides_again && index < found->std.count; index++) {
        found->std.items[index] *= found->std.items[index];
    }
    return QT_OK;
}

static qt_status read_colours(processor_reader *reader) {
    qt_image_options *found = &reader->found;
    bool rescales = true;
    bool flips = reader->rule == QT_MOBILEVIT;
    QT_TRY(qt_preprocessor_flag(&reader->file, "do_rescale", &rescales));
    QT_TRY(qt_preprocessor_flag(&reader->file, "do_flip_channel_order", &flips));
    found->channels = flips ? "bgr" : NULL;
    if (rescales) {
        QT_TRY(qt_preprocessor_numbers(&reader->file, "rescale_factor", &found->scale));
    }
    if (!found->scale.count) {
        found->scale = (qt_numbers){1, {rescales ? 1.0 / 255 : 1}};
    }
    if (reader->rule == QT_MOBILEVIT) {
        return QT_OK; /* whatever its file says */
    }
    bool is_usual = reader->class && !reader->class->leaves_levels;
    const qt_image_options *given = reader->given;
    QT_TRY(read_step(reader, "do_normalize", is_usual, "image_mean", &given->mean, &found->mean));
    QT_TRY(read_step(reader, "do_normalize", is_usual, "image_std", &given->std, &found->std));
    return reader->rule == QT_EFFICIENTNET ? adjust_for_efficientnet(reader, rescales) : QT_OK;
}

static void keep_given(qt_numbers *given, const qt_numbers *found) {
    *given = given->count ? *given : *found;
}

static void fill_in(qt_image_options *options, const qt_image_options *found) {
    if (!options->resize.count && !options->letterbox) {
        options->longest_edge = found->longest_edge;
        options->keep_aspect_ratio = found->keep_aspect_ratio;
        options->multiple_of = found->multiple_of;
        options->rounding = found->rounding;
    }
    keep_given(&options->resize, &found->resize);
    keep_given(&options->crop, &found->crop);
    keep_given(&options->scale, &found->scale);
    keep_given(&options->mean, &found->mean);
    keep_given(&options->std, &found->std);
    options->interpolation = options->interpolation ? options->interpolation : found->interpolation;
    options->channels = options->channels ? options->channels : found->channels;
}

static bool are_sides(const qt_numbers *sides) {
    bool are_valid = sides->count <= 2;
    for (int index = 0; index < sides->count; index++) {
        are_valid &= sides->items[index] >= 1 && sides->items[index] <= QT_MAX_RESIZED_SIDE;
    }
    return are_valid;
}

static bool are_colours(const qt_numbers *numbers) {
    bool are_valid = numbers->count <= 3;
    for (int index = 0; index < numbers->count; index++) {
        are_valid &= isfinite(numbers->items[index]) != 0;
    }
    return are_valid;
}

/* They must be what a qconfig could say, since a prepared model stores them as one. */
static qt_status check_options(const qt_preprocessor *file, const qt_image_options *options) {
    if (!are_sides(&options->resize) || !are_sides(&options->crop)) {
        return QT_FAIL(file->error, QT_BAD_INPUT,
                       "%s: '%s' must give one or two sides from 1 to %d", file->path,
                       are_sides(&options->resize) ? "crop_size" : "size", QT_MAX_RESIZED_SIDE);
    }
    if (!are_colours(&options->mean) || !are_colours(&options->std)) {
        return qt_preprocessor_wrong(file, are_colours(&options->mean) ? "image_std" : "image_mean",
                                     "at most three numbers");
    }
    return options->scale.count > 1 ? qt_preprocessor_wrong(file, "rescale_factor", "one number")
                                    : QT_OK;
}

qt_status qt_read_preprocessor_config(qt_arena *arena, const char *path, qt_image_options *options,
                                      qt_error *error) {
    processor_reader reader = {.given = options};
    QT_TRY(qt_preprocessor_open(arena, path, &reader.file, error));
    if (qt_is_timm_config(&reader.file)) {
        QT_TRY(qt_read_timm_config(reader.file, options, &reader.found));
        fill_in(options, &reader.found);
        return check_options(&reader.file, options);
    }
    reader.class = qt_find_processor(reader.file.type);
    reader.rule = reader.class ? reader.class->rule : QT_PLAIN_PROCESSOR;
    if (!reader.class && !member(&reader, "size") && !member(&reader, "image_mean") &&
        !member(&reader, "do_resize") && !member(&reader, "do_rescale")) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: has neither 'size' nor 'image_mean'; name the " QT_PREPROCESSOR_FILE
                       " of an image model",
                       path);
    }
    QT_TRY(check_keys(&reader));
    QT_TRY(check_class(&reader));
    QT_TRY(read_geometry(&reader));
    QT_TRY(read_filter(&reader));
    QT_TRY(read_colours(&reader));
    fill_in(options, &reader.found);
    return check_options(&reader.file, options);
}
