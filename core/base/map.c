#include "core/base/map.h"

#include "core/base/hash.h"

#include <string.h>

struct qt_map_entry {
    const char *key;
    void *value;
};

/* The entry that holds the key, or the free one where it belongs. */
static struct qt_map_entry *find(const qt_map *map, const char *key) {
    size_t mask = map->capacity - 1;
    size_t index = qt_hash_text(0, key) & mask;
    while (map->entries[index].key && strcmp(map->entries[index].key, key) != 0) {
        index = (index + 1) & mask;
    }
    return &map->entries[index];
}

static void grow(qt_map *map, qt_arena *arena) {
    qt_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->entries = QT_NEW_ARRAY(arena, struct qt_map_entry, map->capacity);
    for (size_t index = 0; index < old.capacity; index++) {
        if (old.entries[index].key) {
            *find(map, old.entries[index].key) = old.entries[index];
        }
    }
}

void *qt_map_get(const qt_map *map, const char *key) {
    return map->count ? find(map, key)->value : NULL;
}

void qt_map_put(qt_map *map, qt_arena *arena, const char *key, void *value) {
    if (2 * map->count >= map->capacity) {
        grow(map, arena);
    }
    struct qt_map_entry *entry = find(map, key);
    map->count += !entry->key;
    *entry = (struct qt_map_entry){key, value};
}
