#include "core/pipeline/parts/folder.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/pipeline/paths.h"
#include "core/plan/qat.h"
#include "onnx/onnx.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>

enum {
    MAX_FILES = 500, /* each stays open until all are written */
    MAX_DEPTH = 8,
};

typedef struct {
    qt_arena *arena;
    const char *root;
    const char *output; /* or NULL */
    qt_strings files;
    qt_strings left_out;
} folder_walk;

/* A loader would take these in place of the quantized model, and they are most of the bytes. */
static bool is_checkpoint(const char *name) {
    static const char *const patterns[] = {"*.safetensors*", "pytorch_model*", "tf_model*",
                                           "flax_model*",    "rust_model.ot",  "*.gguf",
                                           "*.tflite",       "*.pt",           "*.pth"};
    bool matches = false;
    for (size_t index = 0; index < QT_LENGTH(patterns); index++) {
        matches |= fnmatch(patterns[index], name, 0) == 0;
    }
    return matches;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static qt_status walk_folder(folder_walk *walk, const char *prefix, int depth, qt_error *error);

static qt_status walk_entry(folder_walk *walk, const char *name, int depth, qt_error *error) {
    qt_arena *arena = walk->arena;
    const char *path = qt_path_join(arena, walk->root, name);
    bool is_folder = qt_path_is_folder(path);
    if (qt_equal(name, QT_FOLDER_REPORT) || (walk->output && qt_path_is_same(path, walk->output))) {
        return QT_OK;
    }
    if (is_folder ? qt_path_exists(qt_path_join(arena, path, QT_FOLDER_REPORT))
                  : qt_path_is_special(path) || (!depth && is_checkpoint(name))) {
        QT_PUSH(arena, walk->left_out, name);
        return QT_OK;
    }
    if (is_folder) {
        return walk_folder(walk, qt_format(arena, "%s/", name), depth + 1, error);
    }
    QT_PUSH(arena, walk->files, name);
    return QT_OK;
}

static qt_status walk_folder(folder_walk *walk, const char *prefix, int depth, qt_error *error) {
    const char *path = *prefix ? qt_path_join(walk->arena, walk->root, prefix) : walk->root;
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0) {
        return qt_file_read_failure(path, error);
    }
    qt_status status = QT_OK;
    for (int index = 0; index < count; index++) {
        if (status == QT_OK && (depth > MAX_DEPTH || walk->files.count >= MAX_FILES)) {
            status = QT_FAIL(error, QT_UNSUPPORTED,
                             "%s: is past the limit of %d files in %d levels; give a folder that "
                             "holds only the model, or name a file",
                             walk->root, MAX_FILES, MAX_DEPTH);
        }
        if (status == QT_OK) {
            status = walk_entry(
                walk, qt_format(walk->arena, "%s%s", prefix, entries[index]->d_name), depth, error);
        }
        free(entries[index]);
    }
    free(entries);
    return status;
}

/* A model with nothing to quantize is one of the other files, and so are its weights. The map says
 * of each file of weights whether only float models use it. */
static qt_status look_at_model(qt_arena *arena, const char *path, bool *is_float,
                               qt_map *weight_files, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_model *model = NULL;
    QT_TRY(qt_onnx_load(&scratch, path, &model, error));
    QT_TRY_IN(qt_normalize(model, error), error, "%s", path);
    qt_layers layers = qt_find_layers(&scratch, model);
    *is_float = layers.count && qt_check_not_converted(&scratch, model, &layers, error) == QT_OK;
    for (size_t index = 0; index < model->data_files.count; index++) {
        const char *file = qt_copy_text(arena, model->data_files.items[index]);
        const bool *so_far = qt_map_get(weight_files, file);
        bool *is_replaced = QT_NEW(arena, bool);
        *is_replaced = *is_float && (!so_far || *so_far);
        qt_map_put(weight_files, arena, file, is_replaced);
    }
    return QT_OK;
}

