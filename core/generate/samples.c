#include "core/generate/samples.h"

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/base/progress.h"
#include "core/base/threads.h"
#include "core/data/padding.h"
#include "core/ops/support/view.h"
#include "core/tensor/cast.h"

enum {
    KEPT_STEPS = 6, /* of an answer */
    /* At once: the weights are read once for all, but the cache grows with them. */
    SAMPLED_ROWS = 32,
    ROWS_WITHOUT_CACHE = 8,
};

static qt_status source_row(qt_arena *arena, const qt_batch *batch, int64_t row,
                            const qt_tensor **source, qt_error *error) {
    qt_tensor *inputs = qt_arena_tensors(arena, batch->input_count);
    *source = inputs;
    for (size_t index = 0; index < batch->input_count; index++) {
        const qt_tensor *input = &batch->inputs[index];
        qt_view view = qt_view_of(input);
        bool has_rows = input->shape.rank && input->shape.dims[0] == batch->inputs->shape.dims[0];
        QT_TRY(qt_view_collect(has_rows ? qt_view_slice(view, 0, row, 1, 1) : view, &inputs[index],
                               error));
    }
    return QT_OK;
}

static qt_token_ids text_row(qt_arena *arena, const qt_graph *graph, const qt_batch *batch,
                             int64_t row, size_t length) {
    const qt_tensor *ids = qt_batch_input(graph, batch, "input_ids");
    const bool *is_real = qt_padding_of(arena, graph, batch).is_real;
    qt_token_ids tokens = {0};
    int64_t width = ids->shape.dims[1];
    for (int64_t at = row * width; at < (row + 1) * width && tokens.count < length; at++) {
        if (!is_real || is_real[at]) {
            QT_PUSH(arena, tokens, (int32_t)qt_tensor_integer(ids, at));
        }
    }
    return tokens;
}

qt_status qt_prompts_of(qt_arena *arena, const qt_chain *chain, qt_batches batches, size_t most,
                        size_t length, qt_sequence_list *prompts, qt_error *error) {
    const qt_graph *decoder = chain->links[QT_FIRST_STEP].graph;
    bool has_encoder = chain->links[QT_ENCODER].graph;
    int32_t start = chain->config->decoder_start;
    start = start == QT_NO_ID ? chain->config->start : start;
    int64_t vocabulary = qt_decoder_traits_of(decoder).vocabulary;
    if (has_encoder && (start == QT_NO_ID || (vocabulary > 0 && start >= vocabulary))) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: needs one of its tokens as the decoder_start_token_id of a "
                       "generation_config.json or config.json beside it",
                       decoder->model->path);
    }
    size_t room = (size_t)chain->config->most_positions / 2;
    length = room ? QT_MIN(length, room) : length;
    *prompts = (qt_sequence_list){0};
    for (const qt_batch *batch = batches.items; batch < batches.items + batches.count; batch++) {
        const qt_tensor *lead =
            has_encoder ? batch->inputs : qt_batch_input(decoder, batch, "input_ids");
        for (int64_t row = 0; row < lead->shape.dims[0] && prompts->count < most; row++) {
            qt_sequences prompt = {.origin = batch->origin, .rows = 1};
            if (has_encoder) {
                QT_TRY(source_row(arena, batch, row, &prompt.source, error));
                QT_PUSH(arena, prompt.tokens, start);
            } else {
                prompt.tokens = text_row(arena, decoder, batch, row, length);
            }
            prompt.prompt_length = prompt.tokens.count;
            if (prompt.prompt_length) {
                QT_PUSH(arena, *prompts, prompt);
            }
        }
    }
    return QT_OK;
}

qt_sequence_list qt_prompts_together(qt_arena *arena, const qt_chain *chain,
                                     qt_sequence_list prompts) {
    if (!prompts.count || prompts.items->source ||
        !qt_decoder_traits_of(chain->links[QT_FIRST_STEP].graph).takes_many_rows) {
        return prompts;
    }
    qt_sequence_list list = {0};
    bool *is_taken = QT_NEW_ARRAY(arena, bool, prompts.count);
    for (size_t first = 0; first < prompts.count; first++) {
        size_t length = prompts.items[first].prompt_length;
        QT_VEC(const int32_t *) rows = {0};
        for (size_t index = first; index < prompts.count; index++) {
            if (!is_taken[index] && prompts.items[index].prompt_length == length) {
                QT_PUSH(arena, rows, prompts.items[index].tokens.items);
                is_taken[index] = true;
            }
        }
        qt_sequences group = {.rows = rows.count, .prompt_length = length};
        for (size_t index = 0; index < length * rows.count; index++) {
            QT_PUSH(arena, group.tokens, rows.items[index % rows.count][index / rows.count]);
        }
        if (rows.count) {
            QT_PUSH(arena, list, group);
        }
    }
    return list;
}

