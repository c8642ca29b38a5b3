/* Thompson's method: compile to steps, and follow all paths through them at once. */
#include "core/qconfig/regex.h"

#include "core/base/checked.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    MAX_STEPS = 1024, /* with counted repeats written out */
    MAX_DEPTH = 32,
    ENDLESS = -1,
};

typedef struct {
    bool has[256];
} byte_set;

typedef struct {
    enum {
        TAKE,
        FORK, /* both to the next step and by `offset` */
        JUMP,
        AT_START,
        AT_END,
    } action;
    int offset; /* relative, so that steps can be copied */
    const byte_set *bytes;
} step;

struct qt_regex {
    QT_VEC(step) steps;
};

typedef struct {
    qt_arena *arena;
    qt_error *error;
    const char *at;
    qt_regex *regex;
} compiler;

#define MISTAKE(c, ...) QT_FAIL((c)->error, QT_BAD_USAGE, __VA_ARGS__)

static int here(const compiler *c) {
    return (int)c->regex->steps.count;
}

static qt_status emit(compiler *c, const step *steps, int count) {
    if (here(c) + count > MAX_STEPS) {
        return MISTAKE(c, "it is too long, or repeats too much");
    }
    for (int index = 0; index < count; index++) {
        QT_PUSH(c->arena, c->regex->steps, steps[index]);
    }
    return QT_OK;
}

/* Removes the steps from `start` on, and returns a copy. */
static const step *take_back(compiler *c, int start) {
    size_t count = (size_t)(here(c) - start);
    c->regex->steps.count = (size_t)start;
    return count ? qt_arena_copy(c->arena, c->regex->steps.items + start, count, sizeof(step))
                 : NULL;
}

static bool skip(compiler *c, const char *text) {
    bool found = qt_starts_with(c->at, text);
    c->at += found ? strlen(text) : 0;
    return found;
}

static bool is_in_class(int letter, int byte) {
    if (letter == 'w') {
        return isalnum(byte) || byte == '_' || byte >= 0x80;
    }
    return letter == 'd' ? isdigit(byte) : isspace(byte);
}

/* One character, or a class such as \d. `*single` gets the character, or -1. */
static qt_status add_member(compiler *c, byte_set *set, int *single) {
    bool is_escaped = skip(c, "\\");
    int letter = (uint8_t)*c->at;
    if (!letter) {
        return MISTAKE(c, "%s", is_escaped ? "it ends with a backslash" : "a ] is missing");
    }
    c->at++;
    *single = is_escaped && isalnum(letter) ? -1 : letter;
    if (*single < 0 && !strchr("dwsDWS", letter)) {
        return MISTAKE(c, "\\%c is not supported", letter);
    }
    for (int byte = 0; byte < 256; byte++) {
        set->has[byte] |=
            *single < 0 ? is_in_class(tolower(letter), byte) == !isupper(letter) : byte == letter;
    }
    return QT_OK;
}

static qt_status read_brackets(compiler *c, byte_set *set) {
    bool is_negated = skip(c, "^");
    do {
        int low = 0;
        int high = 0;
        if (qt_starts_with(c->at, "[:")) {
            return MISTAKE(c, "[:classes:] are not supported; write \\d, \\w or a range");
        }
        QT_TRY(add_member(c, set, &low));
        if (!qt_starts_with(c->at, "-]") && skip(c, "-")) {
            QT_TRY(add_member(c, set, &high));
            if (low < 0 || high < low) {
                return MISTAKE(c, "a range must run from one character up to another");
            }
            memset(set->has + low, true, (size_t)(high - low));
        }
    } while (!skip(c, "]"));
    for (int byte = 0; byte < 256; byte++) {
        set->has[byte] ^= is_negated;
    }
    return QT_OK;
}

static qt_status compile_choice(compiler *c, int depth);

static qt_status compile_group(compiler *c, int depth) {
    if (!skip(c, "?:") && *c->at == '?') {
        return MISTAKE(c, "look-arounds and flags are not supported");
    }
    if (depth == MAX_DEPTH) {
        return MISTAKE(c, "it is nested more than %d deep", MAX_DEPTH);
    }
    QT_TRY(compile_choice(c, depth + 1));
    return skip(c, ")") ? QT_OK : MISTAKE(c, "a ) is missing");
}

static qt_status compile_atom(compiler *c, int depth) {
    if (skip(c, "(")) {
        return compile_group(c, depth);
    }
    if (*c->at == '^' || *c->at == '$') {
        return emit(c, &(step){*c->at++ == '^' ? AT_START : AT_END}, 1);
    }
    if (strchr("*+?{", *c->at)) {
        return MISTAKE(c, "%c has nothing to repeat; .* stands for any text", *c->at);
    }
    byte_set *set = QT_NEW(c->arena, byte_set);
    if (skip(c, ".")) {
        memset(set->has, true, sizeof set->has);
    } else {
        QT_TRY(skip(c, "[") ? read_brackets(c, set) : add_member(c, set, &(int){0}));
    }
    return emit(c, &(step){TAKE, .bytes = set}, 1);
}

