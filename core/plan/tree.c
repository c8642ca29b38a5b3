#include "core/plan/tree.h"

#include "core/base/text.h"

static const char *parent_path(qt_arena *arena, const char *path) {
    size_t length = 0;
    int depth = 1;
    for (const char *dot = strchr(path, '.'); dot && depth < QT_MAX_MODULE_DEPTH; depth++) {
        length = (size_t)(dot - path);
        dot = strchr(dot + 1, '.');
    }
    return qt_copy_span(arena, path, length);
}

const qt_module *qt_module_at(qt_arena *arena, qt_module_tree *tree, const char *path) {
    qt_module *module = qt_map_get(&tree->by_path, path);
    if (module) {
        return module;
    }
    const qt_module *parent = *path ? qt_module_at(arena, tree, parent_path(arena, path)) : NULL;
    module = QT_NEW(arena, qt_module);
    *module = (qt_module){path, parent, parent ? parent->depth + 1 : 0, tree->modules.count};
    QT_PUSH(arena, tree->modules, module);
    qt_map_put(&tree->by_path, arena, path, module);
    return module;
}
