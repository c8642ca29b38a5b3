/* CSV, TSV, JSON, JSON Lines and lists of paths, all the way to batches; and
 * preprocessor_config.json with the image or sound that it describes. */
#include "tests/fuzz/support/batches.h"

#include "core/base/files/file.h"
#include "core/text/encoding.h"
#include "core/text/number.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_BYTES = 1024 /* more rows are only slower */
};

static const char *columns[] = {"c", "a", "1"};

static const reading readings[] = {
    {{{"x", QT_FLOAT32, 2, {BATCH, 3}}}, .batch_size = 2},
    {{{"x", QT_UNDEFINED, QT_UNKNOWN}}},
    {{{"x", QT_INT4, 2, {2, 3}}}},
    {{{"x", QT_FLOAT16, 3, {BATCH, ANY, 1}}}, .options.table.columns = {columns, 2}},
    {{{"x", QT_FLOAT32, 1, {BATCH}}}, .options.table = {"space", ",", {columns + 2, 1}}},
    {{{"age", QT_INT64, 2, {BATCH, 1}}, {"body_height", QT_FLOAT32, 0}}, .batch_size = 4},
    {{{"input_ids", QT_INT64, 2, {BATCH, LENGTH}},
      {"attention_mask", QT_BOOL, 2, {BATCH, ANY}},
      {"past_key", QT_FLOAT32, 4, {BATCH, 1, LENGTH, 2}}},
     .options.tokens = {4, 9},
     .state = {"past*", "past*"}},
};

static qt_status read_preprocessor(qt_arena *arena, qt_bytes input, qt_error *error) {
    static const char png[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\3\0\0\0\2\b\0\0\0\0\xb8\x1f"
                              "9\xc6\0\0\0\vIDATx\x9c"
                              "c`\x80\0\0\0\b\0\1\xb7Xs\x95\0\0\0\0IEND\xae"
                              "B`\x82";
    reading how = {{{"x", QT_FLOAT32, 4, {1, 3, ANY, ANY}}}};
    qt_image_options *image = &how.options.image;
    QT_TRY(qt_read_preprocessor_config(arena, fuzz_file(arena, "config", input), image, error));
    const double *resize = image->resize.items;
    const double *crop = image->crop.items;
    if (QT_MAX(QT_MAX(resize[0], resize[1]), QT_MAX(crop[0], crop[1])) > 64 ||
        image->multiple_of > 64) {
        return QT_OK; /* it would only be slow */
    }
    qt_bytes contents = {(const uint8_t *)png, sizeof png - 1};
    return read_for_each(arena, &how, 1, "photo.png", contents, error);
}

static qt_status read_extractor(qt_arena *arena, qt_bytes input, qt_error *error) {
    static const char wave[] = "RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0"
                               "\2\0\x10\0data\4\0\0\0\1\2\3\4";
    reading how = {{{"x", QT_FLOAT32, 3, {1, ANY, ANY}}}};
    qt_audio_options *audio = &how.options.audio;
    QT_TRY(qt_read_feature_extractor(arena, fuzz_file(arena, "config", input), audio, error));
    audio->length = QT_MIN(audio->length, 1000); /* more would only be slow */
    qt_bytes contents = {(const uint8_t *)wave, sizeof wave - 1};
    return read_for_each(arena, &how, 1, "clip.wav", contents, error);
}

static qt_status read_texts(qt_arena *arena, const char *name, qt_bytes input, qt_error *error) {
    static const char tokenizer[] = "{\"model\": {\"type\": \"WordPiece\", \"unk_token\": \"?\", "
                                    "\"vocab\": {\"?\": 0, \"cat\": 1}}}";
    reading how = {{{"input_ids", QT_INT64, 2, {BATCH, LENGTH}}}};
    how.options.text.tokenizer = fuzz_file(arena, "tokenizer", qt_bytes_of(tokenizer));
    return read_for_each(arena, &how, 1, name, input, error);
}

/* No "..", and no slash that could start a path. */
static bool stays_in_folder(const char *text) {
    for (const char *slash = text; (slash = strpbrk(slash, "/\\")); slash++) {
        if (slash == text || !(isalnum((uint8_t)slash[-1]) || slash[-1] == '.')) {
            return false;
        }
    }
    return !strstr(text, "..");
}

static void go_back(void *object) {
    const int *folder = object;
    if (fchdir(*folder) != 0 || close(*folder) != 0) {
        abort();
    }
}

/* A list may also name what is in the working folder, so that becomes the harness's. */
static qt_status read_list(qt_arena *arena, qt_bytes input, qt_error *error) {
    const char *path = fuzz_file(arena, "list.txt", input);
    const char *text = NULL;
    QT_TRY(qt_read_text(arena, path, input.size, &text, error));
    if (!stays_in_folder(text)) {
        return QT_OK;
    }
    int *home = QT_NEW(arena, int);
    *home = open(".", O_RDONLY | O_CLOEXEC);
    qt_arena_defer(arena, go_back, home);
    if (chdir(qt_path_folder(arena, path)) != 0) {
        abort();
    }
    /* So that a list of the folder finds nothing of an earlier input. */
    const char *const others[] = {"table.csv", "table.tsv", "records.json",
                                  "photo.png", "config",    "tokenizer"};
    for (size_t index = 0; index < QT_LENGTH(others); index++) {
        remove(others[index]);
    }
    mkdir("sample", 0700);
    fuzz_file(arena, "sample/1.csv", qt_bytes_of("1,2,3"));
    fuzz_file(arena, "sample 98.csv", qt_bytes_of("1,2,3"));
    return read_batches(arena, readings, path, input.size, error);
}

static bool holds(qt_bytes input, const char *part) {
    return input.size && memmem(input.data, input.size, part, strlen(part));
}

/* The contents pick the reader and two of the models, since all would take too long. */
qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    input.size = QT_MIN(input.size, MAX_BYTES);
    if (holds(input, "2FeatureE") || holds(input, "Whisper")) {
        return read_extractor(arena, input, error);
    }
    if (holds(input, "size\"") || holds(input, "image_mean")) {
        return read_preprocessor(arena, input, error);
    }
    if (holds(input, "sample") || holds(input, "\xff\xfe#")) {
        return read_list(arena, input, error);
    }
    bool is_json = holds(input, "{") || (input.size && input.data[0] == '[');
    const char *name = is_json ? "records.json" : holds(input, "\t") ? "table.tsv" : "table.csv";
    if (holds(input, " cat")) {
        return read_texts(arena, name, input, error);
    }
    size_t first = input.size % (QT_LENGTH(readings) - 1);
    return read_for_each(arena, readings + first, 2, name, input, error);
}
