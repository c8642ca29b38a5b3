/* Finding tensors' elements in the files beside a model. */
#ifndef QT_ONNX_EXTERNAL_H
#define QT_ONNX_EXTERNAL_H

#include "core/base/map.h"
#include "onnx/parse.h"

enum {
    QT_LOCATION_EXTERNAL = 1 /* of a tensor's data_location */
};

/* Start with the arena, which keeps the files mapped, and the path. */
typedef struct {
    qt_arena *arena;
    const char *model_path;
    qt_map by_location; /* the contents of the files that are mapped so far */
    qt_map by_path;
    qt_strings paths; /* the real ones */
    uint64_t file_bytes;
    uint64_t tensor_bytes; /* more than `file_bytes` if tensors overlap */
} qt_external_files;

/* The `size` bytes of a tensor whose data is external. */
qt_status qt_external_find(qt_external_files *files, const Onnx__TensorProto *tensor, size_t size,
                           const uint8_t **data, qt_error *error);

#endif
