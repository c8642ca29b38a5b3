/* Tables whose samples are raw text. Their columns go by name, or without a header by number. */
#include "core/base/checked.h"
#include "core/data/inputs/samples.h"
#include "core/data/records/sniff.h"
#include "core/data/records/text.h"
#include "core/data/records/text_column.h"
#include "core/text/csv.h"

#include <stdlib.h>

typedef struct {
    qt_source *source;
    qt_table_layout layout;
    size_t columns[2];
    size_t count; /* of those */
    qt_row row;
    uint64_t rows_read;
} text_table;

static const char *text_of_cell(qt_arena *arena, qt_bytes cell) {
    return qt_copy_span(arena, (const char *)cell.data, cell.size);
}

static bool find_heading(const qt_row *row, const char *name, size_t *column) {
    QT_SCRATCH(scratch);
    const char *wanted = qt_fold_name(&scratch, name);
    for (size_t index = 0; index < row->cells.count; index++) {
        if (qt_equal(wanted,
                     qt_fold_name(&scratch, text_of_cell(&scratch, row->cells.items[index])))) {
            *column = index;
            return true;
        }
    }
    return false;
}

static bool names_an_input(const qt_inputs *inputs, const qt_row *row) {
    QT_SCRATCH(scratch);
    for (size_t index = 0; index < row->cells.count; index++) {
        if (qt_input_find(inputs, text_of_cell(&scratch, row->cells.items[index]))) {
            return true;
        }
    }
    return false;
}

/* How many of the columns of text the row heads: 0 unless it has all that the qconfig names. */
static size_t find_headings(const qt_inputs *inputs, const qt_row *row, size_t *columns) {
    size_t count = 0;
    while (count < 2 && qt_text_column(inputs, count) &&
           find_heading(row, qt_text_column(inputs, count), &columns[count])) {
        count++;
    }
    return count >= inputs->request.options->text.columns.count ? count : 0;
}

static size_t count_headings(const void *context, const qt_row *row) {
    return find_headings(context, row, (size_t[2]){0});
}

/* Nothing tells a row of text from a title, so the table needs its header. */
static bool is_record(const qt_row *row) {
    (void)row;
    return false;
}

static qt_status find_header(text_table *table, qt_bytes text, const char *separators,
                             qt_error *error) {
    qt_source *source = table->source;
    qt_table_hints hints = {separators, count_headings, source->inputs, is_record};
    QT_TRY(qt_sniff_table(&source->arena, source->path, text, qt_sniff_separator(text, &hints),
                          &hints, &table->layout, error));
    table->count = find_headings(source->inputs, &table->layout.header, table->columns);
    return QT_OK;
}

static bool take_numbers(text_table *table, qt_bytes text, const char *separators) {
    const qt_strings *given = &table->source->inputs->request.options->text.columns;
    for (table->count = 0; table->count < given->count; table->count++) {
        char *end = NULL;
        long number = strtol(given->items[table->count], &end, 10);
        if (*end || number < 1) {
            return false;
        }
        table->columns[table->count] = (size_t)number - 1;
    }
    table->layout = (qt_table_layout){*separators, .cursor = {text, .line = 1}};
    return given->count;
}

/* A quoted cell has its quotes doubled, and may have any line ends. */
static qt_bytes unescaped(qt_arena *arena, const qt_table_layout *layout, qt_bytes cell) {
    const uint8_t *before = cell.data;
    while (cell.size && before > layout->cursor.text.data && before[-1] == ' ') {
        before--;
    }
    bool is_quoted = cell.size && before > layout->cursor.text.data && before[-1] == '"';
    uint8_t *bytes = QT_NEW_ARRAY(arena, uint8_t, cell.size + 1);
    size_t size = 0;
    for (size_t at = 0; at < cell.size; at++) {
        uint8_t byte = cell.data[at];
        uint8_t next = at + 1 < cell.size ? cell.data[at + 1] : 0;
        at += (is_quoted && byte == '"' && next == '"') || (byte == '\r' && next == '\n');
        bytes[size++] = byte == '\r' ? '\n' : byte;
    }
    return (qt_bytes){bytes, size};
}

/* Unlike a row of numbers, one of text may well start with #. */
static bool next_row(text_table *table, qt_cursor *cursor) {
    do {
        qt_read_row(&table->source->arena, cursor, table->layout.separator, &table->row);
        qt_bytes first = qt_cell(&table->row, 0);
        bool is_fence = first.size == 3 && memcmp(first.data, "```", first.size) == 0;
        table->row.cells.count = is_fence ? 0 : table->row.cells.count;
    } while (!table->row.cells.count && qt_peek(cursor, 0));
    return table->row.cells.count;
}

static qt_status read_row(void *context, uint64_t index, qt_batch_draft *sample, qt_error *error) {
    text_table *table = context;
    for (; table->rows_read <= index; table->rows_read++) {
        next_row(table, &table->layout.cursor);
    }
    sample->line = table->row.line;
    size_t headed = table->layout.header.cells.count;
    if (headed && table->row.cells.count > headed) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has %zu cells, but the header has %zu; quote texts that hold the separator",
                       table->row.cells.count, headed);
    }
    size_t usual = table->layout.example.cells.count;
    if (!headed && usual && table->row.cells.count != usual) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has %zu cells, but the first row has %zu; quote texts that hold the "
                       "separator, or save lines of text as .txt",
                       table->row.cells.count, usual);
    }
    qt_bytes texts[2];
    for (size_t place = 0; place < table->count; place++) {
        qt_bytes cell = qt_cell(&table->row, table->columns[place]);
        if (!cell.size) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "column %zu is empty; fill it in, check data.table.separator, or pass "
                           "over such rows with --skip-bad",
                           table->columns[place] + 1);
        }
        texts[place] = unescaped(sample->arena, &table->layout, cell);
    }
    return qt_put_texts(table->source->inputs, texts, table->count, sample, error);
}

qt_status qt_open_text_table(qt_source *source, qt_bytes text, const char *separators,
                             bool *has_text, qt_error *error) {
    const qt_inputs *inputs = source->inputs;
    const qt_strings *given = &inputs->request.options->text.columns;
    if (!inputs->tokenizer && !given->count) {
        return QT_OK;
    }
    text_table *table = QT_NEW(&source->arena, text_table);
    table->source = source;
    if (!take_numbers(table, text, separators)) {
        QT_TRY(find_header(table, text, separators, error));
    }
    if (!table->count && qt_seeks_text_column(inputs)) {
        table->columns[0] = SIZE_MAX;
        QT_TRY(qt_find_text_column(&source->arena, inputs, text, separators, &table->layout,
                                   table->columns, error));
        table->count = table->columns[0] != SIZE_MAX;
    }
    *has_text = table->count > 0;
    if (!*has_text && given->count) {
        return QT_FAIL(
            error, QT_BAD_INPUT,
            "has no header with '%.200s' for data.text.columns; without one, columns are "
            "numbered from 1",
            qt_join(&source->arena, given, "' and '"));
    }
    *has_text = *has_text && (given->count || !names_an_input(inputs, &table->layout.header));
    if (!*has_text) {
        return QT_OK;
    }
    qt_samples samples = {.fills_batch = true, .context = table, .read = read_row};
    for (qt_cursor cursor = table->layout.cursor; next_row(table, &cursor);) {
        samples.count++;
    }
    qt_serve_samples(source, &samples);
    return QT_OK;
}
