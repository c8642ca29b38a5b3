#include "core/kernels/repack.h"

#include "core/base/checked.h"
#include "core/base/threads.h"

enum {
    TILE = 128 /* so that a transposition stays in the cache */
};

typedef struct {
    const qt_tensor *codes;
    int channel_axis;
    qt_tensor *packed;
    int bits;
    uint8_t sign;
} repacking;

/* Gives each code a byte. */
static void unpack(const repacking *work, int64_t first, int64_t count, uint8_t *restrict codes) {
    const uint8_t *restrict bytes = work->codes->data;
    uint8_t sign = work->sign;
    if (work->bits == 8) {
        for (int64_t index = 0; index < count; index++) {
            codes[index] = bytes[first + index] ^ sign;
        }
        return;
    }
    if (work->bits == 2) {
        for (int64_t index = first; index < first + count; index++) {
            *codes++ = (bytes[index >> 2] >> 2 * (index & 3) & 3) ^ sign;
        }
        return;
    }
    bytes += first / 2;
    if (first % 2) {
        *codes++ = (*bytes++ >> 4) ^ sign;
        count--;
    }
    for (int64_t index = 0; index < count / 2; index++) {
        codes[2 * index] = (bytes[index] & 15) ^ sign;
        codes[2 * index + 1] = (bytes[index] >> 4) ^ sign;
    }
    if (count % 2) {
        codes[count - 1] = (bytes[count / 2] & 15) ^ sign;
    }
}

static inline void pack(const repacking *work, const uint8_t *restrict codes, int64_t stride,
                        int64_t count, uint8_t *restrict bytes) {
    if (work->bits == 8) {
        for (int64_t index = 0; index < count; index++) {
            bytes[index] = codes[index * stride];
        }
        return;
    }
    if (work->bits == 2) {
        for (int64_t index = 0; index < count; index++) {
            bytes[index >> 2] |= (uint8_t)(codes[index * stride] << 2 * (index & 3));
        }
        return;
    }
    for (int64_t index = 0; index < count / 2; index++) {
        bytes[index] = (uint8_t)(codes[2 * index * stride] | codes[(2 * index + 1) * stride] << 4);
    }
    if (count % 2) {
        bytes[count / 2] = codes[(count - 1) * stride];
    }
}

static void repack_tile(const repacking *work, const int64_t *corner) {
    const int64_t *dims = work->codes->shape.dims;
    int64_t sizes[] = {QT_MIN(TILE, dims[0] - corner[0]), QT_MIN(TILE, dims[1] - corner[1])};
    uint8_t tile[TILE * TILE] = {0};
    for (int64_t row = 0; row < sizes[0]; row++) {
        unpack(work, (corner[0] + row) * dims[1] + corner[1], sizes[1], tile + row * TILE);
    }
    int axis = work->channel_axis;
    int64_t row_bytes = work->packed->shape.dims[1];
    uint8_t *to = (uint8_t *)work->packed->data + corner[axis] * row_bytes +
                  corner[1 - axis] * work->bits / 8;
    for (int64_t channel = 0; channel < sizes[axis]; channel++, to += row_bytes) {
        if (axis) {
            pack(work, tile + channel, TILE, sizes[0], to);
        } else {
            pack(work, tile + channel * TILE, 1, sizes[1], to);
        }
    }
}

static void repack_channels(void *context, size_t index, int worker) {
    (void)worker;
    const repacking *work = context;
    int along = 1 - work->channel_axis;
    int64_t corner[] = {(int64_t)index * TILE, (int64_t)index * TILE};
    for (corner[along] = 0; corner[along] < work->codes->shape.dims[along]; corner[along] += TILE) {
        repack_tile(work, corner);
    }
}

qt_status qt_repack_rows(const qt_tensor *codes, int channel_axis, int64_t row_bytes,
                         qt_tensor *packed, qt_error *error) {
    const qt_dtype_traits *traits = qt_traits(codes->dtype);
    int64_t channels = codes->shape.dims[channel_axis];
    repacking work = {codes, channel_axis, packed, traits->bits,
                      traits->kind == QT_KIND_SIGNED ? (uint8_t)(1U << (traits->bits - 1)) : 0};
    QT_TRY(qt_tensor_zeros(packed, QT_UINT8, QT_SHAPE(channels, row_bytes), error));
    qt_parallel_for((size_t)qt_divide_up(channels, TILE), repack_channels, &work);
    return QT_OK;
}
