/* What the three kinds of subword model share: the vocabulary, and tokens for what it lacks. */
#include "core/base/checked.h"
#include "core/tokenizer/parts.h"

void *qt_word_room(qt_word_output *output, size_t count, size_t size) {
    if (count * size > output->room_bytes) {
        output->room_bytes = 2 * count * size;
        output->room = qt_arena_buffer(output->arena, 2 * count, size);
    }
    return output->room;
}

bool qt_has_byte_tokens(const qt_subword_model *model, qt_bytes text) {
    for (size_t at = 0; at < text.size; at++) {
        if (model->bytes[text.data[at]] == QT_NO_TOKEN) {
            return false;
        }
    }
    return true;
}

void qt_set_spelling(qt_arena *arena, qt_subword_model *model, int32_t id, const char *token) {
    qt_pair_put(&model->spelling_places, arena, id, 0, (int32_t)model->spellings.count);
    QT_PUSH(arena, model->spellings, token);
}

/* An object of ids, or Unigram's list of tokens with their scores. */
static qt_status read_vocabulary(qt_arena *arena, const cJSON *list, qt_subword_model *model,
                                 qt_error *error) {
    int32_t place = 0;
    for (const cJSON *item = list->child; item; item = item->next, place++) {
        int32_t id = place;
        const char *token = item->string ? item->string : cJSON_GetStringValue(item->child);
        if (item->string) {
            QT_TRY(qt_read_count(item, "an id in its vocab", &id, error));
        }
        if (!token || strlen(token) > QT_MAX_TOKEN_BYTES) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "entry %d of its vocab is no token of up to %d bytes", place + 1,
                           QT_MAX_TOKEN_BYTES);
        }
        qt_trie_put(&model->vocabulary, arena, qt_json_bytes(arena, token), id);
        qt_set_spelling(arena, model, id, qt_copy_text(arena, token));
    }
    return QT_OK;
}

qt_status qt_read_subword_model(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                                qt_error *error) {
    const cJSON *list = qt_member(stage, "vocab");
    /* Older files name no type. */
    const char *type = cJSON_IsArray(list)          ? "Unigram"
                       : qt_member(stage, "merges") ? "BPE"
                                                    : "WordPiece";
    type = qt_member_text(stage, "type", type);
    if (!qt_is_one_of(type, (const char *[]){"BPE", "WordPiece", "Unigram", NULL})) {
        return qt_unknown_part("model", type, error);
    }
    bool is_unigram = qt_equal(type, "Unigram");
    if (!(is_unigram ? cJSON_IsArray(list) : cJSON_IsObject(list))) {
        return QT_FAIL(error, QT_BAD_INPUT, "has no model with a vocab, as a tokenizer.json does");
    }
    QT_TRY(read_vocabulary(arena, list, model, error));
    const char *unknown = qt_member_text(stage, "unk_token", NULL);
    model->unknown =
        unknown ? qt_trie_get(&model->vocabulary, qt_json_bytes(arena, unknown)) : QT_NO_TOKEN;
    bool falls_back = qt_member_flag(stage, "byte_fallback", false);
    for (size_t byte = 0; byte < QT_LENGTH(model->bytes); byte++) {
        qt_bytes token = qt_bytes_of(qt_format(arena, "<0x%02zX>", byte));
        model->bytes[byte] = falls_back ? qt_trie_get(&model->vocabulary, token) : QT_NO_TOKEN;
    }
    return (is_unigram              ? qt_read_unigram
            : qt_equal(type, "BPE") ? qt_read_bpe
                                    : qt_read_wordpiece)(arena, stage, model, error);
}
