#include "core/qconfig/pattern.h"

#include "core/base/checked.h"

#include <ctype.h>
#include <fnmatch.h>
#include <regex.h>
#include <stdlib.h>
#include <strings.h>

/* regcomp writes out counted repeats, and needs memory for the square of the result. */
enum {
    MOST_LENGTH = 4096
};

struct qt_pattern {
    const char *glob; /* NULL for a regular expression */
    regex_t regex;
};

/* Python's classes, outside brackets and inside them. */
static const struct {
    char letter;
    const char *outside;
    const char *inside;
} classes[] = {
    {'d', "[0-9]", "0-9"}, {'w', "[[:alnum:]_]", "[:alnum:]_"}, {'s', "[ \t]", " \t"},
    {'D', "[^0-9]", NULL}, {'W', "[^[:alnum:]_]", NULL},        {'S', "[^ \t]", NULL},
};

/* NULL for an escape that POSIX cannot express. */
static const char *translate_escape(qt_arena *arena, char letter, bool in_brackets) {
    for (size_t index = 0; index < QT_LENGTH(classes); index++) {
        if (classes[index].letter == letter) {
            return in_brackets ? classes[index].inside : classes[index].outside;
        }
    }
    if (!letter || isalnum((unsigned char)letter)) {
        return NULL;
    }
    if (in_brackets) {
        return qt_format(arena, "[.%c.]", letter);
    }
    return qt_format(arena, "%s%c", strchr("^.[$()|*+?{\\", letter) ? "\\" : "", letter);
}

/* From the syntax that Python users write to POSIX's extended one. */
static qt_status translate(const char *source, qt_text *out, qt_error *error) {
    bool in_brackets = false;
    for (const char *at = source; *at; at++) {
        if (*at == '\\') {
            const char *text = translate_escape(out->arena, *++at, in_brackets);
            if (!text) {
                return QT_FAIL(error, QT_BAD_USAGE, "\\%.1s is not supported", at);
            }
            qt_text_print(out, "%s", text);
            continue;
        }
        qt_text_add(out, at, 1);
        in_brackets = in_brackets ? *at != ']' : *at == '[';
        if (!in_brackets && qt_starts_with(at, "(?:")) {
            at += 2;
        } else if (!in_brackets && qt_starts_with(at, "(?")) {
            return QT_FAIL(error, QT_BAD_USAGE, "look-arounds and flags are not supported");
        } else if (!in_brackets && strchr("*+?}", *at) && at[1] == '?') {
            at++; /* laziness does not change what matches */
        }
    }
    return QT_OK;
}

/* The length of the group at `*at` with its repeats written out, up to just past the limit. */
static size_t expanded_length(const char **at, int depth) {
    size_t length = 0;
    size_t last = 0; /* of what a repeat would apply to */
    while (**at && (**at != ')' || depth == 0) && length <= MOST_LENGTH) {
        char letter = *(*at)++;
        size_t added = 1;
        if (letter == '{') {
            char *end = NULL;
            size_t count = strtoul(*at, &end, 10);
            size_t upper = *end == ',' ? strtoul(end + 1, &end, 10) : 0;
            added = last * QT_MIN(QT_MAX(count, upper), (size_t)MOST_LENGTH);
            *at = end + (*end == '}');
        } else if (letter == '+') {
            added = last;
        } else if (letter == '(') {
            added = depth < 32 ? expanded_length(at, depth + 1) + 1 : MOST_LENGTH + 1;
            *at += **at == ')';
        } else if (letter == '\\' || letter == '[') {
            *at += letter == '[' ? strcspn(*at, "]") : 0;
            *at += **at != '\0';
        }
        length += added;
        last = strchr("{+*?", letter) ? last + added : added;
    }
    return length;
}

static void free_regex(void *regex) {
    regfree(regex);
}

static qt_status compile_regex(qt_arena *arena, const char *source, regex_t *regex,
                               qt_error *error) {
    qt_text posix = {.arena = arena};
    QT_TRY(translate(source, &posix, error));
    const char *text = qt_text_string(&posix);
    const char *at = text;
    if (expanded_length(&at, 0) > MOST_LENGTH) {
        return QT_FAIL(error, QT_BAD_USAGE, "it is too long, or repeats too much");
    }
    if (*text != '^' && !qt_has_ending(text, "$")) {
        text = qt_format(arena, "^(%s)$", text);
    }
    int code = regcomp(regex, text, REG_EXTENDED | REG_NOSUB);
    if (code != 0) {
        regerror(code, regex, error->message, sizeof error->message);
        return QT_BAD_USAGE;
    }
    qt_arena_defer(arena, free_regex, regex);
    return QT_OK;
}

qt_status qt_pattern_compile(qt_arena *arena, const char *key, const qt_pattern **pattern,
                             qt_error *error) {
    bool is_regex = strncasecmp(key, "re:", 3) == 0;
    *pattern = NULL;
    if (!is_regex && !strpbrk(key, "*?[")) {
        return QT_OK;
    }
    qt_pattern *made = QT_NEW(arena, qt_pattern);
    made->glob = is_regex ? NULL : key;
    if (is_regex && compile_regex(arena, key + 3 + strspn(key + 3, " "), &made->regex, error)) {
        qt_error_prefix(error, "bad regular expression '%.200s'", key + 3);
        return QT_BAD_USAGE;
    }
    *pattern = made;
    return QT_OK;
}

bool qt_pattern_matches(const qt_pattern *pattern, const char *name) {
    if (pattern->glob) {
        return fnmatch(pattern->glob, name, 0) == 0;
    }
    return regexec(&pattern->regex, name, 0, NULL, 0) == 0;
}
