/* Unigram: the tokens whose scores add up to the most, by Viterbi's algorithm. */
#include "core/tokenizer/parts.h"

#include <math.h>

static const double UNKNOWN_PENALTY = 10; /* below the least score */

typedef struct {
    QT_VEC(double) scores; /* by id */
    double unknown_score;
} unigram_model;

/* The best way to a place in the word. */
typedef struct {
    double score;
    size_t start; /* of its last token */
    size_t end;   /* of the next one, once the whole way is known */
    int32_t id;
} lattice_node;

static void offer(lattice_node *nodes, size_t start, size_t end, int32_t id, double score) {
    score += nodes[start].score;
    if (nodes[end].id == QT_NO_TOKEN || score > nodes[end].score) {
        nodes[end] = (lattice_node){score, start, .id = id};
    }
}

static void search(const qt_subword_model *model, qt_bytes word, lattice_node *nodes) {
    const unigram_model *rest = model->rest;
    for (size_t at = 0; at <= word.size; at++) {
        nodes[at] = (lattice_node){.id = QT_NO_TOKEN};
    }
    for (size_t start = 0, next = 0; start < word.size; start = next) {
        next = qt_character_end(word, start);
        bool has_character = false;
        int32_t node = QT_TRIE_ROOT;
        for (size_t end = start + 1; end <= word.size && node != QT_NO_TOKEN; end++) {
            node = qt_trie_walk(&model->vocabulary, node, qt_span(word, end - 1, end));
            int32_t id = qt_trie_value(&model->vocabulary, node);
            if (id != QT_NO_TOKEN) {
                offer(nodes, start, end, id, rest->scores.items[id]);
                has_character |= end == next;
            }
        }
        if (!has_character) {
            offer(nodes, start, next, model->unknown, rest->unknown_score);
        }
    }
}

static void add_unknown(const qt_subword_model *model, qt_bytes text, qt_word_output *output) {
    int32_t id = qt_trie_get(&model->vocabulary, text);
    if (id != QT_NO_TOKEN || !qt_has_byte_tokens(model, text)) {
        QT_PUSH(output->arena, *output->ids, id == QT_NO_TOKEN ? model->unknown : id);
        return;
    }
    for (size_t at = 0; at < text.size; at++) {
        QT_PUSH(output->arena, *output->ids, model->bytes[text.data[at]]);
    }
}

static void encode(const qt_subword_model *model, qt_bytes word, qt_word_output *output) {
    lattice_node *nodes = qt_word_room(output, word.size + 1, sizeof *nodes);
    search(model, word, nodes);
    for (size_t end = word.size; end; end = nodes[end].start) {
        nodes[nodes[end].start].end = end;
    }
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        end = nodes[start].end;
        if (nodes[end].id != model->unknown) {
            QT_PUSH(output->arena, *output->ids, nodes[end].id);
            continue;
        }
        while (end < word.size && nodes[nodes[end].end].id == model->unknown) {
            end = nodes[end].end;
        }
        add_unknown(model, qt_span(word, start, end), output);
    }
}

qt_status qt_read_unigram(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                          qt_error *error) {
    unigram_model *rest = QT_NEW(arena, unigram_model);
    double least = INFINITY;
    for (const cJSON *item = qt_member(stage, "vocab")->child; item; item = item->next) {
        if (!cJSON_IsNumber(item->child->next)) {
            return QT_FAIL(error, QT_BAD_INPUT, "entry %zu of its vocab lacks its score",
                           rest->scores.count + 1);
        }
        QT_PUSH(arena, rest->scores, item->child->next->valuedouble);
        least = fmin(least, item->child->next->valuedouble);
    }
    rest->unknown_score = least - UNKNOWN_PENALTY;
    model->encode = encode;
    model->rest = rest;
    return qt_read_count(qt_member(stage, "unk_id"), "its unk_id", &model->unknown, error);
}
