/* Text to token ids by a tokenizer.json, as the `tokenizers` package gives them. Added tokens are
 * cut out first; the rest is normalized, split into words, and looked up by the model. */
#ifndef QT_TOKENIZER_TOKENIZER_H
#define QT_TOKENIZER_TOKENIZER_H

#include "core/base/text.h"

typedef struct qt_tokenizer qt_tokenizer;
typedef QT_VEC(int32_t) qt_token_ids;

/* One sample, with its special tokens. */
typedef struct {
    qt_token_ids ids;
    qt_token_ids types;
} qt_token_row;

/* What the file says of a row's length. */
typedef struct {
    size_t most; /* 0 for no limit */
    size_t padded;
    int32_t pad_id;
    size_t longest; /* that the model takes, by the tokenizer_config.json beside it; or 0 */
} qt_row_lengths;

/* The arena owns it, and threads may share it. A part that qtool does not know is refused by name.
 */
qt_status qt_tokenizer_read(qt_arena *arena, const char *path, const qt_tokenizer **tokenizer,
                            qt_error *error);

/* Appends the ids of valid UTF-8, without special tokens. */
qt_status qt_tokenize(qt_arena *arena, const qt_tokenizer *tokenizer, qt_bytes text,
                      qt_token_ids *ids, qt_error *error);

/* Valid UTF-8, without special tokens and ids that the file lacks. */
const char *qt_detokenize(qt_arena *arena, const qt_tokenizer *tokenizer, qt_token_ids ids);

/* Puts special tokens around one text or two. Unless `most` is 0, the longer is cut until the row
 * has no more. */
qt_token_row qt_make_row(qt_arena *arena, const qt_tokenizer *tokenizer, const qt_token_ids *texts,
                         size_t count, size_t most);
size_t qt_special_token_count(const qt_tokenizer *tokenizer, size_t text_count);
/* Whether a special token closes each text, as an encoder's does. */
bool qt_closes_texts(const qt_tokenizer *tokenizer);
qt_row_lengths qt_row_lengths_of(const qt_tokenizer *tokenizer);

#endif
