#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/data/source.h"

static const qt_data_format formats[] = {
    {{".npz"}, qt_open_npz, QT_DATA_TENSORS},
    {{".npy"}, qt_open_npy, QT_DATA_TENSORS},
    {{".safetensors"}, qt_open_safetensors, QT_DATA_TENSORS, .gives_way = true},
    {{".pb"}, qt_open_pb, QT_DATA_TENSORS},
    {{".bin", ".raw"}, qt_open_raw, QT_DATA_RAW},
    {{".jpg", ".jpeg", ".jpe", ".jfif", ".png"}, qt_open_image, QT_DATA_IMAGES},
    {{".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pnm"},
     qt_open_image,
     QT_DATA_IMAGES,
     .gives_way = true},
    {{".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au"},
     qt_open_audio,
     QT_DATA_AUDIO},
    {{".json", ".jsonl", ".ndjson"}, qt_open_json, QT_DATA_TEXT},
    {{".csv", ".tsv"}, qt_open_table, QT_DATA_TEXT},
    {{".txt"}, qt_open_prose, QT_DATA_PROSE},
};

const qt_data_format *qt_format_of(const char *path) {
    for (const qt_data_format *format = formats; format < formats + QT_LENGTH(formats); format++) {
        for (const char *const *ending = format->endings; *ending; ending++) {
            if (qt_has_ending(path, *ending)) {
                return format;
            }
        }
    }
    return NULL;
}

qt_status qt_open_format(qt_source *source, qt_error *error) {
    if (qt_path_is_folder(source->path)) {
        return qt_open_pb(source, error);
    }
    if (!qt_path_exists(source->path)) {
        return qt_file_read_failure(source->path, error);
    }
    QT_TRY(qt_refuse_stream(source->path, error));
    const qt_data_format *format = qt_format_of(source->path);
    if (format) {
        return format->open(source, error);
    }
    qt_strings endings = {0};
    for (size_t index = 0; index < QT_LENGTH(formats); index++) {
        for (const char *const *ending = formats[index].endings; *ending; ending++) {
            QT_PUSH(&source->arena, endings, *ending);
        }
    }
    return QT_FAIL(
        error, QT_BAD_INPUT,
        "is not a kind of data that qtool reads; use %s, or a .txt that lists such files",
        qt_join(&source->arena, &endings, " "));
}
