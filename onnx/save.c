#include "onnx/onnx.h"

#include "core/base/checked.h"
#include "core/base/file.h"
#include "onnx/export.h"
#include "onnx/external.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>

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

/* An interruption waits for both, so that an earlier model never stands beside the new data. */
static qt_status commit_pair(qt_output *data, qt_output *model, qt_error *error) {
    QT_TRY(qt_output_finish(data, error));
    QT_TRY(qt_output_finish(model, error));
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    qt_status status = qt_output_commit(data, error);
    if (status == QT_OK) {
        status = qt_output_commit(model, error);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static bool is_among(qt_arena *arena, const char *path, const char *const *real_paths,
                     size_t count) {
    const char *real = qt_real_path(arena, path);
    for (size_t index = 0; real && index < count; index++) {
        if (real_paths[index] && qt_equal(real, real_paths[index])) {
            return true;
        }
    }
    return false;
}

static bool holds_source_weights(qt_arena *arena, const qt_model *model, const char *path) {
    return is_among(arena, path, model->data_files.items, model->data_files.count);
}

/* A model that was renamed still keeps its weights under its old name, which the output may take.
 */
static const char *choose_data_path(qt_arena *arena, const qt_model *model, const char *path) {
    const char *source = qt_real_path(arena, model->path);
    bool replaces_source = is_among(arena, path, &source, 1);
    const char *data_path = qt_format(arena, "%s.data", path);
    for (int number = 1; !replaces_source && holds_source_weights(arena, model, data_path);
         number++) {
        data_path = qt_format(arena, "%s.%d.data", path, number);
    }
    return data_path;
}

static qt_export lay_out(qt_arena *arena, const qt_model *model, const char *location,
                         uint64_t limit) {
    qt_export contents = qt_onnx_export(arena, model, model->has_external_data ? location : NULL);
    return qt_writer_size(contents.writer) > limit ? qt_onnx_export(arena, model, location)
                                                   : contents;
}

uint64_t qt_onnx_size(const qt_model *model) {
    qt_arena arena = {0};
    qt_export contents =
        lay_out(&arena, model, qt_format(&arena, "%*s", NAME_MAX, ""), MAX_FILE_BYTES);
    uint64_t bytes = qt_writer_size(contents.writer) + contents.external_bytes;
    qt_arena_free(&arena);
    return bytes;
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

static qt_status save(qt_arena *arena, const qt_model *model, const char *path, uint64_t *bytes,
                      qt_error *error) {
    if (holds_source_weights(arena, model, path)) {
        return QT_FAIL(error, QT_BAD_USAGE, "%s: holds the weights of %s; name another output",
                       path, model->path);
    }
    uint64_t limit = 0;
    QT_TRY(inline_limit(&limit, error));
    const char *data_path = choose_data_path(arena, model, path);
    qt_export contents = lay_out(arena, model, qt_path_name(data_path), limit);
    if (qt_writer_size(contents.writer) > MAX_FILE_BYTES) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s: would pass ONNX's limit of 2 GB even without its weights", path);
    }
    *bytes = qt_writer_size(contents.writer) + contents.external_bytes;
    qt_output *output = NULL;
    QT_TRY(qt_output_open(arena, path, &output, error));
    qt_writer_flush(contents.writer, output);
    if (!contents.pieces.count) {
        return qt_output_commit(output, error);
    }
    qt_output *data = NULL;
    QT_TRY(qt_output_open(arena, data_path, &data, error));
    write_pieces(&contents, data);
    return commit_pair(data, output, error);
}

qt_status qt_onnx_save(const qt_model *model, const char *path, uint64_t *bytes, qt_error *error) {
    qt_arena arena = {0};
    uint64_t written = 0;
    qt_status status = save(&arena, model, path, &written, error);
    qt_arena_free(&arena);
    if (bytes) {
        *bytes = written;
    }
    return status;
}
