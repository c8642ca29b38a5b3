/* The graph to the contents of an ONNX file and of its external data. */
#ifndef QT_ONNX_EXPORT_H
#define QT_ONNX_EXPORT_H

#include "core/graph/graph.h"
#include "onnx/writer.h"

typedef struct {
    uint64_t offset;
    qt_bytes bytes;
} qt_external_piece;

/* It lives in an arena and borrows the model's weights. */
typedef struct {
    qt_arena *arena;
    const char *location; /* of external data; NULL keeps every tensor in the model's file */
    qt_writer *writer;
    QT_VEC(qt_external_piece) pieces; /* in order, with gaps that align them */
    uint64_t external_bytes;
} qt_export;

qt_export qt_onnx_export(qt_arena *arena, const qt_model *model, const char *location);

#endif
