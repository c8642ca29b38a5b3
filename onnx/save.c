#include "onnx/onnx.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/log.h"
#include "onnx/export.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_FILE_BYTES = 2000 * 1000 * 1000 /* other protobuf readers stop at 2 GiB */
};

static void write_pieces(const qt_export *contents, qt_output *output) {
    static const uint8_t zeros[QT_ALIGNMENT];
    for (size_t index = 0; index < contents->pieces.count; index++) {
        const qt_external_piece *piece = &contents->pieces.items[index];
        while (qt_output_size(output) < piece->offset) {
            qt_output_write(output, zeros,
                            QT_MIN(sizeof zeros, piece->offset - qt_output_size(output)));
        }
        qt_stream_bytes(output, piece->bytes);
    }
}

static bool holds_source_weights(const qt_model *model, const char *path) {
    for (size_t index = 0; index < model->data_files.count; index++) {
        if (qt_path_is_same(path, model->data_files.items[index])) {
            return true;
        }
    }
    return false;
}

/* A renamed model keeps its weights under its old name, which the output may now want. */
static const char *choose_data_path(qt_arena *arena, const qt_model *model, const char *path) {
    const char *real = qt_path_real(arena, path);
    const char *source = qt_path_real(arena, model->path);
    bool replaces_source = real && source && qt_equal(real, source);
    const char *data_path = qt_format(arena, "%s.data", path);
    for (int number = 1; !replaces_source && holds_source_weights(model, data_path); number++) {
        data_path = qt_format(arena, "%s.%d.data", path, number);
    }
    return data_path;
}

static qt_export lay_out(qt_arena *arena, const qt_model *model, const char *location,
                         bool stays_external, uint64_t limit) {
    qt_export contents = qt_onnx_export(arena, model, stays_external ? location : NULL);
    return qt_writer_size(contents.writer) > limit ? qt_onnx_export(arena, model, location)
                                                   : contents;
}

uint64_t qt_onnx_size(const qt_model *model) {
    QT_SCRATCH(arena);
    qt_export contents = lay_out(&arena, model, qt_format(&arena, "%*s", NAME_MAX, ""),
                                 model->has_external_data, MAX_FILE_BYTES);
    return qt_writer_size(contents.writer) + contents.external_bytes;
}

/* Past this size the weights go to a file of their own. */
static qt_status inline_limit(uint64_t *limit, qt_error *error) {
    const char *text = getenv("QTOOL_EXTERNAL_ABOVE");
    *limit = MAX_FILE_BYTES;
    if (text && text[strspn(text, "0123456789")]) {
        return QT_FAIL(error, QT_BAD_USAGE, "QTOOL_EXTERNAL_ABOVE: '%s' is not a number of bytes",
                       text);
    }
    if (text && *text) {
        uint64_t given = strtoull(text, NULL, 10);
        *limit = QT_MIN(*limit, given);
    }
    return QT_OK;
}

static qt_status add_files(qt_output_set *outputs, const qt_export *contents, const char *path,
                           const char *data_path, qt_error *error) {
    qt_output *output = NULL;
    if (contents->pieces.count) {
        QT_TRY(qt_output_add(outputs, data_path, &output, error));
        write_pieces(contents, output);
    }
    QT_TRY(qt_output_add(outputs, path, &output, error));
    qt_writer_flush(contents->writer, output);
    return QT_OK;
}

/* Two files cannot be replaced at once, and the earlier model must never stand beside the new
 * data. So a copy of the new model whose data has another name takes its place first. */
static qt_status add_bridge(qt_output_set *outputs, const qt_model *model, const char *path,
                            qt_error *error) {
    qt_arena *arena = outputs->arena;
    const char *data_path = NULL;
    for (long number = getpid(); !data_path || qt_path_exists(data_path); number++) {
        data_path = qt_format(arena, "%s.data-%ld", path, number);
    }
    QT_PUSH(arena, outputs->scaffolds, data_path);
    qt_export contents = qt_onnx_export(arena, model, qt_path_name(data_path));
    return add_files(outputs, &contents, path, data_path, error);
}

/* Through a link, one of the two would land in another folder, and ruin the model that is there. */
static qt_status check_pair(const char *path, const char *data_path, qt_error *error) {
    if (qt_path_is_stream(path) || qt_path_is_link(path) || qt_path_is_link(data_path)) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "%s: the weights go to a file beside the model, so neither can be a link, a "
                       "pipe or a device; name another output",
                       path);
    }
    return QT_OK;
}

qt_status qt_onnx_stage(qt_output_set *outputs, const qt_model *model, const char *path,
                        uint64_t *bytes, qt_error *error) {
    if (holds_source_weights(model, path)) {
        return QT_FAIL(error, QT_BAD_USAGE, "%s: holds the weights of %s; name another output",
                       path, model->path);
    }
    uint64_t limit = 0;
    QT_TRY(inline_limit(&limit, error));
    const char *data_path = choose_data_path(outputs->arena, model, path);
    qt_export contents = lay_out(outputs->arena, model, qt_path_name(data_path),
                                 model->has_external_data && !qt_path_is_stream(path), limit);
    if (qt_writer_size(contents.writer) > MAX_FILE_BYTES) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s: would pass ONNX's limit of 2 GB even without its weights", path);
    }
    *bytes = qt_writer_size(contents.writer) + contents.external_bytes;
    if (contents.pieces.count) {
        QT_TRY(check_pair(path, data_path, error));
        if (qt_path_exists(path) && qt_path_exists(data_path)) {
            QT_TRY(add_bridge(outputs, model, path, error));
        }
    } else if (qt_path_exists(data_path)) {
        /* It stays, since a renamed or copied model still looks for its weights there. */
        qt_warn("%s is left over, as the new %s holds its own weights; delete it unless another "
                "model uses it",
                data_path, qt_path_name(path));
    }
    return add_files(outputs, &contents, path, data_path, error);
}

qt_status qt_onnx_save(const qt_model *model, const char *path, qt_error *error) {
    QT_SCRATCH(arena);
    qt_output_set outputs = {.arena = &arena};
    QT_TRY(qt_onnx_stage(&outputs, model, path, &(uint64_t){0}, error));
    return qt_output_commit_set(&outputs, error);
}
