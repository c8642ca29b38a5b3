#include "core/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void qt_error_set(qt_error *error, const char *format, ...) {
    qt_error fresh; /* the arguments may point into the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *error = fresh;
}

void qt_error_prefix(qt_error *error, const char *format, ...) {
    char place[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    qt_error_set(error, "%s: %s", place, error->message);
}
