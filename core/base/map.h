/* A table from text to pointers. It lives in an arena and borrows its keys. `{0}` is empty. */
#ifndef QT_BASE_MAP_H
#define QT_BASE_MAP_H

#include "core/base/memory.h"

typedef struct {
    struct qt_map_entry *entries;
    size_t count;
    size_t capacity;
} qt_map;

/* NULL when the key is absent. */
void *qt_map_get(const qt_map *map, const char *key);
void qt_map_put(qt_map *map, qt_arena *arena, const char *key, void *value);

#endif