static int read_count(compiler *c, int fallback) {
    if (!isdigit((uint8_t)*c->at)) {
        return fallback;
    }
    char *end = NULL;
    long count = strtol(c->at, &end, 10);
    c->at = end;
    return (int)QT_MIN(count, MAX_STEPS + 1);
}

static qt_status read_bounds(compiler *c, int *least, int *most) {
    char sign = *c->at++;
    *least = sign == '+';
    *most = sign == '?' ? 1 : ENDLESS;
    if (sign == '{') {
        *least = read_count(c, 0);
        *most = skip(c, ",") ? read_count(c, ENDLESS) : *least;
        if (!skip(c, "}") || (*most != ENDLESS && *most < *least)) {
            return MISTAKE(c, "a count is written {2} or {2,4}");
        }
    }
    skip(c, "?"); /* laziness does not change what matches */
    return QT_OK;
}

static qt_status compile_repeat(compiler *c, int start) {
    int least = 0;
    int most = 0;
    QT_TRY(read_bounds(c, &least, &most));
    int length = here(c) - start;
    const step *body = take_back(c, start);
    for (int copy = 0; copy < (most == ENDLESS ? least + 1 : most); copy++) {
        QT_TRY(emit(c, &(step){FORK, length + 1 + (most == ENDLESS)}, copy >= least));
        QT_TRY(emit(c, body, length));
    }
    return emit(c, &(step){JUMP, -length - 1}, most == ENDLESS);
}

static qt_status compile_choice(compiler *c, int depth) {
    int start = here(c);
    while (*c->at && *c->at != '|' && *c->at != ')') {
        int atom = here(c);
        QT_TRY(compile_atom(c, depth));
        QT_TRY(*c->at && strchr("*+?{", *c->at) ? compile_repeat(c, atom) : QT_OK);
    }
    if (!skip(c, "|")) {
        return QT_OK;
    }
    int length = here(c) - start;
    const step *first = take_back(c, start);
    QT_TRY(emit(c, &(step){FORK, length + 2}, 1));
    QT_TRY(emit(c, first, length));
    int jump = here(c);
    QT_TRY(emit(c, &(step){JUMP}, 1));
    QT_TRY(compile_choice(c, depth));
    c->regex->steps.items[jump].offset = here(c) - jump;
    return QT_OK;
}

qt_status qt_regex_compile(qt_arena *arena, const char *source, const qt_regex **regex,
                           qt_error *error) {
    compiler c = {arena, error, source, QT_NEW(arena, qt_regex)};
    if (strlen(source) > MAX_STEPS) {
        return MISTAKE(&c, "it is longer than %d bytes", MAX_STEPS);
    }
    QT_TRY(compile_choice(&c, 0));
    *regex = c.regex;
    return *c.at ? MISTAKE(&c, "a ( is missing") : QT_OK;
}

/* The steps that wait for the byte at `at`. The one past the last stands for success. */
typedef struct {
    const char *text;
    const char *at;
    int count;
    int waiting[MAX_STEPS + 1];
    bool is_reached[MAX_STEPS + 1];
} frontier;

static void reach(const qt_regex *regex, frontier *f, int index) {
    if (f->is_reached[index]) {
        return;
    }
    f->is_reached[index] = true;
    if ((size_t)index == regex->steps.count) {
        return;
    }
    const step *s = &regex->steps.items[index];
    if (s->action == TAKE) {
        f->waiting[f->count++] = index;
    }
    if (s->action == FORK || s->action == JUMP) {
        reach(regex, f, index + s->offset);
    }
    if (s->action == FORK || (s->action == AT_START && f->at == f->text) ||
        (s->action == AT_END && !*f->at)) {
        reach(regex, f, index + 1);
    }
}

static void begin(const qt_regex *regex, frontier *f, const char *text, const char *at) {
    f->text = text;
    f->at = at;
    f->count = 0;
    memset(f->is_reached, false, regex->steps.count + 1);
}

bool qt_regex_matches(const qt_regex *regex, const char *text) {
    frontier both[2];
    frontier *now = both;
    begin(regex, now, text, text);
    reach(regex, now, 0);
    while (*now->at && now->count) {
        frontier *next = now == both ? both + 1 : both;
        begin(regex, next, text, now->at + 1);
        for (int index = 0; index < now->count; index++) {
            if (regex->steps.items[now->waiting[index]].bytes->has[(uint8_t)*now->at]) {
                reach(regex, next, now->waiting[index] + 1);
            }
        }
        now = next;
    }
    return !*now->at && now->is_reached[regex->steps.count];
}
