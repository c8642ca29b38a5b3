/* ONNX Runtime's MatMulNBits, which multiplies by group-wise weights without unpacking them all. */
#ifndef QT_LOWER_NBITS_H
#define QT_LOWER_NBITS_H

#include "core/lower/lowering.h"

/* Its blocks are powers of two from 16 to 256. Larger ones load, and give wrong results. */
bool qt_is_kernel_block(int64_t block);

bool qt_suits_nbits(const qt_layer *layer);
qt_status qt_lower_nbits(qt_lowering *work, const qt_layer *layer, qt_node *node);
/* A Gather on a table that is stored as MatMulNBits takes it, so that the two can share it. */
qt_status qt_lower_packed_lookup(qt_lowering *work, const qt_layer *layer, qt_node *node);

#endif
