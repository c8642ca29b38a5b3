#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/tokenizer/parts.h"

#include <unictype.h>
#include <unistr.h>

enum {
    MAX_FILE_BYTES = 1 << 28,
    MAX_TEXT_BYTES = 1 << 26, /* normalized, it must stay within 32 bits */
    MAX_PADDED = 1 << 20,
};

typedef struct {
    int32_t id;
    bool is_single_word;
    bool strips_left;
    bool strips_right;
} added_token;

struct qt_tokenizer {
    QT_VEC(added_token) added;
    qt_trie added_by_text[2]; /* places in `added`: before normalizing, and after */
    const qt_normalizer *normalizer;
    const qt_pre_tokenizer *pre_tokenizer;
    qt_subword_model model;
    qt_template templates[2];
    const qt_detokenizer *detokenizer;
    qt_row_lengths lengths;
};

static qt_status read_added_tokens(qt_arena *arena, const cJSON *list, qt_tokenizer *tokenizer,
                                   qt_error *error) {
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next) {
        added_token token = {0, qt_member_flag(item, "single_word", false),
                             qt_member_flag(item, "lstrip", false),
                             qt_member_flag(item, "rstrip", false)};
        QT_TRY(qt_read_count(qt_member(item, "id"), "an added token's id", &token.id, error));
        qt_bytes text = qt_json_bytes(arena, qt_member_text(item, "content", ""));
        if (text.size > QT_MAX_TOKEN_BYTES) {
            return QT_FAIL(error, QT_UNSUPPORTED, "an added token is past the limit of %d bytes",
                           QT_MAX_TOKEN_BYTES);
        }
        qt_set_spelling(arena, &tokenizer->model, token.id,
                        qt_member_flag(item, "special", false)
                            ? ""
                            : qt_copy_span(arena, (const char *)text.data, text.size));
        bool is_normalized = qt_member_flag(item, "normalized", false);
        if (is_normalized) {
            QT_TRY(qt_normalize_text(arena, tokenizer->normalizer, &text, error));
        }
        qt_trie_put(&tokenizer->added_by_text[is_normalized], arena, text,
                    (int32_t)tokenizer->added.count);
        QT_PUSH(arena, tokenizer->added, token);
    }
    return QT_OK;
}

static qt_status expect_word(const cJSON *object, const char *key, const char *word,
                             qt_error *error) {
    const char *found = qt_member_text(object, key, word);
    return qt_equal(found, word) ? QT_OK : qt_unknown_part(key, found, error);
}

static qt_status read_lengths(const cJSON *root, qt_tokenizer *tokenizer, qt_error *error) {
    const cJSON *truncation = qt_member(root, "truncation");
    const cJSON *padding = qt_member(root, "padding");
    const cJSON *fixed = qt_member(qt_member(padding, "strategy"), "Fixed");
    int32_t most = 0;
    int32_t padded = 0;
    int32_t pad_id = QT_MAX(qt_trie_get(&tokenizer->model.vocabulary, qt_bytes_of("<pad>")), 0);
    if (truncation) {
        QT_TRY(expect_word(truncation, "direction", "Right", error));
        QT_TRY(expect_word(truncation, "strategy", "LongestFirst", error));
        QT_TRY(qt_read_count(qt_member(truncation, "max_length"), "max_length", &most, error));
    }
    if (padding) {
        QT_TRY(qt_read_count(qt_member(padding, "pad_id"), "its pad_id", &pad_id, error));
    }
    if (fixed) {
        QT_TRY(expect_word(padding, "direction", "Right", error));
        QT_TRY(qt_read_count(fixed, "its fixed padding", &padded, error));
    }
    if (padded > MAX_PADDED) {
        return QT_FAIL(error, QT_UNSUPPORTED, "its padding is past the limit of %d", MAX_PADDED);
    }
    tokenizer->lengths = (qt_row_lengths){(size_t)most, (size_t)padded, pad_id};
    return QT_OK;
}

