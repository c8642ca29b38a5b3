/* Strings: building, comparing, and making users' text safe to show. Results live in the arena. */
#ifndef QT_BASE_TEXT_H
#define QT_BASE_TEXT_H

#include "core/base/error.h"
#include "core/base/memory.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Borrowed bytes. */
typedef struct {
    const uint8_t *data;
    size_t size;
} qt_bytes;

typedef QT_VEC(const char *) qt_strings;

static inline bool qt_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

bool qt_starts_with(const char *text, const char *start);
/* Ignores the case of ASCII letters. */
bool qt_has_ending(const char *path, const char *ending);
/* `list` ends with NULL. */
bool qt_is_one_of(const char *text, const char *const *list);

char *qt_copy_text(qt_arena *arena, const char *text) QT_NEVER_NULL;
char *qt_copy_span(qt_arena *arena, const char *start, size_t length) QT_NEVER_NULL;
char *qt_format(qt_arena *arena, const char *format, ...) QT_PRINTF(2, 3) QT_NEVER_NULL;
char *qt_format_list(qt_arena *arena, const char *format, va_list arguments) QT_NEVER_NULL;
char *qt_join(qt_arena *arena, const qt_strings *parts, const char *separator) QT_NEVER_NULL;

/* Growing text. Start with `{.arena = arena}`. */
typedef struct {
    qt_arena *arena;
    char *data; /* ends with a NUL once anything has been added */
    size_t length;
    size_t capacity;
} qt_text;

void qt_text_add(qt_text *text, const void *bytes, size_t size);
void qt_text_print(qt_text *text, const char *format, ...) QT_PRINTF(2, 3);
/* Never NULL. */
const char *qt_text_string(const qt_text *text);

/* The length of the valid UTF-8 character at `text`, or 0. */
size_t qt_utf8_decode(const char *text, uint32_t *code_point);
/* Whether a character steers a terminal, ends a line or reorders text. */
bool qt_is_control(uint32_t code);
/* Valid UTF-8 on one line: control characters and stray bytes become escapes such as \x1b. */
const char *qt_printable(qt_arena *arena, const char *text);

/* A count of bytes, written as 12000000, 12 MB, 12M or 12MiB in any case; NaN if it is not one. */
double qt_parse_size(const char *text);

/* The candidate that is fewest edits from `word`, ignoring case; NULL if there are none. */
const char *qt_nearest(const char *word, const char *const *candidates, size_t count);

#endif
