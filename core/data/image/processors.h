/* The classes of transformers' image processors that qtool knows, and what their files leave
 * unsaid. tests/optional/test_processors.py checks each against the class itself. */
#ifndef QT_DATA_IMAGE_PROCESSORS_H
#define QT_DATA_IMAGE_PROCESSORS_H

#include "core/data/image/transform.h"

/* What a class does beyond resizing, cropping, rescaling and normalizing. */
typedef enum {
    QT_PLAIN_PROCESSOR,
    QT_CONVNEXT,
    QT_DPT,
    QT_EFFICIENTNET,
    QT_GLPN,
    QT_LEVIT,
    QT_MASKFORMER,
    QT_MOBILEVIT,
    QT_POOLFORMER,
    QT_YOLOS,
    QT_UNFOLLOWED_PROCESSOR,
} qt_processor_rule;

typedef struct {
    const char *name; /* without "ImageProcessor" */
    qt_filter filter;
    qt_processor_rule rule;
    const char *keys;   /* those of its rule, each between spaces */
    bool by_short_side; /* a bare number as 'size' is no square */
    bool crops;
    bool leaves_levels; /* it does not normalize */
} qt_processor_class;

/* NULL if it is unknown. Also finds "ViTImageProcessorFast" and "ViTFeatureExtractor". */
const qt_processor_class *qt_find_processor(const char *type);

#endif
