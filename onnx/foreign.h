/* Telling users what they have given in place of an ONNX file. */
#ifndef QT_ONNX_FOREIGN_H
#define QT_ONNX_FOREIGN_H

#include "core/base/text.h"

/* Such as "a Git LFS pointer, ...; run `git lfs pull`". NULL if the file is of no known kind. A few
 * bytes decide, so ask only about a file that has failed to load. */
const char *qt_onnx_foreign_kind(qt_bytes file);

/* The same for the kinds that stand in for any large file, as external data is. */
const char *qt_onnx_placeholder_kind(qt_bytes file);

#endif