static void add_batch(qt_arena *arena, qt_batches *list, size_t input_count,
                      const qt_tensor *inputs, const char *origin) {
    qt_batch batch = {.inputs = inputs,
                      .input_count = input_count,
                      .position = {list->count},
                      .origin = origin,
                      .ordinal = list->count,
                      .samples = 1,
                      .first_sample = list->count};
    for (size_t index = 0; index < batch.input_count; index++) {
        batch.hash = qt_tensor_hash(batch.hash, &inputs[index]);
    }
    QT_PUSH(arena, *list, batch);
}

typedef QT_VEC(qt_tensor *) input_lists;

typedef struct {
    qt_arena *arena;
    size_t width;
    size_t first; /* position with a cache */
    input_lists steps;
} step_recorder;

static void record_step(void *context, const qt_generation_step *step) {
    step_recorder *recorder = context;
    if (step->position >= recorder->first) {
        qt_tensor *inputs = qt_arena_tensors(recorder->arena, recorder->width);
        for (size_t index = 0; index < recorder->width; index++) {
            inputs[index] = qt_tensor_share(&step->inputs[index]);
        }
        QT_PUSH(recorder->arena, recorder->steps, inputs);
    }
}

/* Evenly spaced. What all steps share, such as the encoder's keys, is held once. */
static input_lists keep_steps(qt_arena *arena, const step_recorder *recorder) {
    input_lists kept = {0};
    size_t count = QT_MIN(recorder->steps.count, KEPT_STEPS);
    for (size_t nth = 0; nth < count; nth++) {
        const qt_tensor *step =
            recorder->steps.items[(2 * nth + 1) * recorder->steps.count / (2 * count)];
        qt_tensor *inputs = qt_arena_tensors(arena, recorder->width);
        for (size_t index = 0; index < recorder->width; index++) {
            bool is_shared = nth && step[index].data == recorder->steps.items[0][index].data;
            inputs[index] = qt_tensor_share(is_shared ? &kept.items[0][index] : &step[index]);
            qt_tensor_hold(&inputs[index]);
        }
        QT_PUSH(arena, kept, inputs);
    }
    return kept;
}

typedef struct {
    const qt_chain *chain;
    qt_sequence_list prompts;
    qt_arena *arenas; /* by prompt, like the next two */
    qt_tensor **wholes;
    input_lists *steps;
} answering;

static qt_status answer(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    const answering *job = context;
    qt_arena *arena = &job->arenas[index];
    qt_sequences sequences = qt_prompt_of(scratch, &job->prompts.items[index]);
    qt_chain_state encoded = {scratch};
    const qt_link *later = &job->chain->links[QT_LATER_STEPS];
    step_recorder recorder = {scratch, later->inputs.count, sequences.prompt_length + 1};
    QT_TRY(qt_chain_encode(job->chain, sequences.source, &encoded, error));
    QT_TRY(qt_generate(scratch, job->chain, &encoded, &sequences,
                       sequences.source ? QT_LONGEST_ANSWER : KEPT_STEPS + 1,
                       later->graph ? &(qt_step_hook){record_step, &recorder} : NULL, error));
    job->steps[index] = keep_steps(arena, &recorder);
    qt_progress(index, job->prompts.count);
    return qt_inputs_without_cache(arena, job->chain, &encoded, &sequences,
                                   QT_MAX(qt_sequence_length(&sequences) - 1, 1),
                                   &job->wholes[index], error);
}

qt_status qt_answer_batches(qt_arena *arena, const qt_chain *chain, qt_sequence_list prompts,
                            qt_batches *first, qt_batches *later, qt_error *error) {
    answering job = {chain, prompts, qt_arena_children(arena, prompts.count),
                     QT_NEW_ARRAY(arena, qt_tensor *, prompts.count),
                     QT_NEW_ARRAY(arena, input_lists, prompts.count)};
    QT_TRY(qt_parallel_try(prompts.count, answer, &job, error));
    for (size_t index = 0; index < prompts.count; index++) {
        const char *origin = qt_format(arena, "the answer to %s", prompts.items[index].origin);
        add_batch(arena, first, chain->links[QT_FIRST_STEP].inputs.count, job.wholes[index],
                  origin);
        for (size_t step = 0; step < job.steps[index].count; step++) {
            add_batch(arena, later, chain->links[QT_LATER_STEPS].inputs.count,
                      job.steps[index].items[step], origin);
        }
    }
    return QT_OK;
}

