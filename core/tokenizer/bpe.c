/* Byte-pair encoding: a word starts as its characters, and the pair of the earliest merge is joined
 * until none is left. A heap keeps that fast where a whole text is one word. */
#include "core/tokenizer/parts.h"

typedef struct {
    qt_pair_map ranks;
    qt_token_ids merged; /* by rank */
    qt_bytes prefix;     /* of each character but the first */
    qt_bytes suffix;     /* of the last */
    bool fuses_unknown;
    bool ignores_merges; /* for a word that is a token */
} bpe_model;

/* In a list. The last of a word is its end, and has no token. */
typedef struct {
    int32_t id; /* QT_NO_TOKEN once it is merged into the one before */
    uint32_t previous;
    uint32_t next;
} bpe_symbol;

typedef struct {
    const bpe_model *model;
    bpe_symbol *symbols;
    uint32_t count;
    uint64_t *heap; /* of a rank above the place of its first symbol */
    size_t heap_count;
} bpe_word;

static void add_symbol(bpe_word *word, int32_t id) {
    word->symbols[word->count] = (bpe_symbol){id, word->count - 1, word->count + 1};
    word->count++;
}

static void spell(const qt_subword_model *model, qt_bytes text, bpe_word *word) {
    const qt_trie *trie = &model->vocabulary;
    int32_t continuation = qt_trie_walk(trie, QT_TRIE_ROOT, word->model->prefix);
    bool was_unknown = false;
    for (size_t at = 0, end = 0; at < text.size; at = end) {
        end = qt_character_end(text, at);
        int32_t node = qt_trie_walk(trie, at ? continuation : QT_TRIE_ROOT, qt_span(text, at, end));
        node = end == text.size ? qt_trie_walk(trie, node, word->model->suffix) : node;
        int32_t id = qt_trie_value(trie, node);
        bool is_unknown = id == QT_NO_TOKEN && !qt_has_byte_tokens(model, qt_span(text, at, end));
        for (size_t byte = at; id == QT_NO_TOKEN && !is_unknown && byte < end; byte++) {
            add_symbol(word, model->bytes[text.data[byte]]);
        }
        id = is_unknown && !(was_unknown && word->model->fuses_unknown) ? model->unknown : id;
        if (id != QT_NO_TOKEN) {
            add_symbol(word, id);
        }
        was_unknown = is_unknown;
    }
    add_symbol(word, QT_NO_TOKEN);
}

static int32_t rank_at(const bpe_word *word, uint32_t place) {
    const bpe_symbol *symbol = &word->symbols[place];
    return qt_pair_get(&word->model->ranks, symbol->id, word->symbols[symbol->next].id);
}

static void push_pair(bpe_word *word, uint32_t place) {
    int32_t rank = rank_at(word, place);
    if (rank == QT_NO_TOKEN) {
        return;
    }
    uint64_t key = (uint64_t)rank << 32 | place;
    size_t slot = word->heap_count++;
    for (; slot && word->heap[(slot - 1) / 2] > key; slot = (slot - 1) / 2) {
        word->heap[slot] = word->heap[(slot - 1) / 2];
    }
    word->heap[slot] = key;
}

static uint64_t pop_pair(bpe_word *word) {
    uint64_t *heap = word->heap;
    uint64_t least = heap[0];
    uint64_t last = heap[--word->heap_count];
    size_t slot = 0;
    for (size_t child = 1; child < word->heap_count; slot = child, child = 2 * child + 1) {
        child += child + 1 < word->heap_count && heap[child + 1] < heap[child];
        if (heap[child] >= last) {
            break;
        }
        heap[slot] = heap[child];
    }
    heap[slot] = last;
    return least;
}

static void merge(bpe_word *word) {
    for (uint32_t place = 0; place + 1 < word->count; place++) {
        push_pair(word, place);
    }
    while (word->heap_count) {
        uint64_t key = pop_pair(word);
        uint32_t place = (uint32_t)key;
        int32_t rank = (int32_t)(key >> 32);
        if (rank_at(word, place) != rank) { /* one of the two has changed since */
            continue;
        }
        bpe_symbol *symbol = &word->symbols[place];
        word->symbols[symbol->next].id = QT_NO_TOKEN;
        symbol->id = word->model->merged.items[rank];
        symbol->next = word->symbols[symbol->next].next;
        word->symbols[symbol->next].previous = place;
        if (place) {
            push_pair(word, symbol->previous);
        }
        push_pair(word, place);
    }
}

