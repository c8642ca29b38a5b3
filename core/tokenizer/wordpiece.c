/* WordPiece: the longest token at each place, or one unknown token for the whole word. */
#include "core/tokenizer/parts.h"

#include <unistr.h>

typedef struct {
    int32_t continuation; /* the node of "##" */
    int32_t most_characters;
} wordpiece_model;

static void encode(const qt_subword_model *model, qt_bytes word, qt_word_output *output) {
    const wordpiece_model *rest = model->rest;
    size_t before = output->ids->count;
    bool is_known = u8_mbsnlen(word.data, word.size) <= (size_t)rest->most_characters;
    for (size_t at = 0, length = 0; is_known && at < word.size; at += length) {
        int32_t id = qt_trie_longest(&model->vocabulary, at ? rest->continuation : QT_TRIE_ROOT,
                                     qt_span(word, at, word.size), &length);
        is_known = id != QT_NO_TOKEN;
        QT_PUSH(output->arena, *output->ids, id);
    }
    if (!is_known) {
        output->ids->count = before;
        QT_PUSH(output->arena, *output->ids, model->unknown);
    }
}

qt_status qt_read_wordpiece(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                            qt_error *error) {
    if (model->unknown == QT_NO_TOKEN) {
        return QT_FAIL(error, QT_BAD_INPUT, "its vocab lacks its unk_token");
    }
    wordpiece_model *rest = QT_NEW(arena, wordpiece_model);
    qt_bytes prefix =
        qt_json_bytes(arena, qt_member_text(stage, "continuing_subword_prefix", "##"));
    rest->continuation = qt_trie_walk(&model->vocabulary, QT_TRIE_ROOT, prefix);
    model->encode = encode;
    model->rest = rest;
    const char *key = "max_input_chars_per_word";
    return qt_read_count(qt_member(stage, key), key, &rest->most_characters, error);
}
