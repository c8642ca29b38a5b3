/* The stages of a tokenizer, each read from its member of tokenizer.json into the arena. */
#ifndef QT_TOKENIZER_PARTS_H
#define QT_TOKENIZER_PARTS_H

#include "core/text/json_read.h"
#include "core/text/number.h"
#include "core/tokenizer/tokenizer.h"
#include "core/tokenizer/trie.h"

enum {
    QT_MAX_TOKENIZER_STEPS = 64, /* in a Sequence */
    QT_MAX_TOKEN_BYTES = 4096,
};

/* Members of an object. Null counts as absent. */
const cJSON *qt_member(const cJSON *object, const char *key);
const char *qt_member_text(const cJSON *object, const char *key, const char *absent);
bool qt_member_flag(const cJSON *object, const char *key, bool absent);
/* A whole number from 0 on. `what` names it in the message. */
qt_status qt_read_count(const cJSON *value, const char *what, int32_t *count, qt_error *error);
qt_status qt_unknown_part(const char *what, const char *name, qt_error *error);

/* The steps of a stage in order, with each Sequence taken apart; `key` names a Sequence's list. */
typedef QT_VEC(const cJSON *) qt_json_steps;
qt_status qt_list_steps(qt_arena *arena, const cJSON *stage, const char *key, qt_json_steps *steps,
                        qt_error *error);

typedef struct qt_normalizer qt_normalizer;
qt_status qt_read_normalizer(qt_arena *arena, const cJSON *stage, const qt_normalizer **normalizer,
                             qt_error *error);
qt_status qt_normalize_text(qt_arena *arena, const qt_normalizer *normalizer, qt_bytes *text,
                            qt_error *error);

/* SentencePiece's compiled table of replacements. Applying it stops once `out` passes the limit. */
typedef struct qt_charsmap qt_charsmap;
qt_status qt_read_charsmap(qt_arena *arena, const char *base64, const qt_charsmap **map,
                           qt_error *error);
void qt_apply_charsmap(const qt_charsmap *map, qt_bytes text, size_t limit, qt_text *out);

typedef struct qt_pre_tokenizer qt_pre_tokenizer;
typedef void qt_word_sink(void *context, qt_bytes word);
/* Takes the whole file, as version 2 has moved a part into "piece_normalizer" and one into the
 * model. */
qt_status qt_read_pre_tokenizer(qt_arena *arena, const cJSON *root,
                                const qt_pre_tokenizer **pre_tokenizer, qt_error *error);
/* `is_first` says that the text opens its sample. No word is empty. */
qt_status qt_split_words(const qt_pre_tokenizer *pre_tokenizer, qt_bytes text, bool is_first,
                         qt_word_sink *sink, void *context, qt_error *error);

/* The character that stands for a byte in a byte-level vocabulary. */
uint32_t qt_spelling_of_byte(uint8_t byte);

typedef struct qt_detokenizer qt_detokenizer;
const qt_detokenizer *qt_read_detokenizer(qt_arena *arena, const cJSON *stage);
const char *qt_join_tokens(qt_arena *arena, const qt_detokenizer *how, const qt_strings *tokens);

/* Where a model puts a word's ids. */
typedef struct {
    qt_arena *arena;
    qt_token_ids *ids;
    void *room; /* for qt_word_room */
    size_t room_bytes;
} qt_word_output;
/* Memory that the next word uses again. */
void *qt_word_room(qt_word_output *output, size_t count, size_t size);

typedef struct qt_subword_model qt_subword_model;
struct qt_subword_model {
    void (*encode)(const qt_subword_model *model, qt_bytes word, qt_word_output *output);
    qt_trie vocabulary;
    qt_strings spellings;
    qt_pair_map spelling_places; /* by id and 0 */
    int32_t unknown;             /* or QT_NO_TOKEN, like the next */
    int32_t bytes[256];          /* of "<0x41>" and its like, under byte_fallback */
    const void *rest;            /* what only this kind of model has */
};

qt_status qt_read_subword_model(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                                qt_error *error);
/* Replaces any earlier one. */
void qt_set_spelling(qt_arena *arena, qt_subword_model *model, int32_t id, const char *token);
/* These find the vocabulary read. */
qt_status qt_read_bpe(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                      qt_error *error);
qt_status qt_read_wordpiece(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                            qt_error *error);
qt_status qt_read_unigram(qt_arena *arena, const cJSON *stage, qt_subword_model *model,
                          qt_error *error);
/* Whether each of the text's bytes has a token of its own. */
bool qt_has_byte_tokens(const qt_subword_model *model, qt_bytes text);

typedef struct {
    int32_t id; /* QT_NO_TOKEN for a text */
    int32_t type;
    size_t text;
} qt_template_item;
typedef QT_VEC(qt_template_item) qt_template;

/* For one text, and for two. */
qt_status qt_read_templates(qt_arena *arena, const cJSON *stage, qt_template templates[2],
                            qt_error *error);

#endif
