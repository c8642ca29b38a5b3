/* Most normalizers are replacements by a pattern. */
#include "core/base/checked.h"
#include "core/tokenizer/pattern.h"

#include <stdlib.h>
#include <unicase.h>
#include <uninorm.h>
#include <unistr.h>

enum {
    MAX_GROWTH = 32, /* NFKD can make a text 11 times as long */
    DOTTED_CAPITAL_I = 0x130,
};

/* One of the first three is set; with none, it lowers the case. */
typedef struct {
    const qt_token_pattern *pattern;
    uninorm_t form;
    const qt_charsmap *charsmap;
    qt_bytes content; /* in place of each match */
    bool surrounds;   /* or on both sides of it */
} normalizing_step;

struct qt_normalizer {
    QT_VEC(normalizing_step) steps;
};

typedef struct {
    qt_arena *arena;
    qt_normalizer *normalizer;
    qt_error *error;
} normalizer_reader;

static qt_status add_replacement(const normalizer_reader *reader, const char *source,
                                 const char *content, bool surrounds) {
    normalizing_step step = {.content = qt_json_bytes(reader->arena, content),
                             .surrounds = surrounds};
    QT_TRY(qt_compile_token_pattern(reader->arena, source, &step.pattern, reader->error));
    QT_PUSH(reader->arena, reader->normalizer->steps, step);
    return QT_OK;
}

static qt_status add_step(const normalizer_reader *reader, normalizing_step step) {
    QT_PUSH(reader->arena, reader->normalizer->steps, step);
    return QT_OK;
}

static qt_status read_bert(const normalizer_reader *reader, const cJSON *step) {
    static const char ideographs[] =
        "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}"
        "\\x{2a700}-\\x{2b81f}\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]";
    bool lowers = qt_member_flag(step, "lowercase", true);
    if (qt_member_flag(step, "clean_text", true)) {
        QT_TRY(add_replacement(reader, qt_bert_controls, "", false));
        QT_TRY(add_replacement(reader, "\\s(?<! )", " ", false));
    }
    if (qt_member_flag(step, "handle_chinese_chars", true)) {
        QT_TRY(add_replacement(reader, ideographs, " ", true));
    }
    if (qt_member_flag(step, "strip_accents", lowers)) {
        add_step(reader, (normalizing_step){.form = UNINORM_NFD});
        QT_TRY(add_replacement(reader, qt_bert_marks, "", false));
    }
    return lowers ? add_step(reader, (normalizing_step){0}) : QT_OK;
}

static qt_status read_strip(const normalizer_reader *reader, const cJSON *step) {
    if (qt_member_flag(step, "strip_left", true)) {
        QT_TRY(add_replacement(reader, "\\A\\s+", "", false));
    }
    return qt_member_flag(step, "strip_right", true)
               ? add_replacement(reader, "(?<!\\s)\\s++\\z", "", false)
               : QT_OK;
}

static qt_status read_step(const normalizer_reader *reader, const cJSON *step) {
    const char *type = qt_member_text(step, "type", "");
    const char *const names[] = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase"};
    const uninorm_t forms[] = {UNINORM_NFC, UNINORM_NFD, UNINORM_NFKC, UNINORM_NFKD, NULL};
    for (size_t index = 0; index < QT_LENGTH(names); index++) {
        if (qt_equal(type, names[index])) {
            return add_step(reader, (normalizing_step){.form = forms[index]});
        }
    }
    normalizing_step made = {0};
    if (qt_equal(type, "Replace")) {
        made.content = qt_json_bytes(reader->arena, qt_member_text(step, "content", ""));
        QT_TRY(qt_read_token_pattern(reader->arena, step, &made.pattern, reader->error));
        return add_step(reader, made);
    }
    if (qt_equal(type, "Precompiled")) {
        QT_TRY(qt_read_charsmap(reader->arena, qt_member_text(step, "precompiled_charsmap", ""),
                                &made.charsmap, reader->error));
        return add_step(reader, made);
    }
    if (qt_equal(type, "Prepend")) {
        return add_replacement(reader, "\\A", qt_member_text(step, "prepend", ""), false);
    }
    if (qt_equal(type, "StripAccents")) {
        return add_replacement(reader, qt_combining_marks, "", false);
    }
    if (qt_equal(type, "Strip")) {
        return read_strip(reader, step);
    }
    return qt_equal(type, "BertNormalizer") ? read_bert(reader, step)
                                            : qt_unknown_part("normalizer", type, reader->error);
}