/* The count of the values if none has that name and type. */
static size_t place_among(qt_values values, const char *name, qt_dtype dtype) {
    size_t place = 0;
    while (place < values.count && !(qt_equal(values.items[place]->name, name) &&
                                     values.items[place]->type.dtype == dtype)) {
        place++;
    }
    return place;
}

bool qt_share_answers(qt_arena *arena, const qt_graph *merged, qt_batches answers,
                      const qt_graph *half, qt_batches *list) {
    qt_values from = qt_graph_data_inputs(arena, merged);
    qt_values to = qt_graph_data_inputs(arena, half);
    size_t branch = place_among(from, "use_cache_branch", QT_BOOL);
    size_t *places = QT_NEW_ARRAY(arena, size_t, to.count);
    bool has_all = branch < from.count;
    for (size_t index = 0; index < to.count; index++) {
        places[index] = place_among(from, to.items[index]->name, to.items[index]->type.dtype);
        has_all &= places[index] < from.count;
    }
    bool takes_cache = qt_decoder_traits_of(half).takes_cache;
    for (size_t nth = 0; has_all && nth < answers.count; nth++) {
        const qt_batch *batch = &answers.items[nth];
        if (qt_tensor_integer(&batch->inputs[branch], 0) == takes_cache) {
            qt_tensor *inputs = qt_arena_tensors(arena, to.count);
            for (size_t index = 0; index < to.count; index++) {
                inputs[index] = qt_tensor_share(&batch->inputs[places[index]]);
            }
            add_batch(arena, list, to.count, inputs, batch->origin);
        }
    }
    return has_all;
}

static void show_progress(void *length, const qt_generation_step *step) {
    qt_progress(step->position, *(const size_t *)length);
}

/* From its start token a chat model writes only chats, so every other text opens at random. */
static int32_t opening_token(const qt_chain *chain, size_t text, bool needs_start) {
    int64_t vocabulary = qt_decoder_traits_of(chain->links[QT_FIRST_STEP].graph).vocabulary;
    int32_t start = chain->config->start;
    if (vocabulary <= 0 || (start != QT_NO_ID && (needs_start || text % 2 == 0))) {
        return QT_MAX(start, 0);
    }
    return (int32_t)(qt_hash_number(0, text) % (uint64_t)vocabulary);
}

static qt_status add_texts(qt_arena *arena, const qt_chain *chain, const qt_sequences *texts,
                           qt_batches *batches, qt_error *error) {
    size_t length = qt_sequence_length(texts);
    for (size_t row = 0; row < texts->rows; row++) {
        qt_sequences one = {.rows = 1, .tokens = qt_sequence_row(arena, texts, row, 0, length)};
        qt_tensor *inputs = NULL;
        QT_TRY(qt_inputs_without_cache(arena, chain, NULL, &one, length, &inputs, error));
        add_batch(arena, batches, chain->links[QT_FIRST_STEP].inputs.count, inputs,
                  qt_format(arena, "sampled text %zu", batches->count + 1));
    }
    return QT_OK;
}

qt_status qt_sample_text(qt_arena *arena, const qt_chain *chain, size_t count, size_t length,
                         bool needs_start, qt_batches *batches, qt_error *error) {
    bool takes_many = qt_decoder_traits_of(chain->links[QT_FIRST_STEP].graph).takes_many_rows;
    size_t rows = chain->links[QT_LATER_STEPS].graph ? SAMPLED_ROWS : ROWS_WITHOUT_CACHE;
    for (*batches = (qt_batches){0}; batches->count < count;) {
        size_t left = count - batches->count;
        qt_sequences texts = {.rows = takes_many ? QT_MIN(rows, left) : 1,
                              .prompt_length = 1,
                              .seed = qt_hash_number(1, batches->count) | 1};
        QT_STAGE(NULL, (double)texts.rows / (double)left);
        for (size_t row = 0; row < texts.rows; row++) {
            QT_PUSH(arena, texts.tokens, opening_token(chain, batches->count + row, needs_start));
        }
        QT_TRY(qt_generate(arena, chain, NULL, &texts, length - 1,
                           &(qt_step_hook){show_progress, &length}, error));
        QT_TRY(add_texts(arena, chain, &texts, batches, error));
    }
    return QT_OK;
}
