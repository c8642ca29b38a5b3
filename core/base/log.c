#include "core/base/log.h"

#include "core/base/checked.h"
#include "core/base/map.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    qt_verbosity verbosity;
    qt_arena arena;
    qt_map said;
    qt_strings warnings;
    qt_strings notes;
    const char *subject;
    bool bar_shown;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .verbosity = QT_NORMAL};

typedef struct {
    const char *label;
    const char *colour;
    qt_verbosity shown_from;
    qt_strings *kept_in;
} message_kind;

void qt_log_set_verbosity(qt_verbosity verbosity) {
    state.verbosity = verbosity;
}

void qt_log_set_subject(const char *subject) {
    state.subject = subject;
}

static void erase_bar(void) {
    if (state.bar_shown) {
        fputs("\r\033[K", stderr);
        state.bar_shown = false;
    }
}

/* Records the message if its kind is kept. False if it has been given before. */
static bool is_news(const message_kind *kind, const char *message) {
    if (!kind->kept_in) {
        return true;
    }
    if (qt_map_get(&state.said, message)) {
        return false;
    }
    char *kept = qt_copy_text(&state.arena, message);
    qt_map_put(&state.said, &state.arena, kept, kept);
    QT_PUSH(&state.arena, *kind->kept_in, kept);
    return true;
}

static void say(const message_kind *kind, const char *format, va_list arguments) {
    QT_SCRATCH(scratch);
    const char *message = qt_format_list(&scratch, format, arguments);
    if (state.subject && kind->kept_in && !strstr(message, state.subject)) {
        message = qt_format(&scratch, "%s: %s", state.subject, message);
    }
    pthread_mutex_lock(&state.lock);
    if (is_news(kind, message) && state.verbosity >= kind->shown_from) {
        erase_bar();
        const char *refusal = getenv("NO_COLOR");
        bool coloured = isatty(STDERR_FILENO) && !(refusal && *refusal);
        fprintf(stderr, "qtool: %s%s%s%s\n", coloured ? kind->colour : "", kind->label,
                coloured ? "\033[0m" : "", qt_printable(&scratch, message));
    }
    pthread_mutex_unlock(&state.lock);
}

#define SAY(format, ...)                                                                           \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        say(&(message_kind){__VA_ARGS__}, format, arguments);                                      \
        va_end(arguments);                                                                         \
    } while (0)

void qt_log_error(const char *format, ...) {
    SAY(format, "error: ", "\033[1;31m", QT_QUIET, NULL);
}

void qt_warn(const char *format, ...) {
    SAY(format, "warning: ", "\033[1;33m", QT_QUIET, &state.warnings);
}

void qt_note(const char *format, ...) {
    SAY(format, "note: ", "\033[1m", QT_NORMAL, &state.notes);
}

void qt_log_detail(const char *format, ...) {
    SAY(format, "", "", QT_VERBOSE, NULL);
}

const qt_strings *qt_log_warnings(void) {
    return &state.warnings;
}

const qt_strings *qt_log_notes(void) {
    return &state.notes;
}

void qt_log_status(const char *format, ...) {
    SAY(format, "", "", QT_NORMAL, NULL);
}

void qt_log_bar(const char *line) {
    pthread_mutex_lock(&state.lock);
    erase_bar();
    if (line && state.verbosity != QT_QUIET) {
        fputs(line, stderr);
        state.bar_shown = true;
    }
    pthread_mutex_unlock(&state.lock);
}
