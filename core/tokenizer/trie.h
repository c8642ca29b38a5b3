/* Tables for a vocabulary: from pairs of numbers to a number, and a trie of bytes on top of that.
 * Both live in an arena, and `{0}` is empty. */
#ifndef QT_TOKENIZER_TRIE_H
#define QT_TOKENIZER_TRIE_H

#include "core/base/text.h"

enum {
    QT_NO_TOKEN = -1,
    QT_TRIE_ROOT = 0,
};

typedef struct {
    struct qt_pair_entry *entries;
    size_t count;
    int bits; /* of its capacity */
} qt_pair_map;

/* QT_NO_TOKEN if the pair is absent. Values are 0 or more. */
int32_t qt_pair_get(const qt_pair_map *map, int32_t first, int32_t second);
void qt_pair_put(qt_pair_map *map, qt_arena *arena, int32_t first, int32_t second, int32_t value);

typedef struct {
    qt_pair_map edges;
    QT_VEC(int32_t) values; /* by node */
} qt_trie;

void qt_trie_put(qt_trie *trie, qt_arena *arena, qt_bytes key, int32_t value);

/* These give QT_NO_TOKEN for what is absent, and take it for a node. */
int32_t qt_trie_walk(const qt_trie *trie, int32_t node, qt_bytes bytes);
int32_t qt_trie_value(const qt_trie *trie, int32_t node);
int32_t qt_trie_get(const qt_trie *trie, qt_bytes key);
/* Of the longest start of the text that has a value below the node. */
int32_t qt_trie_longest(const qt_trie *trie, int32_t node, qt_bytes text, size_t *length);

static inline qt_bytes qt_span(qt_bytes text, size_t start, size_t end) {
    return (qt_bytes){text.data + start, end - start};
}

/* Where the UTF-8 character at that place ends. */
static inline size_t qt_character_end(qt_bytes text, size_t at) {
    do {
        at++;
    } while (at < text.size && (text.data[at] & 0xC0) == 0x80);
    return at;
}

#endif
