#include "core/data/records/text.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/inputs/samples.h"
#include "core/data/listing.h"

#include <pthread.h>

struct qt_lazy_tokenizer {
    const char *path;
    pthread_mutex_t lock;
    qt_arena arena;
    const qt_tokenizer *tokenizer;
    qt_status status;
    qt_error error;
};

static void release_tokenizer(void *object) {
    struct qt_lazy_tokenizer *lazy = object;
    qt_arena_free(&lazy->arena);
    pthread_mutex_destroy(&lazy->lock);
}

void qt_attach_tokenizer(qt_arena *arena, qt_inputs *inputs) {
    const qt_data_request *request = &inputs->request;
    const char *path = request->options->text.tokenizer;
    path = path ? path : qt_find_beside(arena, request->model_path, "tokenizer.json");
    if (path) {
        inputs->tokenizer = QT_NEW(arena, struct qt_lazy_tokenizer);
        inputs->tokenizer->path = path;
        pthread_mutex_init(&inputs->tokenizer->lock, NULL);
        qt_arena_defer(arena, release_tokenizer, inputs->tokenizer);
    }
}

qt_status qt_tokenizer_for(const qt_inputs *inputs, const qt_tokenizer **tokenizer,
                           qt_error *error) {
    struct qt_lazy_tokenizer *lazy = inputs->tokenizer;
    if (!lazy) {
        return QT_FAIL(error, QT_BAD_INPUT, "has text, which " QT_NEEDS_TOKENIZER);
    }
    pthread_mutex_lock(&lazy->lock);
    if (!lazy->tokenizer && lazy->status == QT_OK) {
        lazy->status = qt_tokenizer_read(&lazy->arena, lazy->path, &lazy->tokenizer, &lazy->error);
    }
    pthread_mutex_unlock(&lazy->lock);
    *tokenizer = lazy->tokenizer;
    return lazy->tokenizer ? QT_OK : QT_FAIL(error, lazy->status, "%s", lazy->error.message);
}

const char *qt_tokenizer_in_use(const qt_inputs *inputs) {
    return inputs->tokenizer && inputs->tokenizer->tokenizer ? inputs->tokenizer->path : NULL;
}

const char *qt_text_column(const qt_inputs *inputs, size_t index) {
    const qt_strings *given = &inputs->request.options->text.columns;
    if (given->count) {
        return index < given->count ? given->items[index] : NULL;
    }
    return index ? "text_pair" : "text";
}

static qt_status find_ids(const qt_inputs *inputs, const qt_input **input, qt_error *error) {
    const char *name = inputs->request.options->text.input;
    *input = name ? NULL : qt_input_find(inputs, "input_ids");
    return *input ? QT_OK : qt_input_choose(inputs, name, "data.text.input", input, error);
}

qt_status qt_fixed_row_length(const qt_inputs *inputs, size_t *length, qt_error *error) {
    const qt_input *input = NULL;
    QT_TRY(find_ids(inputs, &input, error));
    int64_t size = qt_input_size(input, -1);
    *length = (size_t)(size == QT_UNKNOWN ? inputs->request.options->tokens.length : size);
    return QT_OK;
}

size_t qt_longest_row(const qt_inputs *inputs, const qt_tokenizer *tokenizer) {
    qt_row_lengths lengths = qt_row_lengths_of(tokenizer);
    size_t stated = lengths.most ? lengths.most : lengths.longest;
    size_t positions = inputs->most_positions;
    return stated && positions ? QT_MIN(stated, positions) : stated + positions;
}

static qt_status put_row(const qt_input *input, qt_token_ids row, size_t length, int64_t padding,
                         qt_batch_draft *sample, qt_error *error) {
    qt_tensor *tensor = &sample->tensors[input->index];
    QT_TRY(qt_tensor_create(tensor, QT_INT64, QT_SHAPE((int64_t)length), error));
    for (size_t at = 0; at < length; at++) {
        ((int64_t *)tensor->data)[at] = at < row.count ? row.items[at] : padding;
    }
    return qt_convert_for(input, tensor, error);
}

qt_status qt_put_tokens(const qt_inputs *inputs, const qt_token_ids *texts, size_t count,
                        qt_batch_draft *sample, qt_error *error) {
    const qt_tokenizer *tokenizer = NULL;
    const qt_input *ids = NULL;
    size_t fixed = 0;
    QT_TRY(qt_tokenizer_for(inputs, &tokenizer, error));
    QT_TRY(find_ids(inputs, &ids, error));
    QT_TRY(qt_fixed_row_length(inputs, &fixed, error));
    qt_row_lengths lengths = qt_row_lengths_of(tokenizer);
    size_t most = fixed ? fixed : qt_longest_row(inputs, tokenizer);
    qt_token_row row = qt_make_row(sample->arena, tokenizer, texts, count, most);
    if (!row.ids.count) {
        return QT_FAIL(error, QT_BAD_INPUT, "has a text without tokens; leave it out");
    }
    size_t wanted = texts[0].count + (count > 1 ? texts[1].count : 0);
    if (most && wanted + qt_special_token_count(tokenizer, count) > most) {
        qt_note("input '%s': longer texts are cut to %zu tokens, %s", ids->name, most,
                fixed                            ? "the fixed length of a row"
                : most == inputs->most_positions ? "for which the model's config has positions"
                                                 : "as the tokenizer says");
    }
    size_t padded =
        inputs->most_positions ? QT_MIN(lengths.padded, inputs->most_positions) : lengths.padded;
    size_t length = fixed ? fixed : QT_MAX(row.ids.count, padded);
    int64_t pad_id = inputs->request.options->tokens.pad_id;
    int64_t real = (int64_t)QT_MIN(row.ids.count, length);
    sample->lengths = qt_arena_copy(sample->arena, &real, 1, sizeof real);
    QT_TRY(put_row(ids, row.ids, length, pad_id ? pad_id : lengths.pad_id, sample, error));
    const qt_input *types = qt_input_find(inputs, "token_type_ids");
    return types && types != ids ? put_row(types, row.types, length, 0, sample, error) : QT_OK;
}

qt_status qt_put_texts(const qt_inputs *inputs, const qt_bytes *texts, size_t count,
                       qt_batch_draft *sample, qt_error *error) {
    const qt_tokenizer *tokenizer = NULL;
    QT_TRY(qt_tokenizer_for(inputs, &tokenizer, error));
    qt_token_ids ids[2] = {0};
    for (size_t index = 0; index < count; index++) {
        QT_TRY(qt_tokenize(sample->arena, tokenizer, texts[index], &ids[index], error));
    }
    return qt_put_tokens(inputs, ids, count, sample, error);
}
