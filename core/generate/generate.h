/* Generating a token at a time: greedily, by seeded sampling, or along tokens that are given. */
#ifndef QT_GENERATE_GENERATE_H
#define QT_GENERATE_GENERATE_H

#include "core/generate/chain.h"

enum {
    QT_LONGEST_ANSWER = 96 /* to an encoder, in tokens */
};

/* Rows of one length, which are generated together. */
typedef struct {
    const qt_tensor *source; /* the encoder's inputs, or NULL */
    const char *origin;
    size_t rows;
    size_t prompt_length;
    qt_token_ids tokens; /* a position at a time */
    uint64_t seed;       /* 0 takes the likeliest token */
} qt_sequences;
typedef QT_VEC(qt_sequences) qt_sequence_list;

static inline size_t qt_sequence_length(const qt_sequences *sequences) {
    return sequences->tokens.count / sequences->rows;
}

/* A copy without the tokens after the prompt. */
qt_sequences qt_prompt_of(qt_arena *arena, const qt_sequences *sequences);

/* One row's tokens from `first` up to, but without, `end`. */
qt_token_ids qt_sequence_row(qt_arena *arena, const qt_sequences *sequences, size_t row,
                             size_t first, size_t end);

/* What a hook sees of a step, all of it borrowed. */
typedef struct {
    size_t position; /* of the token that it predicts */
    const qt_tensor *inputs;
    const qt_tensor *logits; /* [rows, vocabulary] */
    const int32_t *choices;  /* by row: the model's own, even where the token is given */
} qt_generation_step;

typedef struct {
    void (*see)(void *context, const qt_generation_step *step);
    void *context;
} qt_step_hook;

/* Goes on from the prompt for at most `steps`. Tokens that are there are followed, and the rest are
 * added in the arena. A lone greedy row ends with its end token. The state is that of
 * qt_chain_encode, and stays as it is. The hook may be NULL. */
qt_status qt_generate(qt_arena *arena, const qt_chain *chain, const qt_chain_state *encoded,
                      qt_sequences *sequences, size_t steps, const qt_step_hook *hook,
                      qt_error *error);

/* The first step's inputs for the first `length` tokens of every row. The arena owns them. */
qt_status qt_inputs_without_cache(qt_arena *arena, const qt_chain *chain,
                                  const qt_chain_state *encoded, const qt_sequences *sequences,
                                  size_t length, qt_tensor **inputs, qt_error *error);

#endif
