/* A large weight a few rows at a time, so that no more of a mapped file is resident at once. */
#ifndef QT_KERNELS_SLABS_H
#define QT_KERNELS_SLABS_H

#include "core/kernels/quantize.h"

/* A view of up to `count` positions of the first axis. It must start on a whole byte. */
qt_tensor qt_rows_of(const qt_tensor *tensor, int64_t first, int64_t count);

/* How many rows make a slab of a tensor that is not empty: whole blocks, in whole bytes of codes
 * and of zero points. */
int64_t qt_slab_rows(const qt_tensor *tensor, const qt_encoding *encoding);

/* Whether rows in different slabs have different scales. */
bool qt_scales_follow_rows(const qt_encoding *encoding);

/* The encoding of one slab, which borrows from the whole. */
qt_encoding qt_encoding_of_rows(const qt_encoding *encoding, int64_t first, int64_t count);

/* qt_quantize, dropping the pages of a mapped weight as it goes. */
qt_status qt_quantize_in_slabs(const qt_tensor *values, const qt_encoding *encoding,
                               qt_tensor *codes, qt_error *error);

#endif
