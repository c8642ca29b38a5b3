/* The `outputs` key of a qconfig: what an output is for. Zero and NULL mean "not given". */
#ifndef QT_QCONFIG_OUTPUTS_H
#define QT_QCONFIG_OUTPUTS_H

#include "core/base/text.h"

typedef enum {
    QT_OUTPUT_CLASSES = 1,
    QT_OUTPUT_TOKENS,
    QT_OUTPUT_DETECTIONS,
    QT_OUTPUT_MASK,
    QT_OUTPUT_EMBEDDING,
    QT_OUTPUT_AUDIO,
    QT_OUTPUT_VALUES,
    QT_OUTPUT_STATE,
    QT_OUTPUT_IGNORE,
    QT_OUTPUT_KIND_COUNT,
} qt_output_kind;

typedef enum {
    QT_BOXES_YOLOV5 = 1,
    QT_BOXES_YOLOV8,
    QT_BOXES_YOLOX,
    QT_BOXES_SEPARATE,
    QT_BOXES_DETR,
    QT_BOXES_ROWS,
} qt_box_format;

/* "" for none. */
const char *qt_output_kind_name(qt_output_kind kind);
const char *qt_box_format_name(qt_box_format format);

typedef struct {
    const char *output;
    double above;
} qt_output_condition;

typedef struct {
    const char *key; /* a name or a glob */
    qt_output_kind kind;
    qt_box_format format;
    double threshold;
    qt_output_condition where;
    double min_fidelity;
} qt_output_rule;
typedef QT_VEC(qt_output_rule) qt_output_rules;

#endif