qt_status qt_read_normalizer(qt_arena *arena, const cJSON *stage, const qt_normalizer **normalizer,
                             qt_error *error) {
    normalizer_reader reader = {arena, QT_NEW(arena, qt_normalizer), error};
    *normalizer = reader.normalizer;
    qt_json_steps steps = {0};
    QT_TRY(qt_list_steps(arena, stage, "normalizers", &steps, error));
    for (size_t index = 0; index < steps.count; index++) {
        QT_TRY(read_step(&reader, steps.items[index]));
    }
    return QT_OK;
}

typedef struct {
    const normalizing_step *step;
    qt_text out;
    size_t limit;
} normalizing;

static qt_status check_growth(const normalizing *work, qt_error *error) {
    return work->out.length <= work->limit
               ? QT_OK
               : QT_FAIL(error, QT_UNSUPPORTED,
                         "the tokenizer's normalizer makes the text over %d times as long",
                         MAX_GROWTH);
}

static qt_status replace_segment(void *context, qt_bytes segment, bool is_match, qt_error *error) {
    normalizing *work = context;
    const normalizing_step *step = work->step;
    qt_bytes first = is_match ? step->content : segment;
    qt_text_add(&work->out, first.data, first.size);
    if (is_match && step->surrounds) {
        qt_text_add(&work->out, segment.data, segment.size);
        qt_text_add(&work->out, first.data, first.size);
    }
    return check_growth(work, error);
}

/* Each character alone, so that a final sigma is none. */
static void lower_case(qt_bytes text, qt_text *out) {
    for (size_t at = 0; at < text.size;) {
        ucs4_t code = 0;
        at += (size_t)u8_mbtouc(&code, text.data + at, text.size - at);
        uint8_t bytes[4];
        qt_text_add(out, bytes, (size_t)u8_uctomb(bytes, uc_tolower(code), sizeof bytes));
        if (code == DOTTED_CAPITAL_I) {
            qt_text_print(out, "\u0307");
        }
    }
}

static qt_status apply_form(uninorm_t form, qt_bytes text, qt_text *out, qt_error *error) {
    size_t length = 0;
    uint8_t *normal = u8_normalize(form, text.data, text.size, NULL, &length);
    if (!normal) {
        return QT_FAIL(error, QT_SYSTEM_FAILED, "out of memory");
    }
    qt_text_add(out, normal, length);
    free(normal);
    return QT_OK;
}

qt_status qt_normalize_text(qt_arena *arena, const qt_normalizer *normalizer, qt_bytes *text,
                            qt_error *error) {
    size_t limit = MAX_GROWTH * (text->size + 1);
    for (size_t index = 0; text->size && index < normalizer->steps.count; index++) {
        const normalizing_step *step = &normalizer->steps.items[index];
        normalizing work = {step, {.arena = arena}, limit};
        if (step->pattern) {
            QT_TRY(qt_each_segment(step->pattern, *text, replace_segment, &work, error));
        } else if (step->form) {
            QT_TRY(apply_form(step->form, *text, &work.out, error));
        } else if (step->charsmap) {
            qt_apply_charsmap(step->charsmap, *text, limit, &work.out);
        } else {
            lower_case(*text, &work.out);
        }
        QT_TRY(check_growth(&work, error));
        *text = (qt_bytes){(const uint8_t *)qt_text_string(&work.out), work.out.length};
    }
    return QT_OK;
}
