/* The modules of a model as a tree, grown from the nodes' dotted paths. An arena owns it. */
#ifndef QT_PLAN_TREE_H
#define QT_PLAN_TREE_H

#include "core/base/map.h"

enum {
    QT_MAX_MODULE_DEPTH = 32 /* what lies deeper is one name */
};

typedef struct qt_module {
    const char *path; /* "" for the root */
    const struct qt_module *parent;
    int depth;
    size_t index; /* in the tree's list, where a parent comes before its children */
} qt_module;

/* `{0}` is empty. */
typedef struct {
    QT_VEC(qt_module *) modules;
    qt_map by_path;
} qt_module_tree;

/* The module at this path, added with its ancestors if it is new. The path is borrowed. */
const qt_module *qt_module_at(qt_arena *arena, qt_module_tree *tree, const char *path);

#endif
