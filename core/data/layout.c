#include "core/data/layout.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/number.h"

#include <strings.h>

enum {
    SNIFFED_ROWS = 40,
    SNIFFED_CELLS = 2 * QT_MAX_COLUMNS, /* so that very wide rows are not all held at once */
};

typedef struct {
    size_t numbers;
    size_t words;
    size_t numeric_bytes;
} row_contents;

static row_contents contents_of(const qt_row *row) {
    row_contents found = {0};
    for (size_t column = 0; column < row->cells.count; column++) {
        qt_bytes cell = row->cells.items[column];
        bool is_numeric = qt_cell_is_numeric(cell);
        found.numbers += is_numeric;
        found.words += cell.size && !is_numeric;
        found.numeric_bytes += is_numeric ? cell.size + 1 : 0;
    }
    return found;
}

typedef struct {
    qt_cursor start;
    qt_row row;
    row_contents contents;
} sniffed_row;

typedef struct {
    sniffed_row rows[SNIFFED_ROWS];
    size_t count;
    size_t numeric_bytes;
} sniffing;

static sniffing *sniff(qt_arena *arena, qt_cursor cursor, char separator) {
    sniffing *found = QT_NEW(arena, sniffing);
    size_t cells = 0;
    while (found->count < SNIFFED_ROWS && cells < SNIFFED_CELLS && qt_peek(&cursor, 0)) {
        sniffed_row *next = &found->rows[found->count];
        next->start = cursor;
        qt_read_row(arena, &cursor, separator, &next->row);
        next->contents = qt_row_is_comment(&next->row)
                             ? (row_contents){.words = next->row.cells.count}
                             : contents_of(&next->row);
        found->numeric_bytes += next->contents.numeric_bytes;
        found->count += next->row.cells.count > 0;
        cells += next->row.cells.count;
    }
    return found;
}

/* The one under which most of the text is numbers, unless a first line of "sep=;" names it. */
static char guess_separator(qt_cursor cursor, const char *path) {
    const char *start = (const char *)cursor.text.data;
    if (cursor.text.size > 5 && strncasecmp(start, "sep=", 4) == 0 && qt_ends_line(start[5])) {
        return start[4];
    }
    const char *candidates = qt_has_ending(path, ".tsv") ? "\t,;|" : ",;\t|";
    char best = *candidates;
    size_t most = 0;
    for (; *candidates; candidates++) {
        qt_arena scratch = {0};
        size_t bytes = sniff(&scratch, cursor, *candidates)->numeric_bytes;
        qt_arena_free(&scratch);
        if (bytes > most) {
            best = *candidates;
            most = bytes;
        }
    }
    return best;
}

/* Takes the "# " off a header that numpy.savetxt wrote. */
static qt_row as_header(qt_row row) {
    qt_bytes *first = row.cells.items;
    if (qt_row_is_comment(&row) && first->size > 1) {
        *first = qt_trim((qt_bytes){first->data + 1, first->size - 1});
    }
    return row;
}

static bool names_a_column(qt_arena *arena, const qt_inputs *inputs, const qt_row *row) {
    const qt_strings *columns = &inputs->request.options->table.columns;
    const char *wanted = columns->count ? qt_fold_name(arena, columns->items[0]) : NULL;
    for (size_t column = 0; column < row->cells.count; column++) {
        qt_bytes cell = row->cells.items[column];
        const char *name = qt_copy_span(arena, (const char *)cell.data, cell.size);
        if (cell.size && !qt_cell_is_numeric(cell) &&
            (qt_input_find(inputs, name) ||
             (wanted && qt_equal(wanted, qt_fold_name(arena, name))))) {
            return true;
        }
    }
    return false;
}

static bool has_fraction(const qt_row *row) {
    bool found = false;
    for (size_t column = 0; column < row->cells.count; column++) {
        qt_bytes cell = row->cells.items[column];
        found |= (memchr(cell.data, '.', cell.size) || memchr(cell.data, ',', cell.size)) &&
                 qt_cell_is_numeric(cell);
    }
    return found;
}

/* pandas heads columns without names 0, 1, 2. Data could too, so something else must differ. */
static bool is_numbered_header(const sniffed_row *row, const sniffed_row *below) {
    size_t next = 0;
    for (size_t column = 0; column < row->row.cells.count; column++) {
        double value = 0;
        next += qt_parse_number(row->row.cells.items[column], '.', &value) && value == (double)next;
    }
    return next > 1 && next == row->contents.numbers && !has_fraction(&row->row) &&
           (below->contents.numbers > next || has_fraction(&below->row));
}

