/* Each step splits a piece by a pattern or rewrites it, and hands the result to the next. */
#include "core/base/checked.h"
#include "core/tokenizer/pattern.h"

#include <unistr.h>

typedef enum {
    REMOVED,
    ISOLATED,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    CONTIGUOUS,
} match_behavior;

typedef struct {
    const qt_token_pattern *pattern; /* NULL for a step that rewrites */
    match_behavior behavior;
    bool inverts;
    qt_bytes prefix; /* for a piece that lacks it */
    bool prefixes_first_only;
    qt_bytes space; /* what stands for one, if anything */
    bool spells_bytes;
} splitting_step;

struct qt_pre_tokenizer {
    QT_VEC(splitting_step) steps;
};

typedef struct {
    qt_arena *arena;
    qt_pre_tokenizer *pre_tokenizer;
    qt_error *error;
    bool has_byte_level;
} splitter_reader;

static const char GPT2_WORDS[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static void add_step(const splitter_reader *reader, splitting_step step) {
    QT_PUSH(reader->arena, reader->pre_tokenizer->steps, step);
}

static qt_status add_split(const splitter_reader *reader, const char *source,
                           match_behavior behavior, bool inverts) {
    splitting_step step = {.behavior = behavior, .inverts = inverts};
    QT_TRY(qt_compile_token_pattern(reader->arena, source, &step.pattern, reader->error));
    add_step(reader, step);
    return QT_OK;
}

static qt_status read_behavior(const cJSON *step, match_behavior *behavior, qt_error *error) {
    static const char *const names[] = {"Removed", "Isolated", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = qt_member_text(step, "behavior", "Isolated");
    for (size_t index = 0; index < QT_LENGTH(names); index++) {
        if (qt_equal(name, names[index])) {
            *behavior = (match_behavior)index;
            return QT_OK;
        }
    }
    return qt_unknown_part("behavior", name, error);
}

static qt_status read_byte_level(splitter_reader *reader, const cJSON *step) {
    if (reader->has_byte_level) { /* each would double the text */
        return qt_unknown_part("pre_tokenizer", "ByteLevel after ByteLevel", reader->error);
    }
    reader->has_byte_level = true;
    if (qt_member_flag(step, "add_prefix_space", true)) {
        add_step(reader, (splitting_step){.prefix = qt_bytes_of(" ")});
    }
    if (qt_member_flag(step, "use_regex", true)) {
        QT_TRY(add_split(reader, GPT2_WORDS, ISOLATED, false));
    }
    add_step(reader, (splitting_step){.spells_bytes = true});
    return QT_OK;
}

static qt_status add_metaspace(const splitter_reader *reader, const cJSON *step, const char *scheme,
                               ucs4_t *code) {
    qt_bytes space = qt_json_bytes(reader->arena, qt_member_text(step, "replacement", "\u2581"));
    if (!space.size || (size_t)u8_mbtouc(code, space.data, space.size) != space.size) {
        return QT_FAIL(reader->error, QT_BAD_INPUT, "a Metaspace's replacement is one character");
    }
    if (!qt_is_one_of(scheme, (const char *[]){"always", "first", "never", NULL})) {
        return qt_unknown_part("prepend_scheme", scheme, reader->error);
    }
    add_step(reader, (splitting_step){.space = space});
    if (!qt_equal(scheme, "never")) {
        add_step(reader, (splitting_step){.prefix = space,
                                          .prefixes_first_only = qt_equal(scheme, "first")});
    }
    return QT_OK;
}

static qt_status read_metaspace(const splitter_reader *reader, const cJSON *step) {
    const char *scheme = qt_member_flag(step, "add_prefix_space", true)
                             ? qt_member_text(step, "prepend_scheme", "always")
                             : "never";
    ucs4_t code = 0;
    QT_TRY(add_metaspace(reader, step, scheme, &code));
    const char *source = qt_format(reader->arena, "\\x{%x}", code);
    return qt_member_flag(step, "split", true) ? add_split(reader, source, MERGED_WITH_NEXT, false)
                                               : QT_OK;
}

static qt_status read_piece_normalizer(const splitter_reader *reader, const cJSON *root) {
    const cJSON *step = qt_member(root, "piece_normalizer");
    const char *type = qt_member_text(step, "type", "");
    if (qt_equal(type, "PrefixSpace")) {
        add_step(reader, (splitting_step){.prefix = qt_bytes_of(" ")});
        return QT_OK;
    }
    if (!qt_equal(type, "Metaspace")) {
        return step ? qt_unknown_part("piece_normalizer", type, reader->error) : QT_OK;
    }
    const char *scheme = qt_member_text(step, "prepend", "always");
    const char *blanks = qt_member_text(step, "whitespace_match", "only_space");
    if (qt_equal(blanks, "any_unicode") && qt_equal(scheme, "always") &&
        qt_member(root, "pre_tokenizer")) {
        QT_TRY(add_split(reader, "\\s+", REMOVED, false));
    } else if (!qt_equal(blanks, "only_space")) {
        return qt_unknown_part("use of whitespace_match", blanks, reader->error);
    }
    return add_metaspace(reader, step, scheme, &(ucs4_t){0});
}

static qt_status read_step(splitter_reader *reader, const cJSON *step) {
    const char *type = qt_member_text(step, "type", "");
    splitting_step made = {.inverts = qt_member_flag(step, "invert", false)};
    QT_TRY(read_behavior(step, &made.behavior, reader->error));
    if (qt_equal(type, "Split")) {
        QT_TRY(qt_read_token_pattern(reader->arena, step, &made.pattern, reader->error));
        add_step(reader, made);
        return QT_OK;
    }
    if (qt_equal(type, "WhitespaceSplit") || qt_equal(type, "BertPreTokenizer")) {
        QT_TRY(add_split(reader, "\\s+", REMOVED, false));
        return *type == 'B' ? add_split(reader, qt_bert_punctuation, ISOLATED, false) : QT_OK;
    }
    if (qt_equal(type, "Punctuation")) {
        return add_split(reader, qt_bert_punctuation, made.behavior, false);
    }
    if (qt_equal(type, "Whitespace")) {
        return add_split(reader, "\\w+|[^\\w\\s]+", REMOVED, true);
    }
    if (qt_equal(type, "Digits")) {
        bool parts_digits = qt_member_flag(step, "individual_digits", false);
        return add_split(reader, "\\p{N}", parts_digits ? ISOLATED : CONTIGUOUS, false);
    }
    if (qt_equal(type, "ByteLevel")) {
        return read_byte_level(reader, step);
    }
    return qt_equal(type, "Metaspace") ? read_metaspace(reader, step)
                                       : qt_unknown_part("pre_tokenizer", type, reader->error);
}

qt_status qt_read_pre_tokenizer(qt_arena *arena, const cJSON *root,
                                const qt_pre_tokenizer **pre_tokenizer, qt_error *error) {
    splitter_reader reader = {arena, QT_NEW(arena, qt_pre_tokenizer), error};
    *pre_tokenizer = reader.pre_tokenizer;
    qt_json_steps steps = {0};
    QT_TRY(read_piece_normalizer(&reader, root));
    QT_TRY(qt_list_steps(arena, qt_member(root, "pre_tokenizer"), "pretokenizers", &steps, error));
    for (size_t index = 0; index < steps.count; index++) {
        QT_TRY(read_step(&reader, steps.items[index]));
    }
    if (qt_member_flag(qt_member(root, "model"), "byte_level", false)) {
        add_step(&reader, (splitting_step){.spells_bytes = true});
    }
    return QT_OK;
}

typedef struct {
    const qt_pre_tokenizer *pre_tokenizer;
    qt_text *buffers; /* by step */
    qt_word_sink *sink;
    void *context;
} word_stream;

/* One piece on its way through a step that splits. */
typedef struct {
    const word_stream *stream;
    size_t step;
    const uint8_t *opening; /* where the sample starts, if in this piece */
    qt_bytes pending;
    bool was_match;
} split_piece;

static qt_status pass_on(const word_stream *stream, size_t index, qt_bytes piece, bool is_first,
                         qt_error *error);

static qt_status flush(const split_piece *work, qt_error *error) {
    const splitting_step *step = &work->stream->pre_tokenizer->steps.items[work->step];
    return work->was_match && step->behavior == REMOVED
               ? QT_OK
               : pass_on(work->stream, work->step + 1, work->pending,
                         work->pending.data == work->opening, error);
}

static qt_status take_segment(void *context, qt_bytes segment, bool is_match, qt_error *error) {
    split_piece *work = context;
    const splitting_step *step = &work->stream->pre_tokenizer->steps.items[work->step];
    is_match ^= step->inverts;
    bool joins = step->behavior == MERGED_WITH_PREVIOUS ? is_match && !work->was_match
                 : step->behavior == MERGED_WITH_NEXT
                     ? work->was_match && !is_match
                     : step->behavior == CONTIGUOUS && is_match == work->was_match;
    if (joins) {
        work->pending.size += segment.size;
    } else {
        QT_TRY(flush(work, error));
        work->pending = segment;
    }
    work->was_match = is_match;
    return QT_OK;
}

/* GPT-2 moves the bytes that Latin-1 does not show to U+0100 and up, in their order. */
uint32_t qt_spelling_of_byte(uint8_t byte) {
    return byte <= 0x20                   ? 0x100U + byte
           : byte >= 0x7F && byte <= 0xA0 ? 0x121U + byte - 0x7F
           : byte == 0xAD                 ? 0x143U
                                          : byte;
}

static void add_spelled_byte(qt_text *out, uint8_t byte) {
    uint8_t bytes[2];
    qt_text_add(out, bytes, (size_t)u8_uctomb(bytes, qt_spelling_of_byte(byte), sizeof bytes));
}

static void rewrite(const splitting_step *step, qt_bytes piece, bool is_first, qt_text *out) {
    qt_bytes prefix = step->prefix;
    if (prefix.size && (is_first || !step->prefixes_first_only) &&
        (piece.size < prefix.size || memcmp(piece.data, prefix.data, prefix.size) != 0)) {
        qt_text_add(out, prefix.data, prefix.size);
    }
    for (size_t at = 0; at < piece.size; at++) {
        if (step->spells_bytes) {
            add_spelled_byte(out, piece.data[at]);
        } else if (step->space.size && piece.data[at] == ' ') {
            qt_text_add(out, step->space.data, step->space.size);
        } else {
            qt_text_add(out, piece.data + at, 1);
        }
    }
}

static qt_status pass_on(const word_stream *stream, size_t index, qt_bytes piece, bool is_first,
                         qt_error *error) {
    if (!piece.size) {
        return QT_OK;
    }
    if (index == stream->pre_tokenizer->steps.count) {
        stream->sink(stream->context, piece);
        return QT_OK;
    }
    const splitting_step *step = &stream->pre_tokenizer->steps.items[index];
    if (step->pattern) {
        split_piece work = {stream, index, is_first ? piece.data : NULL, {piece.data}};
        QT_TRY(qt_each_segment(step->pattern, piece, take_segment, &work, error));
        return flush(&work, error);
    }
    qt_text *out = &stream->buffers[index];
    out->length = 0;
    rewrite(step, piece, is_first, out);
    return pass_on(stream, index + 1, (qt_bytes){(const uint8_t *)out->data, out->length}, is_first,
                   error);
}

qt_status qt_split_words(const qt_pre_tokenizer *pre_tokenizer, qt_bytes text, bool is_first,
                         qt_word_sink *sink, void *context, qt_error *error) {
    QT_SCRATCH(scratch);
    word_stream stream = {
        pre_tokenizer, QT_NEW_ARRAY(&scratch, qt_text, pre_tokenizer->steps.count), sink, context};
    for (size_t index = 0; index < pre_tokenizer->steps.count; index++) {
        stream.buffers[index].arena = &scratch;
    }
    return pass_on(&stream, 0, text, is_first, error);
}
