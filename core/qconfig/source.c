#include "core/qconfig/source.h"

#include "core/base/files/file.h"
#include "core/text/encoding.h"
#include "core/text/number.h"

enum {
    MAX_BYTES = 16 << 20,
    MAX_CHAIN = 32,
};

const qt_builtin *qt_find_builtin(qt_arena *arena, const qt_builtin *list, const char *name) {
    const char *folded = qt_fold(arena, name);
    while (list->name && !qt_equal(folded, qt_fold(arena, list->name))) {
        list++;
    }
    return list->name ? list : NULL;
}

const char *qt_source_path(const qt_reader *reader, const char *path) {
    bool is_here = !reader->folder || qt_equal(reader->folder, ".");
    return is_here ? path : qt_path_join(reader->arena, reader->folder, path);
}

static const char *noun(const qt_builtin *list) {
    return list == qt_presets ? "preset" : "target";
}

static qt_status unknown_name(const qt_reader *reader, const qt_builtin *list, const char *name) {
    qt_strings names = {0};
    for (const qt_builtin *builtin = list; builtin->name; builtin++) {
        QT_PUSH(reader->arena, names, builtin->name);
    }
    return QT_FAIL(reader->error, QT_BAD_USAGE,
                   "'%.200s' is neither a %s nor a file; did you mean '%s'? The %ss are %s", name,
                   noun(list), qt_nearest(name, names.items, names.count), noun(list),
                   qt_join(reader->arena, &names, ", "));
}

static qt_status read_file(const char *path, qt_reader *reader, qt_bytes *text) {
    const char *utf8 = NULL;
    if (reader->parent->folder) { /* only the command line may name a pipe */
        QT_TRY(qt_refuse_stream(path, reader->error));
    }
    QT_TRY(qt_read_text(reader->arena, path, MAX_BYTES, &utf8, reader->error));
    *text = qt_bytes_of(utf8);
    const char *real = qt_path_real(reader->arena, path);
    reader->identity = real ? real : path;
    reader->name = qt_printable(reader->arena, qt_path_name(path));
    reader->folder = qt_path_is_special(path) ? "." : qt_path_folder(reader->arena, path);
    return QT_OK;
}

static qt_status check_chain(const qt_reader *reader) {
    int length = 0;
    for (const qt_reader *above = reader->parent; above; above = above->parent) {
        if (above->identity && qt_equal(above->identity, reader->identity)) {
            return QT_FAIL(reader->error, QT_BAD_USAGE, "'%s' extends itself: break the cycle",
                           reader->name);
        }
        if (++length > MAX_CHAIN) {
            return QT_FAIL(reader->error, QT_BAD_USAGE, "more than %d files extend one another",
                           MAX_CHAIN);
        }
    }
    return QT_OK;
}

static bool looks_like_path(const char *name) {
    const char *dot = strrchr(name, '.');
    return strchr(name, '/') || (dot && dot[1]);
}

static qt_status find_text(const qt_builtin *list, const char *name, qt_reader *reader,
                           qt_mark *origin, qt_bytes *text) {
    const qt_builtin *builtin = qt_find_builtin(reader->arena, list, name);
    const char *path = qt_source_path(reader->parent, name);
    if (builtin) {
        reader->name = builtin->name;
        reader->identity = qt_format(reader->arena, "%s %s", noun(list), builtin->name);
        *origin = (qt_mark){.file = reader->identity, .is_builtin = true};
        *text = qt_bytes_of(builtin->text);
    } else if (!*name || (!looks_like_path(name) && !qt_path_exists(path))) {
        return unknown_name(reader, list, name);
    } else {
        *origin = (qt_mark){.file = path};
        QT_TRY(read_file(path, reader, text));
    }
    return check_chain(reader);
}

qt_status qt_open_source(const qt_reader *parent, const qt_builtin *list, const qt_yaml *name,
                         qt_reader *reader, const qt_yaml **root) {
    *reader = (qt_reader){.arena = parent->arena, .error = parent->error, .parent = parent};
    qt_mark origin = {0};
    qt_bytes text = {0};
    qt_status status = find_text(list, name->text, reader, &origin, &text);
    if (status != QT_OK) {
        qt_error_at_mark(reader->error, name->mark);
        return status;
    }
    QT_TRY(qt_yaml_parse(reader->arena, text, origin, root, reader->error));
    if ((*root)->type != QT_YAML_MAP) {
        return QT_FAIL_AT(reader->error, (*root)->mark,
                          "expected keys with values, such as 'extends: %s'", list->name);
    }
    return QT_OK;
}
