#include "onnx/import.h"

/* The earliest files do not state the kind. */
static int kind_of(const Onnx__AttributeProto *proto) {
    const bool present[] = {
        [QT_ATTRIBUTE_FLOAT] = proto->has_f,  [QT_ATTRIBUTE_INT] = proto->has_i,
        [QT_ATTRIBUTE_STRING] = proto->has_s, [QT_ATTRIBUTE_TENSOR] = proto->t,
        [QT_ATTRIBUTE_GRAPH] = proto->g,      [QT_ATTRIBUTE_FLOATS] = proto->n_floats,
        [QT_ATTRIBUTE_INTS] = proto->n_ints,  [QT_ATTRIBUTE_STRINGS] = proto->n_strings,
    };
    for (int kind = QT_ATTRIBUTE_FLOAT; !proto->type && kind <= QT_ATTRIBUTE_STRINGS; kind++) {
        if (present[kind]) {
            return kind;
        }
    }
    return proto->sparse_tensor ? QT_ATTRIBUTE_TENSOR : proto->type;
}

static const qt_bytes *copy_strings(qt_arena *arena, const ProtobufCBinaryData *strings,
                                    size_t count) {
    qt_bytes *copies = QT_NEW_ARRAY(arena, qt_bytes, count);
    for (size_t index = 0; index < count; index++) {
        size_t size = strings[index].len;
        const char *text = size ? qt_copy_span(arena, (const char *)strings[index].data, size) : "";
        copies[index] = (qt_bytes){(const uint8_t *)text, size};
    }
    return copies;
}

static qt_status import_tensor(qt_arena *arena, const Onnx__AttributeProto *proto,
                               qt_tensor_source *source, qt_attribute *attribute) {
    qt_tensor *tensor = qt_arena_tensors(arena, 1);
    attribute->tensor = tensor;
    if (proto->sparse_tensor) {
        /* Constant, the one operator with such an attribute, has another name for a dense one. */
        attribute->name = qt_equal(proto->name, "sparse_value") ? "value" : attribute->name;
        return qt_onnx_read_sparse(source, proto->sparse_tensor, tensor);
    }
    if (!proto->t) {
        return QT_FAIL(source->error, QT_BAD_INPUT, "its tensor is missing");
    }
    qt_text extra = qt_onnx_unknown_fields(arena, &proto->t->base);
    if (*proto->t->name) {
        qt_wire_add_bytes(&extra, qt_wire_number(&onnx__tensor_proto__descriptor, "name"),
                          proto->t->name, strlen(proto->t->name));
    }
    attribute->tensor_extra = qt_onnx_bytes(extra);
    return qt_onnx_read_tensor(source, proto->t, tensor);
}

qt_status qt_onnx_import_attribute(qt_arena *arena, const Onnx__AttributeProto *proto,
                                   qt_tensor_source *source, qt_attribute *attribute) {
    int kind = kind_of(proto);
    *attribute = (qt_attribute){.name = qt_copy_text(arena, proto->name),
                                .kind = kind,
                                .extra = qt_onnx_extra(arena, &proto->base)};
    if (*proto->ref_attr_name) {
        attribute->reference = qt_copy_text(arena, proto->ref_attr_name);
        return QT_OK;
    }
    if (proto->n_graphs) {
        return QT_FAIL(source->error, QT_UNSUPPORTED, "a list of graphs is not supported");
    }
    bool is_single = kind < QT_ATTRIBUTE_FLOATS;
    switch (kind) {
    case QT_ATTRIBUTE_FLOAT:
    case QT_ATTRIBUTE_FLOATS:
        attribute->count = is_single ? 1 : proto->n_floats;
        attribute->floats = qt_arena_copy(arena, is_single ? &proto->f : proto->floats,
                                          attribute->count, sizeof(float));
        return QT_OK;
    case QT_ATTRIBUTE_INT:
    case QT_ATTRIBUTE_INTS:
        attribute->count = is_single ? 1 : proto->n_ints;
        attribute->ints = qt_arena_copy(arena, is_single ? &proto->i : proto->ints,
                                        attribute->count, sizeof(int64_t));
        return QT_OK;
    case QT_ATTRIBUTE_STRING:
    case QT_ATTRIBUTE_STRINGS:
        attribute->count = is_single ? 1 : proto->n_strings;
        attribute->strings =
            copy_strings(arena, is_single ? &proto->s : proto->strings, attribute->count);
        return QT_OK;
    case QT_ATTRIBUTE_TENSOR:
        return import_tensor(arena, proto, source, attribute);
    case QT_ATTRIBUTE_GRAPH:
        return proto->g ? QT_OK : QT_FAIL(source->error, QT_BAD_INPUT, "its graph is missing");
    default:
        return QT_OK;
    }
}
