#include "core/measure/label_rows.h"

#include "core/base/checked.h"
#include "core/data/encoding.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_BYTES = 256 << 20,
    MOST_HEADING_LINES = 20,
    LONGEST_PATH = 4096,
    ABSENT = -1,
};

/* In order of preference, in lower case and without spaces or punctuation. */
static const char *const LABEL_HEADINGS[] = {"labelid", "classid", "classindex", "label", "labels",
                                             "class",   "target",  "category",   "y",     NULL};
static const char *const FILE_HEADINGS[] = {"file",  "filename",  "filepath",  "path",
                                            "image", "imagename", "imagepath", NULL};

typedef struct {
    char separator; /* ' ' splits at the last run of spaces; 0 does not split */
    int label;
    int file;
} layout;

static bool is_blank(char letter) {
    return letter == ' ' || letter == '\t';
}

static const char *trimmed(qt_arena *arena, const char *text, size_t length) {
    static const char no_break_space[] = "\xc2\xa0";
    for (bool changed = true; changed && length;) {
        size_t front = is_blank(*text) ? 1 : length > 1 && !memcmp(text, no_break_space, 2) ? 2 : 0;
        text += front;
        length -= front;
        size_t back = length && is_blank(text[length - 1])                          ? 1
                      : length > 1 && !memcmp(text + length - 2, no_break_space, 2) ? 2
                                                                                    : 0;
        length -= back;
        changed = front || back;
    }
    return qt_copy_span(arena, text, length);
}

/* Leaves `*at` on the separator or the end. */
static const char *read_cell(qt_arena *arena, const char **at, char separator) {
    qt_text cell = {.arena = arena};
    const char *next = *at + strspn(*at, " ");
    bool is_quoted = *next == '"';
    for (next += is_quoted; *next && (is_quoted || *next != separator); next++) {
        if (is_quoted && *next == '"' && next[1] != '"') {
            is_quoted = false;
        } else {
            qt_text_add(&cell, next, 1);
            next += is_quoted && *next == '"';
        }
    }
    *at = next;
    return trimmed(arena, qt_text_string(&cell), cell.length);
}

/* Without the empty cells at the end. */
static qt_strings split(qt_arena *arena, const char *line, char separator) {
    qt_strings cells = {0};
    if (separator == ' ') {
        char *copy = qt_copy_text(arena, trimmed(arena, line, strlen(line)));
        char *gap = strrchr(copy, ' ');
        if (gap) {
            *gap = separator = '\n';
        }
        line = copy;
    }
    do {
        QT_PUSH(arena, cells, read_cell(arena, &line, separator));
    } while (*line++);
    while (cells.count && !*cells.items[cells.count - 1]) {
        cells.count--;
    }
    return cells;
}

/* Takes 7, 7.0, 7,00 and NumPy's 7.000e+00, but not 7.000, which may be seven thousand. */
static bool parse_class(const char *cell, int64_t *class) {
    char text[40] = "";
    cell += *cell == '\'' || *cell == '+';
    size_t length = strlen(cell);
    if (!isdigit((uint8_t)*cell) || length >= sizeof text ||
        strspn(cell, "0123456789.,eE+") != length) {
        return false;
    }
    char *mark = strpbrk(memcpy(text, cell, length + 1), ".,");
    if (mark) {
        *mark = '.';
    }
    char *end = NULL;
    double number = strtod(text, &end);
    if (*end || number != floor(number) || number > 1e15 ||
        (mark && number > 0 && qt_equal(mark, ".000"))) {
        return false;
    }
    *class = (int64_t)number;
    return true;
}

static bool looks_numeric(const char *cell) {
    return strpbrk(cell, "0123456789") && strspn(cell, "0123456789.,eE+-'") == strlen(cell);
}

static int find_heading(qt_arena *arena, const qt_strings *cells, const char *const *headings) {
    for (; *headings; headings++) {
        for (size_t index = 0; index < cells->count; index++) {
            qt_text letters = {.arena = arena};
            for (const char *at = cells->items[index]; *at; at++) {
                qt_text_add(&letters, &(char){(char)tolower((uint8_t)*at)},
                            !!isalnum((uint8_t)*at));
            }
            if (qt_equal(qt_text_string(&letters), *headings)) {
                return (int)index;
            }
        }
    }
    return ABSENT;
}

