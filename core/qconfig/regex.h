/* Regular expressions in the syntax that Python users write, over bytes, without look-arounds or
 * back-references. Time is at most the length of the text times that of the expression, whereas the
 * C library can take minutes to compile a short one. */
#ifndef QT_QCONFIG_REGEX_H
#define QT_QCONFIG_REGEX_H

#include "core/base/text.h"

typedef struct qt_regex qt_regex;

/* The arena owns it. */
qt_status qt_regex_compile(qt_arena *arena, const char *source, const qt_regex **regex,
                           qt_error *error);

/* Whether it matches the whole text. */
bool qt_regex_matches(const qt_regex *regex, const char *text);

#endif
