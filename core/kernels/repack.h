/* Codes as the block-wise operators of ONNX Runtime take them. */
#ifndef QT_KERNELS_REPACK_H
#define QT_KERNELS_REPACK_H

#include "core/tensor/tensor.h"

/* Repacks a matrix of codes of 2, 4 or 8 bits as unsigned ones, with a row of `row_bytes` for each
 * index of `channel_axis`. The rest of a row is zeros. */
qt_status qt_repack_rows(const qt_tensor *codes, int channel_axis, int64_t row_bytes,
                         qt_tensor *packed, qt_error *error);

#endif
