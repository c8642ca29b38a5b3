/* How a model generates, from the files that transformers and onnxruntime-genai keep beside it. */
#ifndef QT_GENERATE_CONFIG_H
#define QT_GENERATE_CONFIG_H

#include "core/data/options.h"
#include "core/tokenizer/tokenizer.h"

enum {
    QT_NO_ID = -1
};

typedef struct {
    bool is_stated; /* the files say that the model generates */
    int32_t start;  /* the token that a text opens with, or QT_NO_ID */
    int32_t decoder_start;
    int32_t most_positions; /* 0 if unknown */
    qt_token_ids ends;
    QT_VEC(qt_token_ids) forced; /* by position after the start: the tokens to choose from */
    qt_token_ids suppressed;
    qt_token_ids suppressed_at_first;
    qt_input_rules fill; /* the qconfig's, which the caller sets */
} qt_generation_config;

/* Files that are absent say nothing, and so does a start token past the vocabulary, which may be
 * QT_UNKNOWN. The arena owns the result, which is whole after a failure too. */
qt_status qt_read_generation_config(qt_arena *arena, const char *model_path, int64_t vocabulary,
                                    qt_generation_config *config, qt_error *error);

bool qt_is_among(qt_token_ids ids, int32_t id);

#endif
