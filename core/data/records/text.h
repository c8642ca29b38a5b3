/* Raw text as samples, through the model's tokenizer. */
#ifndef QT_DATA_RECORDS_TEXT_H
#define QT_DATA_RECORDS_TEXT_H

#include "core/data/source.h"
#include "core/tokenizer/tokenizer.h"

/* Finds the qconfig's tokenizer, or the one beside the model. It is read only once text needs it.
 */
void qt_attach_tokenizer(qt_arena *arena, qt_inputs *inputs);
/* For any thread. */
qt_status qt_tokenizer_for(const qt_inputs *inputs, const qt_tokenizer **tokenizer,
                           qt_error *error);
/* Its path once text has needed it, or else NULL. Not during a pass. */
const char *qt_tokenizer_in_use(const qt_inputs *inputs);

/* The fields or columns that hold a sample's text and its pair. The second may be NULL. */
const char *qt_text_column(const qt_inputs *inputs, size_t index);

/* The length that the model or the qconfig fixes for a row of tokens, or 0. */
qt_status qt_fixed_row_length(const qt_inputs *inputs, size_t *length, qt_error *error);

/* The most tokens that both the tokenizer and the model's config allow, or 0 if neither says. */
size_t qt_longest_row(const qt_inputs *inputs, const qt_tokenizer *tokenizer);

/* Gives the sample the ids of one text or two, with their special tokens and types. */
qt_status qt_put_tokens(const qt_inputs *inputs, const qt_token_ids *texts, size_t count,
                        qt_batch_draft *sample, qt_error *error);
qt_status qt_put_texts(const qt_inputs *inputs, const qt_bytes *texts, size_t count,
                       qt_batch_draft *sample, qt_error *error);

/* Opens a table for its columns of text, if it has those and none of ids. */
qt_status qt_open_text_table(qt_source *source, qt_bytes text, const char *separators,
                             bool *has_text, qt_error *error);

#endif
