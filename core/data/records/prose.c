/* Plain text: a sample for each line, or windows over the whole. A long line is cut into windows.
 */
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/inputs/samples.h"
#include "core/data/records/text.h"
#include "core/text/encoding.h"
#include "core/text/number.h"

enum {
    MAX_PROSE_BYTES = 1 << 26,
    USUAL_WINDOW = 256,
    BYTES_PER_TOKEN = 8, /* more than most text has */
    SPARE_TOKENS = 1024, /* those near a cut may differ from the whole text's */
};

typedef struct {
    size_t first; /* of the file's tokens */
    size_t count;
    size_t line; /* or 0 */
} token_window;

typedef struct {
    qt_source *source;
    const qt_tokenizer *tokenizer;
    size_t room;   /* in a window, beside the special tokens */
    size_t wanted; /* windows, past which --max-feeds reads none */
    qt_token_ids ids;
    QT_VEC(token_window) windows;
} prose_reader;

/* Of enough of the text to give `count` tokens, or of all of it. */
static qt_status tokenize_start(qt_arena *arena, const qt_tokenizer *tokenizer, qt_bytes text,
                                size_t count, qt_token_ids *ids, qt_error *error) {
    count += SPARE_TOKENS;
    for (size_t size = count * BYTES_PER_TOKEN;; size *= 2) {
        while (size < text.size && text.data[size] != ' ' && text.data[size] != '\n') {
            size++;
        }
        ids->count = 0;
        QT_TRY(qt_tokenize(arena, tokenizer, (qt_bytes){text.data, QT_MIN(size, text.size)}, ids,
                           error));
        if (size >= text.size || ids->count >= count) {
            return QT_OK;
        }
    }
}

static qt_status add_windows(prose_reader *reader, qt_bytes text, size_t line, qt_error *error) {
    qt_arena *arena = &reader->source->arena;
    QT_SCRATCH(scratch);
    qt_token_ids ids = {0};
    size_t needed = QT_MIN(reader->wanted * reader->room, text.size);
    QT_TRY(tokenize_start(&scratch, reader->tokenizer, text, needed, &ids, error));
    for (size_t at = 0; at < ids.count; at++) {
        if (at % reader->room == 0) {
            QT_PUSH(arena, reader->windows,
                    (token_window){reader->ids.count, QT_MIN(reader->room, ids.count - at), line});
        }
        QT_PUSH(arena, reader->ids, ids.items[at]);
    }
    return QT_OK;
}

static qt_status add_lines(prose_reader *reader, const char *text, qt_error *error) {
    for (size_t number = 1; *text && reader->windows.count < reader->wanted; number++) {
        qt_bytes line = {(const uint8_t *)text, strcspn(text, "\n")};
        if (qt_trim(line).size) {
            QT_TRY(add_windows(reader, line, number, error));
        }
        text += line.size + (text[line.size] != '\0');
    }
    return QT_OK;
}

static qt_status read_window(void *context, uint64_t index, qt_batch_draft *sample,
                             qt_error *error) {
    const prose_reader *reader = context;
    token_window window = reader->windows.items[index];
    sample->line = window.line;
    qt_token_ids ids = {reader->ids.items + window.first, window.count};
    return qt_put_tokens(reader->source->inputs, &ids, 1, sample, error);
}

static qt_status choose_room(prose_reader *reader, qt_error *error) {
    const qt_inputs *inputs = reader->source->inputs;
    size_t fixed = 0;
    QT_TRY(qt_fixed_row_length(inputs, &fixed, error));
    size_t usual = fixed ? fixed : qt_row_lengths_of(reader->tokenizer).most;
    size_t given = (size_t)inputs->request.options->text.window;
    size_t window = given ? given : usual ? usual : USUAL_WINDOW;
    size_t most = fixed ? fixed : qt_longest_row(inputs, reader->tokenizer);
    window = most ? QT_MIN(window, most) : window;
    size_t special = qt_special_token_count(reader->tokenizer, 1);
    if (window <= special) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "a window of %zu tokens has no room beside the special ones", window);
    }
    reader->room = window - special;
    return QT_OK;
}

static size_t count_wanted(const qt_inputs *inputs) {
    uint64_t batches = inputs->request.max_batches;
    int64_t rows = 1;
    for (size_t index = 0; index < inputs->count; index++) {
        rows = QT_MAX(rows, qt_input_size(&inputs->items[index], 0));
    }
    return batches && batches < MAX_PROSE_BYTES / (uint64_t)rows ? batches * (size_t)rows
                                                                 : MAX_PROSE_BYTES;
}

qt_status qt_open_prose(qt_source *source, qt_error *error) {
    prose_reader *reader = QT_NEW(&source->arena, prose_reader);
    reader->source = source;
    reader->wanted = count_wanted(source->inputs);
    QT_TRY(qt_tokenizer_for(source->inputs, &reader->tokenizer, error));
    QT_TRY(choose_room(reader, error));
    QT_SCRATCH(scratch);
    const char *text = NULL;
    QT_TRY(qt_read_text(&scratch, source->path, MAX_PROSE_BYTES, &text, error));
    const char *split = source->inputs->request.options->text.split;
    bool by_line = split ? qt_equal(split, "lines") : qt_closes_texts(reader->tokenizer);
    if (!split) {
        qt_note("text is read %s; data.text.split changes that",
                by_line ? "a line at a time" : "in windows that run across lines");
    }
    QT_TRY(by_line ? add_lines(reader, text, error)
                   : add_windows(reader, qt_bytes_of(text), 0, error));
    qt_serve_samples(source, &(qt_samples){reader->windows.count, .fills_batch = true,
                                           .context = reader, .read = read_window});
    return QT_OK;
}
