#include "core/compare/generation.h"

#include "core/base/checked.h"
#include "core/base/progress.h"
#include "core/base/threads.h"
#include "core/fidelity/recognize/recognize.h"
#include "core/metrics/softmax_row.h"
#include "core/tensor/cast.h"

#include <math.h>

enum {
    MOST_SOURCES = 32,
    MOST_TEXTS = 8,
    PROMPT_LENGTH = 12,
    CONTINUATION_LENGTH = 24,
    EXAMPLES = 3,
};

/* What is known of one qt_sequences. */
typedef struct {
    qt_arena *arena;
    const qt_output_spec *spec;
    qt_token_ids ends;
    qt_sequences answer;
    QT_VEC(const qt_tensor *) logits; /* the float chain's, by step */
    qt_sequences own_answer;
    qt_error_stats errors;
    bool has_other_vocabulary;
    qt_score *scores; /* by row, like the next two */
    bool *differs;
    bool *has_ended; /* rows that are generated together go on past their end token */
} trial;

typedef struct {
    const qt_generation_request *request;
    qt_chain chain;
    trial *trials;
    size_t count;
} trial_set;

static void keep_logits(void *context, const qt_generation_step *step) {
    trial *self = context;
    qt_tensor *kept = qt_arena_tensors(self->arena, 1);
    *kept = qt_tensor_share(step->logits);
    qt_tensor_hold(kept);
    QT_PUSH(self->arena, self->logits, kept);
}

static size_t steps_for(const qt_sequences *sequences) {
    return sequences->source ? QT_LONGEST_ANSWER : CONTINUATION_LENGTH;
}

static qt_status run_reference(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    const trial_set *set = context;
    trial *self = &set->trials[index];
    qt_chain_state encoded = {scratch};
    qt_progress(index, set->count);
    QT_TRY(qt_chain_encode(&set->chain, self->answer.source, &encoded, error));
    return qt_generate(self->arena, &set->chain, &encoded, &self->answer, steps_for(&self->answer),
                       &(qt_step_hook){keep_logits, self}, error);
}

static qt_tensor row_of(const qt_tensor *logits, size_t row) {
    int64_t size = logits->shape.dims[1];
    return (qt_tensor){QT_FLOAT32, QT_SHAPE(1, 1, size),
                       (float *)logits->data + row * (size_t)size};
}

static double nll_of(qt_arena *arena, const qt_tensor *logits, int32_t token) {
    qt_softmax_row row = qt_softmax_row_create(arena, qt_tensor_count(logits));
    qt_softmax_row_set(&row, logits->data, 1);
    return token < row.size ? qt_softmax_nll(&row, token) : NAN;
}

static void score_step(void *context, const qt_generation_step *step) {
    trial *self = context;
    const qt_sequences *answer = &self->answer;
    const qt_tensor *wanted = self->logits.items[step->position - answer->prompt_length];
    if (!qt_shape_equal(&wanted->shape, &step->logits->shape)) {
        self->has_other_vocabulary = true;
        return;
    }
    qt_error_stats_add(&self->errors, wanted, step->logits);
    for (size_t row = 0; row < answer->rows; row++) {
        QT_SCRATCH(scratch);
        int32_t token = answer->tokens.items[step->position * answer->rows + row];
        qt_tensor expected = row_of(wanted, row);
        qt_tensor actual = row_of(step->logits, row);
        qt_score score = self->spec->metric->score(
            &scratch, self->spec, &(qt_results){.expected = &expected, .actual = &actual});
        score.tokens = 1;
        score.reference_nll = nll_of(&scratch, &expected, token);
        score.quantized_nll = nll_of(&scratch, &actual, token);
        qt_score_add(&self->scores[row], &score, 1);
        self->differs[row] |= !self->has_ended[row] && step->choices[row] != token;
        self->has_ended[row] |= qt_is_among(self->ends, token);
    }
}

/* Another tool may have put the encoder's inputs in another order. */
static const qt_tensor *reorder_source(qt_arena *arena, const trial_set *set,
                                       const qt_tensor *source) {
    const qt_inputs *inputs = &set->chain.links[QT_ENCODER].inputs;
    qt_tensor *ordered = QT_NEW_ARRAY(arena, qt_tensor, inputs->count);
    for (const qt_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        ordered[input->index] = *qt_batch_input(set->request->reference[QT_ENCODER]->graph,
                                                &(qt_batch){source}, input->name);
    }
    return ordered;
}

static qt_status run_quantized(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    const trial_set *set = context;
    trial *self = &set->trials[index];
    qt_chain_state encoded = {scratch};
    qt_progress(index, set->count);
    QT_TRY(qt_chain_encode(&set->chain, reorder_source(scratch, set, self->answer.source), &encoded,
                           error));
    QT_TRY(qt_generate(self->arena, &set->chain, &encoded, &self->answer, self->logits.count,
                       &(qt_step_hook){score_step, self}, error));
    if (self->has_other_vocabulary) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: scores another number of tokens than %s",
                       set->request->quantized[QT_FIRST_STEP]->path,
                       set->request->reference[QT_FIRST_STEP]->path);
    }
    if (index >= EXAMPLES || !memchr(self->differs, true, QT_MIN(self->answer.rows, EXAMPLES))) {
        self->own_answer = self->answer;
        return QT_OK;
    }
    self->own_answer = qt_prompt_of(self->arena, &self->answer);
    return qt_generate(self->arena, &set->chain, &encoded, &self->own_answer,
                       steps_for(&self->answer), NULL, error);
}

