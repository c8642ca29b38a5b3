#include "core/data/image/timm.h"

#include "core/data/image/transform.h"

#include <math.h>

static const double USUAL_CROP_SHARE = 0.875;

/* optimum's export has at its top what the hub's file has under this key. */
static const cJSON *settings_of(const qt_preprocessor *file) {
    const cJSON *inner = qt_preprocessor_member(file->root, "pretrained_cfg");
    return inner ? inner : file->root;
}

bool qt_is_timm_config(const qt_preprocessor *file) {
    return qt_preprocessor_member(file->root, "architecture") &&
           qt_preprocessor_member(settings_of(file), "input_size");
}

static const char *word_at(const qt_preprocessor *file, const char *key, const char *usual) {
    const cJSON *value = qt_preprocessor_member(file->root, key);
    return !value ? usual : cJSON_IsString(value) ? value->valuestring : "";
}

/* The photo is resized so that the crop is `crop_pct` of it. */
static qt_status read_geometry(const qt_preprocessor *file, const qt_image_options *given,
                               qt_image_options *found) {
    qt_numbers size = {0};
    double share = USUAL_CROP_SHARE;
    QT_TRY(qt_preprocessor_numbers(file, "input_size", &size));
    QT_TRY(qt_preprocessor_number(file, "crop_pct", &share));
    if (size.count != 3 || share <= 0) {
        return size.count != 3
                   ? qt_preprocessor_wrong(file, "input_size", "channels, height and width")
                   : qt_preprocessor_wrong(file, "crop_pct", "above 0");
    }
    const char *mode = word_at(file, "crop_mode", "center");
    bool keeps_proportions = qt_equal(mode, "center") && size.items[1] == size.items[2];
    if (!keeps_proportions && !qt_equal(mode, "squash")) {
        return given->resize.count || given->letterbox ? QT_OK
                                                       : qt_preprocessor_refuse(file, "crop_mode");
    }
    found->crop = (qt_numbers){2, {size.items[1], size.items[2]}};
    found->resize = (qt_numbers){keeps_proportions ? 1 : 2,
                                 {floor(size.items[1] / share), floor(size.items[2] / share)}};
    return QT_OK;
}

qt_status qt_read_timm_config(qt_preprocessor file, const qt_image_options *given,
                              qt_image_options *found) {
    file.root = settings_of(&file);
    QT_TRY(read_geometry(&file, given, found));
    for (int filter = 0; filter < QT_FILTER_COUNT; filter++) {
        if (qt_equal(word_at(&file, "interpolation", "bicubic"), qt_filter_names[filter])) {
            found->interpolation = qt_filter_names[filter];
        }
    }
    if (!found->interpolation && !given->interpolation) {
        return qt_preprocessor_refuse(&file, "interpolation");
    }
    found->scale = (qt_numbers){1, {1.0 / 255}};
    QT_TRY(qt_preprocessor_numbers(&file, "mean", &found->mean));
    QT_TRY(qt_preprocessor_numbers(&file, "std", &found->std));
    found->mean = found->mean.count ? found->mean : (qt_numbers){3, {0.485, 0.456, 0.406}};
    found->std = found->std.count ? found->std : (qt_numbers){3, {0.229, 0.224, 0.225}};
    return QT_OK;
}
