/* JSON as people write it: with comments, commas after the last item, and Python's NaN and
 * Infinity. Values are found without parsing, so a file need not be in memory as a whole. */
#ifndef QT_TEXT_JSON_READ_H
#define QT_TEXT_JSON_READ_H

#include "core/text/cursor.h"

#include <cJSON.h>

/* Moves past blanks and comments, and returns the byte there. */
char qt_json_next(qt_cursor *cursor);

typedef struct {
    size_t parts; /* roughly */
    int64_t depth;
} qt_json_size;

/* Moves past one value, valid or not. Where values stand one on each line, `by_line` keeps one
 * that is left open from taking the next with it. */
qt_json_size qt_json_skip(qt_cursor *cursor, bool by_line);

/* Parses the value at the cursor into the arena, and moves past it. Messages name path and line. */
qt_status qt_json_parse(qt_arena *arena, const char *path, qt_cursor *cursor, bool by_line,
                        const cJSON **value, qt_error *error);

/* The same for a file that holds one object. */
qt_status qt_json_read_object(qt_arena *arena, const char *path, size_t max_bytes,
                              const cJSON **object, qt_error *error);

/* A copy of a string of the parsed value. There a NUL is held as the bytes C0 80, and here as
 * itself. */
qt_bytes qt_json_bytes(qt_arena *arena, const char *string);

/* A number, a truth value, or a string that holds a decimal number, NaN or Infinity. */
bool qt_json_number(const cJSON *value, double *number);

#endif
