#include "core/data/records/sniff.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/text/number.h"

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

/* As spreadsheets, pandas, R and public data sets mark a missing number. */
static bool is_gap(qt_bytes cell) {
    static const char *const marks[] = {"?",    "NA",   "N/A",  "#N/A",
                                        "<NA>", "null", "none", "missing"};
    for (size_t index = 0; index < QT_LENGTH(marks); index++) {
        if (cell.size == strlen(marks[index]) &&
            strncasecmp((const char *)cell.data, marks[index], cell.size) == 0) {
            return true;
        }
    }
    return false;
}

/* Gaps count as numbers, unless they stand among words alone, where they may be headings. */
static row_contents contents_of(const qt_row *row) {
    row_contents found = {0};
    size_t gaps = 0;
    size_t dashes = 0; /* they also underline a header */
    for (size_t column = 0; column < row->cells.count; column++) {
        qt_bytes cell = row->cells.items[column];
        bool is_numeric = qt_cell_is_numeric(cell);
        found.numbers += is_numeric;
        found.words += cell.size && !is_numeric;
        found.numeric_bytes += is_numeric ? cell.size + 1 : 0;
        gaps += is_gap(cell);
        dashes += cell.size == 1 && cell.data[0] == '-';
    }
    gaps = found.numbers ? gaps + dashes : gaps == found.words ? gaps : 0;
    found.numbers += gaps;
    found.words -= gaps;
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

static sniffing *sniff(qt_arena *arena, qt_bytes text, char separator) {
    qt_cursor cursor = {text, .line = 1};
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

/* The first row that is a record, or a header, which gives `*headings`. NULL if there is none.
 * Spaces split a title too, so with them one heading is not enough. */
static const sniffed_row *first_known_row(const sniffing *found, const qt_table_hints *hints,
                                          char separator, size_t *headings) {
    for (const sniffed_row *row = found->rows; row < found->rows + found->count; row++) {
        if (qt_row_is_comment(&row->row)) {
            continue;
        }
        *headings = hints->count_headings(hints->context, &row->row);
        *headings = separator == ' ' && *headings == 1 ? 0 : *headings;
        if (*headings || hints->is_record(&row->row)) {
            return row;
        }
    }
    return NULL;
}

/* The bytes that are numbers. Among text, the headings count first, and then the records. */
static size_t score_separator(const sniffing *found, const qt_table_hints *hints, char separator) {
    if (!hints->is_record) {
        return found->numeric_bytes;
    }
    size_t headings = 0;
    size_t records = 0;
    first_known_row(found, hints, separator, &headings);
    for (size_t index = 0; !headings && index < found->count; index++) {
        records += hints->is_record(&found->rows[index].row);
    }
    return headings * SNIFFED_ROWS + records;
}

char qt_sniff_separator(qt_bytes text, const qt_table_hints *hints) {
    const char *start = (const char *)text.data;
    if (text.size > 5 && strncasecmp(start, "sep=", 4) == 0 && qt_ends_line(start[5])) {
        return start[4];
    }
    char best = *hints->separators;
    size_t most = 0;
    for (const char *candidate = hints->separators; *candidate; candidate++) {
        QT_SCRATCH(scratch);
        size_t score = score_separator(sniff(&scratch, text, *candidate), hints, *candidate);
        if (score > most) {
            best = *candidate;
            most = score;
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

/* Of the rows above the data, the first that has a known heading, or else is as wide as the data.
 */
static const sniffed_row *find_header(const qt_table_hints *hints, const sniffing *found,
                                      const sniffed_row *data) {
    const sniffed_row *header = NULL;
    size_t most = 0;
    for (const sniffed_row *row = found->rows; row < data; row++) {
        size_t filled = row->contents.numbers + row->contents.words;
        bool spans = row->row.cells.count >= data->row.cells.count;
        size_t score = (hints->count_headings(hints->context, &row->row) ? QT_MAX_COLUMNS : 0) +
                       (spans || 2 * filled > data->row.cells.count ? filled : 0);
        if (score > most) {
            header = row;
            most = score;
        }
    }
    return header;
}

/* Whether it could be a row like the typical one, with numbers missing. */
static bool has_only_gaps(const sniffed_row *row, const sniffed_row *typical) {
    bool has_evidence = row->contents.numbers;
    for (size_t column = 0; column < row->row.cells.count; column++) {
        qt_bytes cell = row->row.cells.items[column];
        qt_bytes usual = qt_cell(&typical->row, column);
        has_evidence |= is_gap(cell);
        if (cell.size && !is_gap(cell) && !qt_cell_is_numeric(cell) &&
            (!usual.size || qt_cell_is_numeric(usual))) {
            return false;
        }
    }
    return has_evidence;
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

qt_status qt_sniff_table(qt_arena *arena, const char *path, qt_bytes text, char separator,
                         const qt_table_hints *hints, qt_table_layout *layout, qt_error *error) {
    *layout = (qt_table_layout){.separator = separator, .cursor = {text, .at = text.size}};
    const sniffing *found = sniff(arena, text, separator);
    if (hints->is_record) {
        size_t headings = 0;
        const sniffed_row *first = first_known_row(found, hints, separator, &headings);
        layout->cursor = first ? first->start : layout->cursor;
        layout->has_titles = first && first > found->rows && !headings;
        if (headings) {
            qt_read_row(arena, &layout->cursor, separator, &layout->header);
        }
        return QT_OK;
    }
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
                       "token ids, or text in the columns that data.text.columns names",
                       found->count);
    }
    const sniffed_row *data = first_data_row(found, typical);
    const sniffed_row *header = find_header(hints, found, data);
    while (header && data - 1 > header && has_only_gaps(data - 1, typical)) {
        data--;
    }
    if (!header && data + 1 < found->rows + found->count && is_numbered_header(data, data + 1)) {
        qt_note("%s:%zu: the row 0, 1, ... is read as a header", path, data->row.line);
        header = data++;
    }
    layout->header = header ? as_header(header->row) : (qt_row){0};
    layout->example = example_row(arena, data, found->rows + found->count);
    layout->cursor = data->start;
    return QT_OK;
}