static bool is_wide(const sniffed_row *row, const sniffed_row *typical) {
    return 2 * (row->contents.numbers + row->contents.words) >
           typical->contents.numbers + typical->contents.words;
}

/* A title or header may hold a whole number, but has more words or fewer cells than the data. */
static bool is_data(const sniffed_row *row, const sniffed_row *typical) {
    const row_contents *found = &row->contents;
    bool is_wordy = found->words > typical->contents.words && found->words >= found->numbers &&
                    !(row->row.cells.count == typical->row.cells.count && has_fraction(&row->row));
    return found->numbers && (!found->words || (is_wide(row, typical) && !is_wordy));
}

/* A short row of numbers is data too, such as a few tokens, unless a header follows it. */
static const sniffed_row *first_data_row(const sniffing *found, const sniffed_row *typical) {
    const sniffed_row *first = found->rows;
    for (const sniffed_row *row = first; row < typical; row++) {
        if (!is_data(row, typical)) {
            first = first == row || is_wide(row, typical) ? row + 1 : first;
        } else if (is_wide(row, typical)) {
            break;
        }
    }
    return first;
}

/* The middle one of the rows that have numbers, or NULL. */
static const sniffed_row *typical_row(const sniffing *found) {
    const sniffed_row *numeric[SNIFFED_ROWS] = {0};
    size_t count = 0;
    for (size_t index = 0; index < found->count; index++) {
        if (found->rows[index].contents.numbers) {
            numeric[count++] = &found->rows[index];
        }
    }
    return numeric[count / 2];
}

/* Of the rows above the data, the first that names an input, or else is as wide as the data. */
static const sniffed_row *find_header(qt_arena *arena, const qt_inputs *inputs,
                                      const sniffing *found, const sniffed_row *data) {
    const sniffed_row *header = NULL;
    size_t most = 0;
    for (const sniffed_row *row = found->rows; row < data; row++) {
        size_t filled = row->contents.numbers + row->contents.words;
        bool spans = row->row.cells.count >= data->row.cells.count;
        size_t score = (names_a_column(arena, inputs, &row->row) ? QT_MAX_COLUMNS : 0) +
                       (spans || 2 * filled > data->row.cells.count ? filled : 0);
        if (score > most) {
            header = row;
            most = score;
        }
    }
    return header;
}

static qt_row example_row(qt_arena *arena, const sniffed_row *row, const sniffed_row *end) {
    qt_row example = {0};
    for (; row < end; row++) {
        for (size_t column = 0; row->contents.numbers && column < row->row.cells.count; column++) {
            qt_bytes cell = row->row.cells.items[column];
            if (column == example.cells.count) {
                QT_PUSH(arena, example.cells, cell);
            } else if (cell.size && !qt_cell_is_numeric(example.cells.items[column])) {
                example.cells.items[column] = cell;
            }
        }
    }
    return example;
}

qt_status qt_find_layout(qt_arena *arena, const qt_inputs *inputs, const char *path, qt_bytes text,
                         qt_table_layout *layout, qt_error *error) {
    const char *given = inputs->request.options->table.separator;
    qt_cursor cursor = {text, .line = 1};
    given = given && (qt_equal(given, "tab") || qt_equal(given, "\\t")) ? "\t" : given;
    given = given && qt_equal(given, "space") ? " " : given;
    if (given && strlen(given) != 1) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "data.table.separator in the qconfig must be one character, tab or space");
    }
    layout->separator = (char)(given ? *given : guess_separator(cursor, path));
    const sniffing *found = sniff(arena, cursor, layout->separator);
    for (size_t index = 0; index < found->count; index++) {
        QT_TRY(qt_check_row_width(found->rows[index].row.cells.count, error));
    }
    const sniffed_row *typical = typical_row(found);
    if (!typical && found->count <= 1) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s; add rows of numbers",
                       found->count ? "has only a header" : "is empty");
    }
    if (!typical) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has no numbers in its first %zu rows; qtool takes a table of numbers or "
                       "token ids, not text",
                       found->count);
    }
    const sniffed_row *data = first_data_row(found, typical);
    const sniffed_row *header = find_header(arena, inputs, found, data);
    if (!header && data + 1 < found->rows + found->count && is_numbered_header(data, data + 1)) {
        qt_note("%s:%zu: the row 0, 1, ... is read as a header", path, data->row.line);
        header = data++;
    }
    layout->header = header ? as_header(header->row) : (qt_row){0};
    layout->example = example_row(arena, data, found->rows + found->count);
    layout->cursor = data->start;
    return QT_OK;
}
