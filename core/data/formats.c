#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/data/source.h"

static const qt_data_format formats[] = {
    {{".npz"}, QT_DATA_TENSORS, qt_open_npz},
    {{".npy"}, QT_DATA_TENSORS, qt_open_npy},
    {{".safetensors"}, QT_DATA_TENSORS, qt_open_safetensors, .gives_way = true},
    {{".pb"}, QT_DATA_TENSORS, qt_open_pb},
    {{".bin", ".raw"}, QT_DATA_RAW, qt_open_raw},
    {{".jpg", ".jpeg", ".jpe", ".jfif", ".png"}, QT_DATA_IMAGES, qt_open_image},
    {{".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pnm"},
     QT_DATA_IMAGES,
     qt_open_image,
     .gives_way = true},
    {{".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au"},
     QT_DATA_AUDIO,
     qt_open_audio},
    {{".json", ".jsonl", ".ndjson"}, QT_DATA_TEXT, qt_open_json},
    {{".csv", ".tsv"}, QT_DATA_TEXT, qt_open_table},
    {{".txt"}, QT_DATA_PROSE, qt_open_prose},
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