qt_status qt_folder_open(qt_arena *arena, const char *path, const char *output, qt_folder *folder,
                         qt_error *error) {
    folder_walk walk = {arena, path, output};
    QT_TRY(walk_folder(&walk, "", 0, error));
    *folder = (qt_folder){path};
    qt_map weight_files = {0};
    qt_strings others = {0};
    qt_strings untouched = {0};
    for (size_t index = 0; index < walk.files.count; index++) {
        const char *name = walk.files.items[index];
        bool is_model = qt_has_ending(name, ".onnx");
        bool is_float = false;
        if (is_model) {
            QT_TRY(look_at_model(arena, qt_path_join(arena, path, name), &is_float, &weight_files,
                                 error));
        }
        QT_PUSH(arena, *(is_float ? &folder->models : &others), name);
        if (is_model && !is_float) {
            QT_PUSH(arena, untouched, name);
        }
    }
    for (size_t index = 0; index < others.count; index++) {
        const char *real = qt_path_real(arena, qt_path_join(arena, path, others.items[index]));
        const bool *is_replaced = real ? qt_map_get(&weight_files, real) : NULL;
        if (!is_replaced || !*is_replaced) {
            QT_PUSH(arena, folder->others, others.items[index]);
        }
    }
    if (!folder->models.count) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: is a folder without %s", path,
                       untouched.count ? "a model that has float layers; start from the float model"
                                       : "an .onnx file; export the model first, as with "
                                         "'optimum-cli export onnx'");
    }
    if (output && untouched.count) {
        qt_note("copied as they are, having no float layers to quantize: %s",
                qt_join(arena, &untouched, ", "));
    }
    if (output && walk.left_out.count) {
        qt_note("not copied, as the ONNX model does not need them: %s",
                qt_join(arena, &walk.left_out, ", "));
    }
    return QT_OK;
}

static void warn_of_other_models(qt_arena *arena, const char *output, const qt_map *written) {
    folder_walk walk = {arena, output};
    qt_error ignored; /* a folder that is not there yet has none */
    walk_folder(&walk, "", 0, &ignored);
    for (size_t index = 0; index < walk.files.count; index++) {
        const char *name = walk.files.items[index];
        if (qt_has_ending(name, ".onnx") && !qt_map_get(written, name)) {
            qt_warn("%s: already holds %s, which stays; a loader may prefer it", output, name);
        }
    }
}

qt_status qt_folder_claim_output(qt_arena *arena, const qt_folder *folder,
                                 const qt_job_options *options, qt_error *error) {
    const char *output = options->output;
    bool is_folder = qt_path_is_folder(output);
    if (!is_folder && (!*output || qt_path_exists(output) || qt_has_ending(output, ".onnx"))) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "%s: is a folder, so -o must name one too; or name one model in it, such as "
                       "%s",
                       folder->path, folder->models.items[0]);
    }
    if (qt_path_is_same(output, folder->path)) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "%s: the output would replace the float models; give -o another folder",
                       output);
    }
    qt_map written = {0};
    const qt_strings *lists[] = {&folder->models, &folder->others};
    for (size_t list = 0; list < QT_LENGTH(lists); list++) {
        for (size_t index = 0; index < lists[list]->count; index++) {
            const char *name = lists[list]->items[index];
            qt_map_put(&written, arena, name, &written);
            QT_TRY(qt_claim_output(options, qt_path_join(arena, output, name), NULL, error));
        }
    }
    for (size_t index = 0; index < folder->others.count; index++) { /* ahead of the long work */
        QT_SCRATCH(scratch);
        const char *path = qt_path_join(&scratch, folder->path, folder->others.items[index]);
        QT_TRY(qt_file_map(&scratch, path, &(qt_bytes){0}, error));
    }
    warn_of_other_models(arena, output, &written);
    return QT_OK;
}

qt_status qt_folder_stage_others(const qt_folder *folder, const char *output,
                                 qt_output_set *outputs, qt_error *error) {
    for (size_t index = 0; index < folder->others.count; index++) {
        QT_SCRATCH(scratch);
        const char *name = folder->others.items[index];
        qt_bytes contents;
        qt_output *copy = NULL;
        QT_TRY(qt_file_map(&scratch, qt_path_join(&scratch, folder->path, name), &contents, error));
        QT_TRY(qt_output_add(outputs, qt_path_join(&scratch, output, name), &copy, error));
        qt_output_write(copy, contents.data, contents.size);
    }
    return QT_OK;
}

qt_status qt_find_only_model(qt_arena *arena, const char **path, qt_error *error) {
    if (!qt_path_is_folder(*path)) {
        return QT_OK;
    }
    folder_walk walk = {arena, *path};
    QT_TRY(walk_folder(&walk, "", 0, error));
    qt_strings models = {0};
    for (size_t index = 0; index < walk.files.count; index++) {
        if (qt_has_ending(walk.files.items[index], ".onnx")) {
            QT_PUSH(arena, models, walk.files.items[index]);
        }
    }
    if (models.count != 1) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: is a folder, and this command takes one model; %s%s", *path,
                       models.count ? "name one of " : "it holds no .onnx file",
                       qt_join(arena, &models, ", "));
    }
    *path = qt_path_join(arena, *path, models.items[0]);
    return QT_OK;
}