static const char *text_of(qt_arena *arena, const qt_tokenizer *tokenizer, qt_token_ids ids) {
    if (tokenizer) {
        return qt_detokenize(arena, tokenizer, ids);
    }
    qt_text text = {.arena = arena};
    for (size_t index = 0; index < ids.count; index++) {
        qt_text_print(&text, "%s%d", index ? " " : "", ids.items[index]);
    }
    return qt_text_string(&text);
}

static const char *answer_text(qt_arena *arena, const qt_generation_request *request,
                               const qt_sequences *answer, size_t row) {
    qt_token_ids ids =
        qt_sequence_row(arena, answer, row, answer->prompt_length, qt_sequence_length(answer));
    size_t end = 0;
    while (end < ids.count && !qt_is_among(request->config->ends, ids.items[end])) {
        end++;
    }
    ids.count = end;
    return text_of(arena, request->tokenizer, ids);
}

static const char *prompt_text(qt_arena *arena, const qt_generation_request *request,
                               const qt_sequences *answer, size_t row) {
    if (!answer->source) {
        return text_of(arena, request->tokenizer,
                       qt_sequence_row(arena, answer, row, 0, answer->prompt_length));
    }
    const qt_tensor *source = qt_batch_input(request->reference[QT_ENCODER]->graph,
                                             &(qt_batch){answer->source}, "input_ids");
    qt_token_ids ids = {0};
    for (int64_t index = 0; source && index < qt_tensor_count(source); index++) {
        QT_PUSH(arena, ids, (int32_t)qt_tensor_integer(source, index));
    }
    return source ? text_of(arena, request->tokenizer, ids) : qt_copy_text(arena, answer->origin);
}

static void sum_up(qt_arena *arena, const trial_set *set, qt_generation *result) {
    const qt_generation_request *request = set->request;
    QT_VEC(qt_score) scores = {0};
    for (const trial *self = set->trials; self < set->trials + set->count; self++) {
        qt_error_stats_merge(&result->figures.error_stats, &self->errors);
        for (size_t row = 0; row < self->answer.rows; row++) {
            QT_PUSH(arena, scores, self->scores[row]);
            result->identical += !self->differs[row];
            if (result->examples.count < EXAMPLES) {
                QT_PUSH(arena, result->examples,
                        (qt_continuation){prompt_text(arena, request, &self->answer, row),
                                          answer_text(arena, request, &self->answer, row),
                                          answer_text(arena, request, &self->own_answer, row)});
            }
        }
    }
    result->answers = scores.count;
    result->figures.estimate = qt_estimate_fidelity(&result->spec, scores.items, scores.count);
    const qt_score *sum = &result->figures.estimate.sum;
    result->figures.top1 = (qt_agreement){(uint64_t)sum->items, (uint64_t)sum->agreed};
}

static qt_status set_up(qt_arena *arena, const qt_output_spec *spec, trial_set *set,
                        qt_error *error) {
    const qt_generation_request *request = set->request;
    qt_sequence_list prompts;
    QT_TRY(qt_prompts_of(arena, &set->chain, request->batches,
                         request->reference[QT_ENCODER] ? MOST_SOURCES : MOST_TEXTS, PROMPT_LENGTH,
                         &prompts, error));
    prompts = qt_prompts_together(arena, &set->chain, prompts);
    qt_arena *arenas = qt_arena_children(arena, prompts.count);
    set->count = prompts.count;
    set->trials = QT_NEW_ARRAY(arena, trial, prompts.count);
    for (size_t index = 0; index < prompts.count; index++) {
        const qt_sequences *prompt = &prompts.items[index];
        set->trials[index] = (trial){&arenas[index],
                                     spec,
                                     request->config->ends,
                                     qt_prompt_of(&arenas[index], prompt),
                                     .scores = QT_NEW_ARRAY(arena, qt_score, prompt->rows),
                                     .differs = QT_NEW_ARRAY(arena, bool, prompt->rows),
                                     .has_ended = QT_NEW_ARRAY(arena, bool, prompt->rows)};
    }
    return QT_OK;
}

qt_status qt_compare_generating(qt_arena *arena, const qt_generation_request *request,
                                qt_generation *result, qt_error *error) {
    QT_SCRATCH(scratch);
    trial_set set = {request};
    result->spec =
        qt_generator_spec(qt_logits_of(request->reference[QT_FIRST_STEP]->graph), request->qconfig);
    result->has_cache = request->reference[QT_LATER_STEPS];
    {
        QT_STAGE("generating with the float model", 0.5);
        QT_SCRATCH(weights); /* freed before the other chain's are packed */
        QT_TRY(qt_chain_create(&weights, request->reference, request->config, &set.chain, error));
        QT_TRY(set_up(&scratch, &result->spec, &set, error));
        QT_TRY(qt_parallel_try(set.count, run_reference, &set, error));
    }
    QT_STAGE("generating with the quantized model", 1);
    QT_TRY(qt_chain_create(&scratch, request->quantized, request->config, &set.chain, error));
    QT_TRY(qt_parallel_try(set.count, run_quantized, &set, error));
    sum_up(arena, &set, result);
    return QT_OK;
}