static bool looks_like_file(const char *cell) {
    const char *dot = strrchr(cell, '.');
    return strpbrk(cell, "/\\") ? !strchr(cell, ' ') || dot : dot && isalpha((uint8_t)dot[1]);
}

/* Without headings there must be no choice: one number, and perhaps a file. */
static bool guess_layout(const qt_strings *cells, layout *found) {
    size_t numbers = 0;
    found->file = ABSENT;
    for (size_t index = 0; index < cells->count; index++) {
        if (looks_numeric(cells->items[index])) {
            found->label = (int)index;
            numbers++;
        } else if (found->file == ABSENT && looks_like_file(cells->items[index])) {
            found->file = (int)index;
        }
    }
    return numbers == 1 && (found->file != ABSENT || cells->count == 1);
}

typedef enum {
    TITLE_LINE,
    HEADING_LINE,
    DATA_LINE,
} line_kind;

static line_kind classify(qt_arena *arena, const char *line, layout *found) {
    static const char separators[] = {'\t', ';', '|', '\0', ',', ' '};
    for (size_t index = 0; index < QT_LENGTH(separators); index++) {
        *found = (layout){.separator = separators[index]};
        qt_strings cells = split(arena, line, found->separator);
        if (!strchr(line, found->separator) || (!found->separator && strpbrk(line, "\t;|"))) {
            continue;
        }
        found->label = find_heading(arena, &cells, LABEL_HEADINGS);
        found->file = find_heading(arena, &cells, FILE_HEADINGS);
        if (found->label != ABSENT && (found->separator != ' ' || found->file != ABSENT)) {
            return HEADING_LINE;
        }
        int64_t class = 0;
        if (guess_layout(&cells, found) && parse_class(cells.items[found->label], &class)) {
            return DATA_LINE;
        }
    }
    return TITLE_LINE;
}

static const char *cell_at(const qt_strings *cells, int column) {
    return (size_t)column < cells->count ? cells->items[column] : "";
}

static qt_status add_row(qt_arena *arena, qt_labels *labels, const qt_strings *cells,
                         const layout *columns, size_t line, qt_error *error) {
    qt_label row = {.line = line};
    const char *cell = cell_at(cells, columns->label);
    if (!parse_class(cell, &row.class)) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s:%zu: '%.60s' is not a class number; use whole numbers from 0, in the "
                       "order of the model's scores",
                       labels->path, line, cell);
    }
    if (columns->file != ABSENT) {
        char *file = qt_copy_text(arena, cell_at(cells, columns->file));
        if (!*file || strlen(file) > LONGEST_PATH) {
            return QT_FAIL(error, QT_BAD_INPUT, "%s:%zu: the file's name is missing or too long",
                           labels->path, line);
        }
        for (char *at = strchr(file, '\\'); at; at = strchr(at, '\\')) {
            *at = '/';
        }
        row.file = file;
    }
    QT_PUSH(arena, labels->rows, row);
    return QT_OK;
}

qt_status qt_read_label_rows(qt_arena *arena, qt_labels *labels, qt_error *error) {
    const char *text = NULL;
    QT_TRY(qt_read_text(arena, labels->path, MOST_BYTES, &text, error));
    layout columns = {0};
    bool has_started = false;
    qt_status status = QT_OK;
    for (size_t number = 1, skipped = 0; *text && status == QT_OK && skipped < MOST_HEADING_LINES;
         number++) {
        qt_arena scratch = {0};
        size_t length = strcspn(text, "\n");
        const char *line = qt_copy_span(&scratch, text, length);
        text += length + (text[length] == '\n');
        bool is_data = *line != '#' && line[strspn(line, " \t,;|\"")];
        if (is_data && !has_started) {
            line_kind kind = classify(&scratch, line, &columns);
            has_started = kind != TITLE_LINE;
            is_data = kind == DATA_LINE;
            skipped += !has_started;
        }
        if (is_data) {
            qt_strings cells = split(&scratch, line, columns.separator);
            status = add_row(arena, labels, &cells, &columns, number, error);
        }
        qt_arena_free(&scratch);
    }
    if (status == QT_OK && !labels->rows.count) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: no labels found; write one class number on each line, or a table with "
                       "the headings 'file' and 'label'",
                       labels->path);
    }
    return status;
}
