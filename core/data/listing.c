#include "core/data/listing.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/data/image/decode.h"
#include "core/data/source.h"
#include "core/text/encoding.h"
#include "core/text/number.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    MAX_LIST_BYTES = 1 << 28,
    MAX_ENTRIES = 1 << 22,
    MAX_DEPTH = 100,
    SNIFFED_LINES = 16,
    STRAY = QT_DATA_KIND_COUNT,
    UNREADABLE_PHOTO,
};

typedef struct {
    qt_arena *arena;
    qt_strings *files;
    bool takes_prose;
    size_t entries; /* of all folders and lists so far, data or not */
} data_listing;

typedef struct {
    const char *path;
    int kind;
} found_file;

/* Through one folder that the user named. */
typedef struct {
    data_listing *whole;
    QT_VEC(found_file) files;
    size_t counts[UNREADABLE_PHOTO + 1];
    size_t votes[UNREADABLE_PHOTO + 1]; /* without the formats that give way */
    qt_map folders;                     /* those seen, so that links lead into none twice */
} folder_search;

static int kind_of(const char *name) {
    static const char *const beside_data[] = {
        "labels.*",       "label.*",           "metadata.*",         "*config.json",
        "tokenizer.json", "dataset_info.json", "vocab.json",         "state.json",
        "*report.json",   "output_*.pb",       "pytorch_model*.bin", "vocab.txt",
        "merges.txt",     "readme.*",          "license.*",          "*model*.safetensors",
    };
    if (qt_lacks_decoder(name)) {
        return UNREADABLE_PHOTO;
    }
    const qt_data_format *format = qt_format_of(name);
    for (size_t index = 0; format && index < QT_LENGTH(beside_data); index++) {
        if (fnmatch(beside_data[index], name, FNM_CASEFOLD) == 0) {
            return STRAY;
        }
    }
    return format ? (int)format->kind : STRAY;
}

static void add(folder_search *found, const char *path, int kind) {
    QT_PUSH(found->whole->arena, found->files, (found_file){path, kind});
    const qt_data_format *format = qt_format_of(path);
    found->counts[kind]++;
    found->votes[kind] += !format || !format->gives_way;
}

/* By bytes, but ONNX's test_data_set_10 comes after test_data_set_9. */
static int compare_names(const void *a, const void *b) {
    const char *first = *(const char *const *)a;
    const char *second = *(const char *const *)b;
    const char *stem = "test_data_set_";
    bool are_sets = qt_starts_with(first, stem) && qt_starts_with(second, stem);
    return are_sets ? strverscmp(first, second) : strcmp(first, second);
}

static qt_status check_entries(const data_listing *whole, const char *path, qt_error *error) {
    if (whole->entries > MAX_ENTRIES) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s: the data's folders and lists are past the limit of %d entries; name "
                       "fewer files",
                       path, MAX_ENTRIES);
    }
    return QT_OK;
}

static qt_status read_names(data_listing *whole, const char *folder, qt_strings *names,
                            qt_error *error) {
    DIR *stream = opendir(folder);
    if (!stream) {
        return qt_file_read_failure(folder, error);
    }
    for (const struct dirent *entry = NULL;
         (entry = readdir(stream)) && ++whole->entries <= MAX_ENTRIES;) {
        const char *name = entry->d_name;
        if (name[0] != '.' && !qt_starts_with(name, "~$") && !qt_equal(name, "__MACOSX")) {
            QT_PUSH(whole->arena, *names, qt_copy_text(whole->arena, name));
        }
    }
    closedir(stream);
    QT_TRY(check_entries(whole, folder, error));
    if (names->count) {
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    }
    return QT_OK;
}

static qt_status search_path(folder_search *found, const char *path, int depth, qt_error *error) {
    qt_arena *arena = found->whole->arena;
    struct stat about;
    if (stat(path, &about) != 0 || S_ISREG(about.st_mode)) {
        add(found, path, kind_of(qt_path_name(path))); /* a broken link fails when it is read */
        return QT_OK;
    }
    char *key = qt_format(arena, "%jx:%jx", (uintmax_t)about.st_dev, (uintmax_t)about.st_ino);
    if (!S_ISDIR(about.st_mode) || qt_map_get(&found->folders, key)) {
        return QT_OK;
    }
    qt_map_put(&found->folders, arena, key, key);
    if (qt_path_exists(qt_path_join(arena, path, "input_0.pb"))) {
        add(found, path, QT_DATA_TENSORS);
        return QT_OK;
    }
    if (depth > MAX_DEPTH) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%.1000s: folders are nested past the limit of %d; name one further in",
                       path, MAX_DEPTH);
    }
    qt_strings names = {0};
    QT_TRY(read_names(found->whole, path, &names, error));
    for (size_t index = 0; index < names.count; index++) {
        QT_TRY(search_path(found, qt_path_join(arena, path, names.items[index]), depth + 1, error));
    }
    return QT_OK;
}