static qt_status read_parts(qt_arena *arena, const cJSON *root, qt_tokenizer *made,
                            qt_error *error) {
    QT_TRY(qt_read_subword_model(arena, qt_member(root, "model"), &made->model, error));
    static const char *const known[] = {"version",          "truncation",    "padding",
                                        "role_to_token",    "added_tokens",  "normalizer",
                                        "piece_normalizer", "pre_tokenizer", "post_processor",
                                        "decoder",          "model",         NULL};
    for (const cJSON *part = root->child; part; part = part->next) {
        if (!cJSON_IsNull(part) && !qt_is_one_of(part->string, known)) {
            return qt_unknown_part("part", part->string, error);
        }
    }
    QT_TRY(qt_read_normalizer(arena, qt_member(root, "normalizer"), &made->normalizer, error));
    QT_TRY(qt_read_pre_tokenizer(arena, root, &made->pre_tokenizer, error));
    QT_TRY(qt_read_templates(arena, qt_member(root, "post_processor"), made->templates, error));
    QT_TRY(read_added_tokens(arena, qt_member(root, "added_tokens"), made, error));
    made->detokenizer = qt_read_detokenizer(arena, qt_member(root, "decoder"));
    return read_lengths(root, made, error);
}

/* transformers writes 1e30 for no limit. */
static qt_status read_longest(const char *path, size_t *longest, qt_error *error) {
    QT_SCRATCH(scratch);
    path = qt_path_join(&scratch, qt_path_folder(&scratch, path), "tokenizer_config.json");
    const cJSON *root = NULL;
    QT_TRY(qt_path_exists(path) ? qt_json_read_object(&scratch, path, MAX_FILE_BYTES, &root, error)
                                : QT_OK);
    double length = cJSON_GetNumberValue(qt_member(root, "model_max_length"));
    *longest = length >= 1 && length <= INT32_MAX ? (size_t)length : 0;
    return QT_OK;
}

qt_status qt_tokenizer_read(qt_arena *arena, const char *path, const qt_tokenizer **tokenizer,
                            qt_error *error) {
    QT_SCRATCH(scratch);
    const cJSON *root = NULL;
    QT_TRY(qt_json_read_object(&scratch, path, MAX_FILE_BYTES, &root, error));
    qt_tokenizer *made = QT_NEW(arena, qt_tokenizer);
    QT_TRY_IN(read_parts(arena, root, made, error), error, "%s", path);
    QT_TRY(read_longest(path, &made->lengths.longest, error));
    *tokenizer = made;
    return QT_OK;
}

typedef struct {
    const qt_tokenizer *tokenizer;
    qt_word_output output;
} tokenizing;

static void encode_word(void *context, qt_bytes word) {
    tokenizing *work = context;
    work->tokenizer->model.encode(&work->tokenizer->model, word, &work->output);
}

static bool is_in_word(ucs4_t code) {
    return uc_is_property_alphabetic(code) ||
           uc_is_general_category_withtable(code, UC_CATEGORY_MASK_M | UC_CATEGORY_MASK_Nd |
                                                      UC_CATEGORY_MASK_Pc);
}

/* Gives what the token covers with the blanks that it strips, or false if it is part of a word. */
static bool place_token(const added_token *token, qt_bytes text, size_t *start, size_t *end) {
    ucs4_t before = 0;
    ucs4_t after = 0;
    const uint8_t *left = u8_prev(&before, text.data + *start, text.data);
    int right = *end < text.size ? u8_mbtouc(&after, text.data + *end, text.size - *end) : 0;
    if (token->is_single_word && ((left && is_in_word(before)) || (right && is_in_word(after)))) {
        return false;
    }
    for (; token->strips_left && left && uc_is_property_white_space(before);
         left = u8_prev(&before, left, text.data)) {
        *start = (size_t)(left - text.data);
    }
    while (token->strips_right && right && uc_is_property_white_space(after)) {
        *end += (size_t)right;
        right = *end < text.size ? u8_mbtouc(&after, text.data + *end, text.size - *end) : 0;
    }
    return true;
}

static qt_status encode_around_added(tokenizing *work, qt_bytes text, bool is_normalized,
                                     bool is_first, qt_error *error);

static qt_status encode_between(tokenizing *work, qt_bytes text, bool is_normalized, bool is_first,
                                qt_error *error) {
    if (is_normalized) {
        return qt_split_words(work->tokenizer->pre_tokenizer, text, is_first, encode_word, work,
                              error);
    }
    QT_SCRATCH(scratch);
    QT_TRY(qt_normalize_text(&scratch, work->tokenizer->normalizer, &text, error));
    return encode_around_added(work, text, true, is_first, error);
}

