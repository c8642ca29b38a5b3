#include "core/ops/attention/cache_codes.h"

#include "core/kernels/quantize.h"
#include "core/ops/attention/attention.h"

/* A block spans the tokens. */
static qt_status find_encoding(qt_arena *arena, qt_shape shape, const qt_tensor *scales,
                               qt_encoding *encoding, qt_error *error) {
    const int64_t *dims = shape.dims;
    int64_t count = qt_tensor_count(scales);
    if (shape.rank != 4 || scales->dtype != QT_FLOAT32 ||
        (count != 1 && count != dims[QT_HEAD_AXIS] * dims[QT_SIZE_AXIS])) {
        return QT_FAIL(error, QT_BAD_INPUT, "scales of %s%s do not fit a cache of %s",
                       qt_dtype_name(scales->dtype), qt_shape_text(&scales->shape).text,
                       qt_shape_text(&shape).text);
    }
    qt_tensor *aligned = qt_arena_tensors(arena, 1);
    qt_tensor *spread = qt_arena_tensors(arena, 1);
    *aligned = qt_tensor_aligned(scales);
    aligned->shape = count == 1 ? QT_SCALAR : QT_SHAPE(dims[QT_HEAD_AXIS], 1, dims[QT_SIZE_AXIS]);
    *encoding = qt_unit_encoding(QT_INT8);
    encoding->axis = QT_TOKEN_AXIS;
    encoding->block = dims[QT_TOKEN_AXIS];
    shape.dims[QT_TOKEN_AXIS] = 1;
    QT_TRY(qt_view_collect(qt_view_broadcast(qt_view_of(aligned), &shape), spread, error));
    encoding->scales = *spread;
    return QT_OK;
}

qt_status qt_encode_cache(const qt_tensor *floats, const qt_tensor *scales, qt_tensor *codes,
                          qt_error *error) {
    if (!qt_tensor_count(floats)) {
        return qt_tensor_create(codes, QT_INT8, floats->shape, error);
    }
    QT_SCRATCH(scratch);
    qt_encoding encoding;
    QT_TRY(find_encoding(&scratch, floats->shape, scales, &encoding, error));
    return qt_quantize(floats, &encoding, codes, error);
}

qt_status qt_decode_cache(const qt_tensor *codes, const qt_tensor *scales, qt_tensor *floats,
                          qt_error *error) {
    if (!qt_tensor_count(codes)) {
        return qt_tensor_create(floats, QT_FLOAT32, codes->shape, error);
    }
    QT_SCRATCH(scratch);
    qt_encoding encoding;
    QT_TRY(find_encoding(&scratch, codes->shape, scales, &encoding, error));
    return qt_dequantize(codes, &encoding, floats, error);
}
