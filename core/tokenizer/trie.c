#include "core/tokenizer/trie.h"

struct qt_pair_entry {
    int32_t first;
    int32_t second;
    uint32_t successor; /* of the value, so that 0 marks a free entry */
};

static struct qt_pair_entry *find_entry(const qt_pair_map *map, int32_t first, int32_t second) {
    uint64_t key = (uint64_t)(uint32_t)first << 32 | (uint32_t)second;
    size_t mask = ((size_t)1 << map->bits) - 1;
    for (size_t place = (key * 0x9E3779B97F4A7C15U) >> (64 - map->bits);; place++) {
        struct qt_pair_entry *entry = &map->entries[place & mask];
        if (!entry->successor || (entry->first == first && entry->second == second)) {
            return entry;
        }
    }
}

int32_t qt_pair_get(const qt_pair_map *map, int32_t first, int32_t second) {
    return map->count ? (int32_t)(find_entry(map, first, second)->successor - 1) : QT_NO_TOKEN;
}

void qt_pair_put(qt_pair_map *map, qt_arena *arena, int32_t first, int32_t second, int32_t value) {
    size_t capacity = map->entries ? (size_t)1 << map->bits : 0;
    if (2 * map->count >= capacity) {
        const struct qt_pair_entry *old = map->entries;
        map->bits += capacity ? 1 : 4;
        map->entries = QT_NEW_ARRAY(arena, struct qt_pair_entry, (size_t)1 << map->bits);
        for (size_t index = 0; index < capacity; index++) {
            if (old[index].successor) {
                *find_entry(map, old[index].first, old[index].second) = old[index];
            }
        }
    }
    struct qt_pair_entry *entry = find_entry(map, first, second);
    map->count += !entry->successor;
    *entry = (struct qt_pair_entry){first, second, (uint32_t)value + 1};
}

void qt_trie_put(qt_trie *trie, qt_arena *arena, qt_bytes key, int32_t value) {
    if (!trie->values.count) {
        QT_PUSH(arena, trie->values, QT_NO_TOKEN);
    }
    int32_t node = QT_TRIE_ROOT;
    for (size_t at = 0; at < key.size; at++) {
        int32_t child = qt_pair_get(&trie->edges, node, key.data[at]);
        if (child == QT_NO_TOKEN) {
            child = (int32_t)trie->values.count;
            QT_PUSH(arena, trie->values, QT_NO_TOKEN);
            qt_pair_put(&trie->edges, arena, node, key.data[at], child);
        }
        node = child;
    }
    trie->values.items[node] = value;
}

int32_t qt_trie_walk(const qt_trie *trie, int32_t node, qt_bytes bytes) {
    for (size_t at = 0; at < bytes.size && node != QT_NO_TOKEN; at++) {
        node = qt_pair_get(&trie->edges, node, bytes.data[at]);
    }
    return node;
}

int32_t qt_trie_value(const qt_trie *trie, int32_t node) {
    return node == QT_NO_TOKEN || !trie->values.count ? QT_NO_TOKEN : trie->values.items[node];
}

int32_t qt_trie_get(const qt_trie *trie, qt_bytes key) {
    return qt_trie_value(trie, qt_trie_walk(trie, QT_TRIE_ROOT, key));
}

int32_t qt_trie_longest(const qt_trie *trie, int32_t node, qt_bytes text, size_t *length) {
    int32_t found = QT_NO_TOKEN;
    for (size_t at = 0; at < text.size && node != QT_NO_TOKEN; at++) {
        node = qt_pair_get(&trie->edges, node, text.data[at]);
        if (qt_trie_value(trie, node) != QT_NO_TOKEN) {
            found = qt_trie_value(trie, node);
            *length = at + 1;
        }
    }
    return found;
}