static int commonest_kind(const size_t *counts) {
    int best = 0;
    for (int kind = 1; kind < QT_DATA_TEXT; kind++) {
        best = counts[kind] > counts[best] ? kind : best;
    }
    return best;
}

static int main_kind(const folder_search *found) {
    int best = commonest_kind(found->votes);
    if (found->votes[best]) {
        return best;
    }
    best = commonest_kind(found->counts);
    if (found->counts[best] > found->counts[QT_DATA_TEXT]) {
        return best;
    }
    return found->counts[QT_DATA_TEXT] || !found->whole->takes_prose ? QT_DATA_TEXT : QT_DATA_PROSE;
}

/* Files of one sort that a folder is not read for. */
typedef struct {
    size_t count;
    const char *first;
} passed_over;

static void report_passed_over(const char *folder, passed_over strays, passed_over photos) {
    if (photos.count) {
        qt_warn("%s: passed over %zu photo%s, such as %s; %s", folder, photos.count,
                photos.count == 1 ? "" : "s", qt_path_name(photos.first),
                qt_lacks_decoder(photos.first)
                    ? "convert them to PNG, as this qtool does not read their format"
                    : "a folder is read for one kind of data, so give them one of their own");
    }
    if (strays.count) {
        qt_note("%s: passed over %zu stray file%s, such as %s", folder, strays.count,
                strays.count == 1 ? "" : "s", qt_path_name(strays.first));
    }
}

static qt_status list_folder(data_listing *whole, const char *folder, qt_error *error) {
    folder_search found = {whole};
    QT_TRY(search_path(&found, folder, 0, error));
    int kind = main_kind(&found);
    passed_over strays = {0};
    passed_over photos = {0};
    for (size_t index = 0; index < found.files.count; index++) {
        const found_file *file = &found.files.items[index];
        if (file->kind == kind) {
            QT_PUSH(whole->arena, *whole->files, file->path);
        } else {
            qt_log_detail("%s: passed over", file->path);
            bool is_photo = file->kind == QT_DATA_IMAGES || file->kind == UNREADABLE_PHOTO;
            passed_over *sort = is_photo ? &photos : &strays;
            sort->first = sort->count++ ? sort->first : file->path;
        }
    }
    if (!found.counts[kind] && photos.count) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: holds no data but photos that this qtool does not read, such as %s; "
                       "convert them to PNG",
                       folder, qt_path_name(photos.first));
    }
    if (!found.counts[kind] && found.counts[QT_DATA_PROSE]) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: holds no data but text, which " QT_NEEDS_TOKENIZER,
                       folder);
    }
    if (!found.counts[kind]) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: holds no data%s%s; give tensors (.npz, .npy), photos, audio, JSON or "
                       "tables",
                       folder, strays.count ? ", only files such as " : "",
                       strays.count ? strays.first : "");
    }
    report_passed_over(folder, strays, photos);
    return QT_OK;
}

static bool is_list(const char *path) {
    return qt_has_ending(path, ".txt") || qt_has_ending(path, ".lst") ||
           qt_has_ending(path, ".list");
}

/* Without the blanks or quotes around it. */
static qt_bytes bare_line(qt_bytes line) {
    line = qt_trim(line);
    size_t quote =
        line.size >= 2 && strchr("\"'", line.data[0]) && line.data[line.size - 1] == line.data[0];
    return (qt_bytes){line.data + quote, line.size - 2 * quote};
}

/* Beside the list, or else in the working folder. NULL if it is in neither. */
static const char *locate(qt_arena *arena, const char *folder, const char *name) {
    const char *beside = qt_path_join(arena, folder, name);
    if (qt_path_exists(beside)) {
        return beside;
    }
    return qt_path_exists(name) ? name : NULL;
}

/* The line as it stands, or with Windows' slashes reversed, or without a label after the path. */
static const char *resolve(qt_arena *arena, const char *folder, const char *line) {
    const char *path = locate(arena, folder, line);
    char *name = qt_copy_text(arena, line);
    for (char *slash = name; !path && (slash = strchr(slash, '\\'));) {
        *slash = '/';
    }
    path = path ? path : locate(arena, folder, name);
    for (size_t end = strlen(name); !path && end-- > 1;) {
        if (strchr(" \t,;", name[end])) {
            name[end] = '\0';
            path = qt_format_of(name) ? locate(arena, folder, name) : NULL;
        }
    }
    return path ? path : qt_path_join(arena, folder, line);
}

/* Takes the next line that is neither blank nor a comment, and counts the lines. */
static bool next_entry(const char **text, size_t *number, qt_bytes *entry) {
    while (**text) {
        size_t length = strcspn(*text, "\n");
        *entry = bare_line((qt_bytes){(const uint8_t *)*text, length});
        *text += length + ((*text)[length] != '\0');
        ++*number;
        if (entry->size && entry->data[0] != '#') {
            return true;
        }
    }
    return false;
}

