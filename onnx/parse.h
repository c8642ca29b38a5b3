/* Mapped bytes to protobuf-c's structures, without copying any tensor's elements.
 *
 * protobuf-c has no limit on depth, copies every bytes field and cuts text at a NUL. So the file is
 * first walked, checked and copied without its elements, and only that copy is unpacked. */
#ifndef QT_ONNX_PARSE_H
#define QT_ONNX_PARSE_H

#include "onnx/wire.h"

#include "onnx.pb-c.h"

/* The arena owns the message. */
qt_status qt_onnx_parse(qt_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                        qt_bytes file, ProtobufCMessage **message, qt_error *error);

/* A parsed tensor has no elements: they are in these fields of the file. */
qt_bytes qt_onnx_tensor_fields(const Onnx__TensorProto *tensor);

/* The fields that the schema leaves out, encoded, for more to be added. */
qt_text qt_onnx_unknown_fields(qt_arena *arena, const ProtobufCMessage *message);

static inline qt_bytes qt_onnx_bytes(qt_text text) {
    return (qt_bytes){(const uint8_t *)text.data, text.length};
}

static inline qt_bytes qt_onnx_extra(qt_arena *arena, const ProtobufCMessage *message) {
    return qt_onnx_bytes(qt_onnx_unknown_fields(arena, message));
}

#endif
