/* A timm model has no image processor: its config.json says how photos are prepared. */
#ifndef QT_DATA_IMAGE_TIMM_H
#define QT_DATA_IMAGE_TIMM_H

#include "core/data/preprocessor.h"

bool qt_is_timm_config(const qt_preprocessor *file);

/* What it cannot follow is an error, unless the qconfig has `given` that itself. */
qt_status qt_read_timm_config(qt_preprocessor file, const qt_image_options *given,
                              qt_image_options *found);

#endif
