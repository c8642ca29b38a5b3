#include "core/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct qt_token_pattern {
    pcre2_code *code;
};

/* PCRE2's \s takes in U+180E, and its \w leaves out marks. */
static const char *class_for(char letter) {
    switch (letter) {
    case 's':
    case 'S':
        return "\\t-\\r\\x{85}\\p{Z}";
    case 'w':
    case 'W':
        return "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{200c}\\x{200d}\\x{24b6}-\\x{24e9}";
    default:
        return NULL;
    }
}

static qt_bytes with_classes_spelled_out(qt_arena *arena, qt_bytes source) {
    qt_text out = {.arena = arena};
    bool is_in_class = false;
    for (size_t at = 0; at < source.size;) {
        const char *here = (const char *)source.data + at;
        size_t length = *here == '\\' && at + 1 < source.size ? 2 : 1;
        const char *members = length == 2 ? class_for(here[1]) : NULL;
        bool is_negated = members && here[1] < 'a';
        if (members && !is_in_class) {
            qt_text_print(&out, "[%s%s]", is_negated ? "^" : "", members);
        } else if (members && !is_negated) {
            qt_text_print(&out, "%s", members);
        } else {
            qt_text_add(&out, here, length);
        }
        is_in_class = *here == '[' || (is_in_class && *here != ']');
        at += length;
    }
    return (qt_bytes){(const uint8_t *)qt_text_string(&out), out.length};
}

static void free_code(void *code) {
    pcre2_code_free(code);
}

static qt_status compile(qt_arena *arena, qt_bytes source, bool is_literal,
                         const qt_token_pattern **pattern, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_bytes text = is_literal ? source : with_classes_spelled_out(&scratch, source);
    uint32_t options =
        is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    int cause = 0;
    qt_token_pattern *made = QT_NEW(arena, qt_token_pattern);
    made->code =
        pcre2_compile(text.data, text.size, PCRE2_UTF | options, &cause, &(PCRE2_SIZE){0}, NULL);
    if (!made->code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(cause, message, sizeof message);
        return QT_FAIL(error, QT_UNSUPPORTED, "qtool cannot use the pattern '%.80s': %s",
                       (const char *)source.data, (const char *)message);
    }
    qt_arena_defer(arena, free_code, made->code);
    pcre2_jit_compile(made->code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    *pattern = made;
    return QT_OK;
}

qt_status qt_compile_token_pattern(qt_arena *arena, const char *source,
                                   const qt_token_pattern **pattern, qt_error *error) {
    return compile(arena, qt_bytes_of(source), false, pattern, error);
}

qt_status qt_read_token_pattern(qt_arena *arena, const cJSON *step,
                                const qt_token_pattern **pattern, qt_error *error) {
    const char *literal = qt_member_text(qt_member(step, "pattern"), "String", NULL);
    const char *source = qt_member_text(qt_member(step, "pattern"), "Regex", literal);
    source = qt_member_text(qt_member(qt_member(step, "pattern"), "Regex"), "pattern", source);
    if (!source) {
        return QT_FAIL(error, QT_BAD_INPUT, "a %.40s lacks its pattern",
                       qt_member_text(step, "type", ""));
    }
    return compile(arena, qt_json_bytes(arena, source), source == literal, pattern, error);
}

static qt_status visit_matches(const qt_token_pattern *pattern, pcre2_match_data *match,
                               qt_bytes text, qt_segment_sink *sink, void *context,
                               qt_error *error) {
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(match);
    size_t at = 0;
    for (uint32_t options = 0; at < text.size; options = PCRE2_NOTEMPTY_ATSTART) {
        int result = pcre2_match(pattern->code, text.data, text.size, at,
                                 PCRE2_NO_UTF_CHECK | options, match, NULL);
        if (result == PCRE2_ERROR_NOMATCH) {
            return sink(context, qt_span(text, at, text.size), false, error);
        }
        if (result < 0 || found[0] < at || found[1] < found[0] || (options && found[1] == at)) {
            return QT_FAIL(error, QT_UNSUPPORTED,
                           "a pattern of the tokenizer is too costly on this text; give token ids");
        }
        if (found[0] > at) {
            QT_TRY(sink(context, qt_span(text, at, found[0]), false, error));
        }
        at = found[1];
        QT_TRY(sink(context, qt_span(text, found[0], at), true, error));
    }
    return QT_OK;
}

qt_status qt_each_segment(const qt_token_pattern *pattern, qt_bytes text, qt_segment_sink *sink,
                          void *context, qt_error *error) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!match) {
        return QT_FAIL(error, QT_SYSTEM_FAILED, "out of memory");
    }
    qt_status status = visit_matches(pattern, match, text, sink, context, error);
    pcre2_match_data_free(match);
    return status;
}
