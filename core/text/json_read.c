#include "core/text/json_read.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/text/encoding.h"
#include "core/text/number.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    MAX_PARTS = 1 << 23 /* cJSON takes 80 bytes for each */
};

/* Markdown's fence around pasted JSON counts as one. */
static bool skip_comment(qt_cursor *cursor) {
    char first = qt_peek(cursor, 0);
    if (first == '#' || first == '`' || (first == '/' && qt_peek(cursor, 1) == '/')) {
        while (!qt_ends_line(qt_peek(cursor, 0))) {
            qt_advance(cursor);
        }
        return true;
    }
    if (first != '/' || qt_peek(cursor, 1) != '*') {
        return false;
    }
    cursor->at += 2;
    for (char byte = 1; byte && (byte != '*' || qt_peek(cursor, 0) != '/');) {
        byte = qt_advance(cursor);
    }
    qt_advance(cursor);
    return true;
}

char qt_json_next(qt_cursor *cursor) {
    while (isspace((uint8_t)qt_peek(cursor, 0)) ? qt_advance(cursor) : skip_comment(cursor)) {
    }
    return qt_peek(cursor, 0);
}

static bool is_in_word(char byte) {
    return isalnum((uint8_t)byte) || byte == '.' || byte == '-' || byte == '+';
}

/* Moves past a string, a word or one byte. */
static void skip_token(qt_cursor *cursor) {
    char first = qt_advance(cursor);
    if (first == '"') {
        for (char byte = 0; byte != '"' && !qt_ends_line(qt_peek(cursor, 0));) {
            byte = qt_advance(cursor);
            if (byte == '\\' && !qt_ends_line(qt_peek(cursor, 0))) {
                qt_advance(cursor);
            }
        }
    }
    while (is_in_word(first) && is_in_word(qt_peek(cursor, 0))) {
        qt_advance(cursor);
    }
}

qt_json_size qt_json_skip(qt_cursor *cursor, bool by_line) {
    qt_json_size size = {0};
    size_t line = cursor->line;
    int64_t depth = 0;
    char byte = qt_peek(cursor, 0);
    bool is_stray = byte != '{' && byte != '[';
    do {
        depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
        size.depth = QT_MAX(size.depth, depth);
        size.parts += byte == ',' || byte == '[' || byte == '{';
        skip_token(cursor);
        byte = qt_json_next(cursor);
    } while (byte && (depth > 0 || (by_line && is_stray)) && !(by_line && cursor->line != line));
    return size;
}

static bool is_word(qt_bytes token, const char *word) {
    return token.size == strlen(word) && memcmp(token.data, word, token.size) == 0;
}

/* cJSON would end a string at an escaped NUL. */
static const char LONG_NUL[] = "\xC0\x80";

static void add_token(qt_text *text, qt_bytes token) {
    static const char escape[] = "\\u0000";
    const size_t length = strlen(escape);
    size_t done = 0;
    for (size_t at = 0; at + length <= token.size; at += token.data[at] == '\\' ? 2 : 1) {
        if (memcmp(token.data + at, escape, length) == 0) {
            qt_text_add(text, token.data + done, at - done);
            qt_text_add(text, LONG_NUL, strlen(LONG_NUL));
            done = at + length;
        }
    }
    qt_text_add(text, token.data + done, token.size - done);
}

qt_status qt_json_read_object(qt_arena *arena, const char *path, size_t max_bytes,
                              const cJSON **object, qt_error *error) {
    const char *text = NULL;
    QT_TRY(qt_refuse_stream(path, error));
    QT_TRY(qt_read_text(arena, path, max_bytes, &text, error));
    qt_cursor cursor = {qt_bytes_of(text), .line = 1};
    *object = NULL;
    if (qt_json_next(&cursor)) {
        QT_TRY(qt_json_parse(arena, path, &cursor, false, object, error));
    }
    return !qt_json_next(&cursor) && cJSON_IsObject(*object)
               ? QT_OK
               : QT_FAIL(error, QT_BAD_INPUT, "%s: is not one JSON object", path);
}

qt_bytes qt_json_bytes(qt_arena *arena, const char *string) {
    uint8_t *bytes = QT_NEW_ARRAY(arena, uint8_t, strlen(string) + 1);
    size_t size = 0;
    for (; *string; size++) {
        bool is_nul = *string == *LONG_NUL;
        bytes[size] = is_nul ? 0 : (uint8_t)*string;
        string += is_nul && string[1] ? 2 : 1;
    }
    return (qt_bytes){bytes, size};
}

/* Standard JSON for the tokens before `end`, each on the line where it was. */
static qt_text standardize(qt_arena *arena, qt_cursor cursor, size_t end) {
    qt_text text = {.arena = arena};
    size_t line = cursor.line;
    cursor.text.size = end;
    for (char previous = 0; qt_json_next(&cursor);) {
        for (; line < cursor.line; line++) {
            qt_text_add(&text, "\n", 1);
        }
        qt_bytes token = {cursor.text.data + cursor.at};
        skip_token(&cursor);
        token.size = (size_t)(cursor.text.data + cursor.at - token.data);
        char first = (char)token.data[0];
        char next = qt_json_next(&cursor);
        if (is_word(token, "NaN") || is_word(token, "Infinity") || is_word(token, "-Infinity")) {
            qt_text_print(&text, "\"%.*s\"", (int)token.size, (const char *)token.data);
        } else if (first != ',' || (next != ']' && next != '}')) {
            qt_text_add(&text, " ", is_in_word(previous) && is_in_word(first));
            add_token(&text, token);
        }
        previous = first;
    }
    return text;
}

static void delete_tree(void *tree) {
    cJSON_Delete(tree);
}

static qt_status not_json(const char *path, size_t line, const char *text, const char *place,
                          qt_error *error) {
    for (; text < place; text++) {
        line += *text == '\n';
    }
    size_t shown = strcspn(place, "\n");
    return QT_FAIL(error, QT_BAD_INPUT,
                   "%s:%zu: is not valid JSON at '%.*s'; check its commas, brackets and double "
                   "quotes, and that it is not cut short",
                   path, line, (int)QT_MIN(shown, 20), place);
}

qt_status qt_json_parse(qt_arena *arena, const char *path, qt_cursor *cursor, bool by_line,
                        const cJSON **value, qt_error *error) {
    qt_cursor start = *cursor;
    qt_json_size size = qt_json_skip(cursor, by_line);
    if (size.depth > CJSON_NESTING_LIMIT) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s:%zu: JSON is nested past the limit of %d; check its brackets", path,
                       start.line, CJSON_NESTING_LIMIT);
    }
    if (size.parts > MAX_PARTS) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s:%zu: one JSON value has more than %d parts; write JSON Lines with one "
                       "sample on each line, or an .npz",
                       path, start.line, MAX_PARTS);
    }
    QT_SCRATCH(scratch);
    qt_text standard = standardize(&scratch, start, cursor->at);
    const char *text = qt_text_string(&standard);
    const char *place = text;
    cJSON *tree = cJSON_ParseWithOpts(text, &place, true);
    qt_arena_defer(arena, delete_tree, tree);
    *value = tree;
    return tree ? QT_OK : not_json(path, start.line, text, place, error);
}

bool qt_json_number(const cJSON *value, double *number) {
    if (cJSON_IsString(value)) {
        char *end = NULL;
        *number = strtod(value->valuestring, &end);
        return end != value->valuestring && !*end && !strpbrk(value->valuestring, "xX(");
    }
    *number = cJSON_IsNumber(value) ? value->valuedouble : cJSON_IsTrue(value);
    return cJSON_IsNumber(value) || cJSON_IsBool(value);
}