static void encode(const qt_subword_model *model, qt_bytes text, qt_word_output *output) {
    bpe_word word = {model->rest};
    int32_t whole =
        word.model->ignores_merges ? qt_trie_get(&model->vocabulary, text) : QT_NO_TOKEN;
    if (whole != QT_NO_TOKEN) {
        QT_PUSH(output->arena, *output->ids, whole);
        return;
    }
    size_t most = text.size + 1; /* each merge takes one pair off the heap, and adds two */
    word.heap = qt_word_room(output, most, 2 * sizeof *word.heap + sizeof *word.symbols);
    word.symbols = (bpe_symbol *)(word.heap + 2 * most);
    spell(model, text, &word);
    merge(&word);
    for (uint32_t place = 0; place + 1 < word.count; place = word.symbols[place].next) {
        QT_PUSH(output->arena, *output->ids, word.symbols[place].id);
    }
}

/* "a b", or ["a", "b"]. */
static bool read_pair(qt_arena *arena, const cJSON *item, qt_bytes pair[2]) {
    if (cJSON_IsString(item)) {
        qt_bytes both = qt_json_bytes(arena, item->valuestring);
        const uint8_t *space = memchr(both.data, ' ', both.size);
        size_t at = space ? (size_t)(space - both.data) : 0;
        pair[0] = qt_span(both, 0, at);
        pair[1] = qt_span(both, at + !!space, both.size);
        return space;
    }
    if (!cJSON_IsString(item->child) || !cJSON_IsString(item->child->next)) {
        return false;
    }
    pair[0] = qt_json_bytes(arena, item->child->valuestring);
    pair[1] = qt_json_bytes(arena, item->child->next->valuestring);
    return true;
}

static bool add_merge(qt_arena *arena, const qt_trie *trie, const cJSON *item, bpe_model *model) {
    qt_bytes pair[2];
    if (!read_pair(arena, item, pair) || pair[1].size < model->prefix.size) {
        return false;
    }
    int32_t node = qt_trie_walk(trie, QT_TRIE_ROOT, pair[0]);
    int32_t first = qt_trie_value(trie, node);
    int32_t second = qt_trie_get(trie, pair[1]);
    qt_bytes ending = qt_span(pair[1], model->prefix.size, pair[1].size);
    int32_t merged = qt_trie_value(trie, qt_trie_walk(trie, node, ending));
    if (first == QT_NO_TOKEN || second == QT_NO_TOKEN || merged == QT_NO_TOKEN) {
        return false;
    }
    qt_pair_put(&model->ranks, arena, first, second, (int32_t)model->merged.count);
    QT_PUSH(arena, model->merged, merged);
    return true;
}

qt_status qt_read_bpe(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                      qt_error *error) {
    if (cJSON_GetNumberValue(qt_member(stage, "dropout")) > 0) {
        return qt_unknown_part("option of BPE", "dropout", error);
    }
    bpe_model *rest = QT_NEW(arena, bpe_model);
    rest->prefix = qt_json_bytes(arena, qt_member_text(stage, "continuing_subword_prefix", ""));
    rest->suffix = qt_json_bytes(arena, qt_member_text(stage, "end_of_word_suffix", ""));
    rest->fuses_unknown = qt_member_flag(stage, "fuse_unk", false);
    rest->ignores_merges = qt_member_flag(stage, "ignore_merges", false);
    const cJSON *merges = qt_member(stage, "merges");
    for (const cJSON *item = merges ? merges->child : NULL; item; item = item->next) {
        if (!add_merge(arena, &model->vocabulary, item, rest)) {
            return QT_FAIL(error, QT_BAD_INPUT, "merge %zu does not join two tokens into a third",
                           rest->merged.count + 1);
        }
    }
    model->encode = encode;
    model->rest = rest;
    return QT_OK;
}