/* NULL unless it names a folder, or a file with the ending of data, which may be missing. */
static const char *path_of_entry(qt_arena *arena, const char *list, qt_bytes entry) {
    if (entry.size >= PATH_MAX) {
        return NULL;
    }
    QT_SCRATCH(scratch);
    const char *path = resolve(&scratch, qt_path_folder(&scratch, list),
                               qt_copy_span(&scratch, (const char *)entry.data, entry.size));
    return qt_path_is_folder(path) || qt_format_of(path) ? qt_copy_text(arena, path) : NULL;
}

/* A heading may well be the name of a folder, and a sentence end in that of a file. */
static bool is_prose(const char *list, const char *text) {
    QT_SCRATCH(scratch);
    size_t entries = 0;
    size_t paths = 0;
    qt_bytes entry;
    for (size_t number = 0; entries < SNIFFED_LINES && next_entry(&text, &number, &entry);) {
        entries++;
        paths += path_of_entry(&scratch, list, entry) != NULL;
    }
    return 2 * paths <= entries;
}

static const char *advice_on_prose(const data_listing *whole) {
    return whole->takes_prose ? "Prose that looks like paths goes in a .jsonl, as {\"text\": ...}"
                              : "Prose " QT_NEEDS_TOKENIZER;
}

static qt_status list_entries(data_listing *whole, const char *list, const char *text,
                              qt_error *error) {
    size_t before = whole->files->count;
    bool has_any = false;
    qt_bytes entry;
    for (size_t number = 0; next_entry(&text, &number, &entry);) {
        const char *path = path_of_entry(whole->arena, list, entry);
        if (!path) {
            const char *fault =
                entry.size < PATH_MAX
                    ? qt_format(whole->arena, "'%.*s' is not a data file or folder",
                                (int)QT_MIN(entry.size, 80), (const char *)entry.data)
                    : "is too long";
            return QT_FAIL(error, QT_BAD_INPUT,
                           "%s:%zu: %s; list one path on each line, start other lines "
                           "with #, and name a table .csv. %s",
                           list, number, fault, advice_on_prose(whole));
        }
        has_any = has_any || qt_path_exists(path);
        if (qt_path_is_folder(path)) {
            QT_TRY(list_folder(whole, path, error));
        } else {
            QT_PUSH(whole->arena, *whole->files, path);
        }
    }
    if (whole->files->count == before) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: lists no data; put one path on each line", list);
    }
    if (!has_any) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: is taken for a list of paths, but %.200s cannot be read, nor any "
                       "other; make them relative to the list. %s",
                       list, whole->files->items[before], advice_on_prose(whole));
    }
    return QT_OK;
}

static qt_status list_lines(data_listing *whole, const char *list, qt_error *error) {
    QT_SCRATCH(scratch);
    const char *text = NULL;
    QT_TRY(qt_refuse_stream(list, error));
    QT_TRY(qt_read_text(&scratch, list, MAX_LIST_BYTES, &text, error));
    if (whole->takes_prose && qt_format_of(list) && is_prose(list, text)) {
        QT_PUSH(whole->arena, *whole->files, list);
        return QT_OK;
    }
    for (const char *at = text; *at; at++) {
        whole->entries += *at == '\n' || !at[1];
    }
    QT_TRY(check_entries(whole, list, error));
    return list_entries(whole, list, text, error);
}

qt_status qt_list_data(qt_arena *arena, const qt_strings *paths, bool takes_prose,
                       qt_strings *files, qt_error *error) {
    data_listing whole = {arena, files, takes_prose};
    for (size_t index = 0; index < paths->count; index++) {
        const char *path = paths->items[index];
        if (!qt_path_exists(path)) {
            return qt_file_read_failure(path, error);
        }
        if (qt_path_is_folder(path)) {
            QT_TRY(list_folder(&whole, path, error));
        } else if (is_list(path)) {
            QT_TRY(list_lines(&whole, path, error));
        } else {
            QT_PUSH(arena, *files, path);
        }
    }
    for (size_t index = 0; index < files->count; index++) { /* a shard does not open them all */
        QT_TRY(qt_file_check_unreserved(files->items[index], error));
    }
    return QT_OK;
}

/* A Hugging Face repository keeps its models in a folder onnx/. */
const char *qt_find_beside(qt_arena *arena, const char *model, const char *name) {
    if (!model) {
        return NULL;
    }
    const char *folder = qt_path_is_folder(model) ? model : qt_path_folder(arena, model);
    const char *path = qt_path_join(arena, folder, name);
    const char *real = qt_path_real(arena, folder);
    if (!qt_path_exists(path) && real && qt_equal(qt_path_name(real), "onnx")) {
        path = qt_path_join(arena, folder, qt_path_join(arena, "..", name));
    }
    return qt_path_exists(path) && !qt_path_is_special(path) ? path : NULL;
}
