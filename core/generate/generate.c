#include "core/generate/generate.h"

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/metrics/softmax_row.h"

#include <math.h>

qt_sequences qt_prompt_of(qt_arena *arena, const qt_sequences *sequences) {
    qt_sequences prompt = *sequences;
    size_t count = prompt.prompt_length * prompt.rows;
    prompt.tokens = (qt_token_ids){
        qt_arena_copy(arena, prompt.tokens.items, count, sizeof(int32_t)), count, count};
    return prompt;
}

qt_token_ids qt_sequence_row(qt_arena *arena, const qt_sequences *sequences, size_t row,
                             size_t first, size_t end) {
    qt_token_ids ids = {0};
    for (size_t position = first; position < end; position++) {
        QT_PUSH(arena, ids, sequences->tokens.items[position * sequences->rows + row]);
    }
    return ids;
}

static qt_status ids_of(qt_arena *arena, const qt_sequences *sequences, size_t first, size_t end,
                        qt_tensor **ids, qt_error *error) {
    *ids = qt_arena_tensors(arena, 1);
    QT_TRY(qt_tensor_create(*ids, QT_INT32,
                            QT_SHAPE((int64_t)sequences->rows, (int64_t)(end - first)), error));
    int32_t *to = (*ids)->data;
    for (size_t row = 0; row < sequences->rows; row++) {
        for (size_t position = first; position < end; position++) {
            *to++ = sequences->tokens.items[position * sequences->rows + row];
        }
    }
    return QT_OK;
}

qt_status qt_inputs_without_cache(qt_arena *arena, const qt_chain *chain,
                                  const qt_chain_state *encoded, const qt_sequences *sequences,
                                  size_t length, qt_tensor **inputs, qt_error *error) {
    qt_tensor *ids = NULL;
    QT_TRY(ids_of(arena, sequences, 0, length, &ids, error));
    return qt_chain_inputs(arena, &chain->links[QT_FIRST_STEP], encoded, ids, false, inputs, error);
}

static void rule_out(float *logits, int64_t size, qt_token_ids ids) {
    for (size_t index = 0; index < ids.count; index++) {
        if (ids.items[index] < size) {
            logits[ids.items[index]] = -INFINITY;
        }
    }
}

/* The config's rules are for the answer to an encoder, which opens with one start token. */
static void follow_config(const qt_generation_config *config, size_t position, const float *logits,
                          int64_t size, float *allowed) {
    size_t forced = config->forced.count;
    for (int64_t id = 0; id < size; id++) {
        bool is_free =
            position > forced || qt_is_among(config->forced.items[position - 1], (int32_t)id);
        allowed[id] = is_free ? logits[id] : -INFINITY;
    }
    if (position > forced) {
        rule_out(allowed, size, config->suppressed);
    }
    if (position == forced + 1) {
        rule_out(allowed, size, config->suppressed_at_first);
    }
}

static int32_t draw(const qt_softmax_row *row, uint64_t random) {
    double left = ldexp((double)(random >> 11), -53) * row->total;
    for (int64_t id = 0; id < row->size; id++) {
        left -= row->weights[id];
        if (left < 0) {
            return (int32_t)id;
        }
    }
    return (int32_t)row->top;
}

static int32_t *choose(qt_arena *arena, const qt_chain *chain, const qt_sequences *sequences,
                       size_t position, const qt_tensor *logits) {
    int64_t size = logits->shape.dims[1];
    int32_t *choices = QT_NEW_ARRAY(arena, int32_t, sequences->rows);
    qt_softmax_row softmax = qt_softmax_row_create(arena, size);
    for (size_t row = 0; row < sequences->rows; row++) {
        const float *scores = (const float *)logits->data + row * (size_t)size;
        if (sequences->source) {
            follow_config(chain->config, position, scores, size, softmax.shifted);
            scores = softmax.shifted;
        }
        qt_softmax_row_set(&softmax, scores, 1);
        uint64_t random = qt_hash_number(qt_hash_number(sequences->seed, row), position);
        choices[row] = sequences->seed ? draw(&softmax, random) : (int32_t)softmax.top;
    }
    return choices;
}

static qt_status take_step(qt_arena *arena, const qt_chain *chain, qt_chain_state *state,
                           qt_sequences *sequences, size_t position, const qt_step_hook *hook,
                           qt_error *error) {
    QT_SCRATCH(scratch);
    bool is_cached = position > sequences->prompt_length && chain->links[QT_LATER_STEPS].graph;
    const qt_link *link = &chain->links[is_cached ? QT_LATER_STEPS : QT_FIRST_STEP];
    qt_tensor *ids = NULL;
    qt_tensor *inputs = NULL;
    qt_tensor *logits = qt_arena_tensors(&scratch, 1);
    QT_TRY(ids_of(&scratch, sequences, is_cached ? position - 1 : 0, position, &ids, error));
    QT_TRY(qt_chain_inputs(&scratch, link, state, ids, is_cached, &inputs, error));
    QT_TRY(qt_chain_step(link, inputs, state, logits, error));
    const int32_t *choices = choose(&scratch, chain, sequences, position, logits);
    for (size_t row = 0; sequences->tokens.count < (position + 1) * sequences->rows; row++) {
        QT_PUSH(arena, sequences->tokens, choices[row]);
    }
    if (hook) {
        hook->see(hook->context, &(qt_generation_step){position, inputs, logits, choices});
    }
    return QT_OK;
}

qt_status qt_generate(qt_arena *arena, const qt_chain *chain, const qt_chain_state *encoded,
                      qt_sequences *sequences, size_t steps, const qt_step_hook *hook,
                      qt_error *error) {
    QT_SCRATCH(scratch);
    qt_chain_state state = {&scratch, .base = encoded};
    size_t end = sequences->prompt_length + steps;
    end = chain->config->most_positions ? QT_MIN(end, (size_t)chain->config->most_positions) : end;
    for (size_t position = sequences->prompt_length; position < end; position++) {
        QT_TRY(take_step(arena, chain, &state, sequences, position, hook, error));
        if (sequences->rows == 1 && !sequences->seed &&
            qt_is_among(chain->config->ends, sequences->tokens.items[position])) {
            break;
        }
    }
    return QT_OK;
}
