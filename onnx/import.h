/* Parsed messages to the graph. */
#ifndef QT_ONNX_IMPORT_H
#define QT_ONNX_IMPORT_H

#include "core/graph/graph.h"
#include "onnx/elements.h"

/* Fills an empty model, which is left unsorted and borrows nothing from `proto`. */
qt_status qt_onnx_import(qt_arena *scratch, const Onnx__ModelProto *proto, qt_tensor_source *source,
                         qt_model *model);

/* Gives the value the type that the file declares. */
qt_status qt_onnx_import_declaration(const Onnx__ValueInfoProto *proto, qt_value *value,
                                     qt_error *error);

/* All of an attribute but its graph. */
qt_status qt_onnx_import_attribute(qt_arena *arena, const Onnx__AttributeProto *proto,
                                   qt_tensor_source *source, qt_attribute *attribute);

#endif
