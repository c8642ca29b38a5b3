#include "core/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* A message opens with the place and ends with the cause, so a long one loses its middle. */
static void keep_ending(qt_error *error, size_t length, const char *format, va_list arguments) {
    const size_t kept = sizeof error->message / 4;
    char *whole = malloc(length + 1);
    if (whole) {
        vsnprintf(whole, length + 1, format, arguments);
        snprintf(error->message + kept, sizeof error->message - kept, "...%s",
                 whole + length - kept);
        free(whole);
    }
}

void qt_error_set(qt_error *error, const char *format, ...) {
    qt_error fresh; /* the arguments may point into the old message */
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof fresh.message) {
        va_start(arguments, format);
        keep_ending(&fresh, (size_t)length, format, arguments);
        va_end(arguments);
    }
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