static qt_status encode_around_added(tokenizing *work, qt_bytes text, bool is_normalized,
                                     bool is_first, qt_error *error) {
    const qt_tokenizer *tokenizer = work->tokenizer;
    const qt_trie *added = &tokenizer->added_by_text[is_normalized];
    size_t done = 0;
    for (size_t at = 0, length = 1; added->edges.count && at < text.size; at += length) {
        length = 1;
        int32_t place = qt_trie_longest(added, QT_TRIE_ROOT, qt_span(text, at, text.size), &length);
        size_t start = at;
        size_t end = at + length;
        if (place == QT_NO_TOKEN ||
            !place_token(&tokenizer->added.items[place], text, &start, &end)) {
            continue;
        }
        QT_TRY(encode_between(work, qt_span(text, done, QT_MAX(start, done)), is_normalized,
                              is_first && !done, error));
        QT_PUSH(work->output.arena, *work->output.ids, tokenizer->added.items[place].id);
        done = end;
        length = end - at;
    }
    return encode_between(work, qt_span(text, done, text.size), is_normalized, is_first && !done,
                          error);
}

qt_status qt_tokenize(qt_arena *arena, const qt_tokenizer *tokenizer, qt_bytes text,
                      qt_token_ids *ids, qt_error *error) {
    if (text.size > MAX_TEXT_BYTES) {
        return QT_FAIL(error, QT_UNSUPPORTED, "a text is past the limit of %d MiB; divide it",
                       MAX_TEXT_BYTES >> 20);
    }
    tokenizing work = {tokenizer, {arena, ids}};
    return encode_around_added(&work, text, false, true, error);
}

const char *qt_detokenize(qt_arena *arena, const qt_tokenizer *tokenizer, qt_token_ids ids) {
    const qt_subword_model *model = &tokenizer->model;
    qt_strings tokens = {0};
    for (size_t index = 0; index < ids.count; index++) {
        int32_t place = qt_pair_get(&model->spelling_places, ids.items[index], 0);
        if (place != QT_NO_TOKEN && *model->spellings.items[place]) {
            QT_PUSH(arena, tokens, model->spellings.items[place]);
        }
    }
    return qt_join_tokens(arena, tokenizer->detokenizer, &tokens);
}

size_t qt_special_token_count(const qt_tokenizer *tokenizer, size_t text_count) {
    const qt_template *template = &tokenizer->templates[text_count - 1];
    size_t count = 0;
    for (size_t index = 0; index < template->count; index++) {
        count += template->items[index].id != QT_NO_TOKEN;
    }
    return count;
}

qt_token_row qt_make_row(qt_arena *arena, const qt_tokenizer *tokenizer, const qt_token_ids *texts,
                         size_t count, size_t most) {
    size_t lengths[] = {texts[0].count, count > 1 ? texts[1].count : 0};
    size_t room = most - QT_MIN(most, qt_special_token_count(tokenizer, count));
    if (most && lengths[0] + lengths[1] > room) {
        size_t shorter = lengths[1] < lengths[0];
        lengths[shorter] = QT_MIN(lengths[shorter], room / 2);
        lengths[!shorter] = room - lengths[shorter];
    }
    const qt_template *template = &tokenizer->templates[count - 1];
    qt_token_row row = {0};
    for (size_t index = 0; index < template->count; index++) {
        const qt_template_item *item = &template->items[index];
        bool is_text = item->id == QT_NO_TOKEN;
        for (size_t at = 0; at < (is_text ? lengths[item->text] : 1); at++) {
            QT_PUSH(arena, row.ids, is_text ? texts[item->text].items[at] : item->id);
            QT_PUSH(arena, row.types, item->type);
        }
    }
    return row;
}

bool qt_closes_texts(const qt_tokenizer *tokenizer) {
    const qt_template *single = &tokenizer->templates[0];
    return single->count && single->items[single->count - 1].id != QT_NO_TOKEN;
}

qt_row_lengths qt_row_lengths_of(const qt_tokenizer *tokenizer) {
    return tokenizer->lengths;
}
