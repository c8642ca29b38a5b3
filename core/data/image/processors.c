#include "core/data/image/processors.h"

#include "core/base/checked.h"

static const qt_processor_class classes[] = {
    {"Beit", QT_BICUBIC},
    {"Bit", QT_BICUBIC, .by_short_side = true, .crops = true},
    {"Blip", QT_BICUBIC},
    {"ChineseCLIP", QT_BICUBIC, .by_short_side = true, .crops = true},
    {"CLIP", QT_BICUBIC, .by_short_side = true, .crops = true},
    {"ConditionalDetr", QT_BILINEAR, .by_short_side = true},
    {"ConvNext", QT_BICUBIC, QT_CONVNEXT, .by_short_side = true},
    {"DeformableDetr", QT_BILINEAR, .by_short_side = true},
    {"DeiT", QT_BICUBIC, .crops = true},
    {"Detr", QT_BILINEAR, .by_short_side = true},
    {"DINOv3ViT", QT_BILINEAR},
    {"Donut", QT_BILINEAR, QT_UNFOLLOWED_PROCESSOR},
    {"DPT", QT_BICUBIC, QT_DPT, " keep_aspect_ratio ensure_multiple_of size_divisor "},
    {"EfficientNet", QT_BICUBIC, QT_EFFICIENTNET, " rescale_offset include_top "},
    {"GLPN", QT_BILINEAR, QT_GLPN, " size_divisor ", .leaves_levels = true},
    {"GroundingDino", QT_BILINEAR, .by_short_side = true},
    {"LayoutLMv3", QT_BILINEAR, .keys = " apply_ocr ocr_lang tesseract_config "},
    {"Levit", QT_BICUBIC, QT_LEVIT, .by_short_side = true, .crops = true},
    {"Mask2Former", QT_BILINEAR, QT_MASKFORMER, " size_divisor ", .by_short_side = true},
    {"MaskFormer", QT_BILINEAR, QT_MASKFORMER, " size_divisor ", .by_short_side = true},
    {"MobileNetV1", QT_BILINEAR, .by_short_side = true, .crops = true},
    {"MobileNetV2", QT_BILINEAR, .by_short_side = true, .crops = true},
    {"MobileViT", QT_BICUBIC, QT_MOBILEVIT, " do_flip_channels ", .by_short_side = true,
     .crops = true, .leaves_levels = true},
    {"Nougat", QT_BILINEAR, QT_UNFOLLOWED_PROCESSOR},
    {"Owlv2", QT_BILINEAR, QT_UNFOLLOWED_PROCESSOR},
    {"OwlViT", QT_BICUBIC},
    {"PoolFormer", QT_BICUBIC, QT_POOLFORMER, .by_short_side = true, .crops = true},
    {"Pvt", QT_BICUBIC},
    {"RTDetr", QT_BILINEAR, .leaves_levels = true},
    {"Segformer", QT_BILINEAR},
    {"Siglip", QT_BICUBIC, .by_short_side = true},
    {"ViT", QT_BILINEAR},
    {"Yolos", QT_BILINEAR, QT_YOLOS, .by_short_side = true},
};

const qt_processor_class *qt_find_processor(const char *type) {
    for (const qt_processor_class *class = classes; class < classes + QT_LENGTH(classes);
         class ++) {
        const char *rest = qt_starts_with(type, class->name) ? type + strlen(class->name) : "";
        if (qt_starts_with(rest, "ImageProcessor") || qt_equal(rest, "FeatureExtractor")) {
            return class;
        }
    }
    return NULL;
}
