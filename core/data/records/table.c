/* CSV and TSV: a row for each sample. */
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/inputs/samples.h"
#include "core/data/records/columns.h"
#include "core/data/records/sniff.h"
#include "core/data/records/text.h"
#include "core/text/encoding.h"
#include "core/text/number.h"

#include <strings.h>

enum {
    ENOUGH_EVIDENCE = 1000,
    SHOWN_BYTES = 40,
};

typedef struct {
    qt_source *source;
    qt_table_layout layout;
    qt_columns *columns;
    char decimal;
    qt_cursor cursor;
    qt_row row;
    uint64_t rows_read;
} table_reader;

/* Cells that make sense with only one decimal mark, and the first that does with either. */
typedef struct {
    size_t points;
    size_t commas;
    qt_bytes doubtful;
    size_t line;
} mark_evidence;

#define SHOWN(cell) (int)QT_MIN((cell).size, SHOWN_BYTES), (const char *)(cell).data

static size_t count_columns(const qt_columns *columns, const qt_row *row) {
    size_t count = columns->indices.count;
    if (!columns->is_open) {
        return count;
    }
    size_t end = columns->indices.items[count - 1] + 1;
    count = QT_MIN(count, row->cells.count);
    while (count > 1 && columns->indices.items[count - 1] >= row->cells.count) {
        count--;
    }
    return count + QT_MAX(row->cells.count, end) - end;
}

static size_t column_at(const qt_columns *columns, size_t place) {
    size_t listed = QT_MIN(place, columns->indices.count - 1);
    return columns->indices.items[listed] + place - listed;
}

static void weigh_cell(const table_reader *reader, qt_bytes cell, mark_evidence *evidence) {
    bool has_comma = memchr(cell.data, ',', cell.size) != NULL;
    if (!has_comma && !memchr(cell.data, '.', cell.size)) {
        return;
    }
    double value = 0;
    bool takes_point = qt_parse_number(cell, '.', &value);
    bool takes_comma = qt_parse_number(cell, ',', &value);
    evidence->points += takes_point && !takes_comma;
    evidence->commas += takes_comma && !takes_point;
    /* Only where semicolons separate is 1.234 likely to be a thousand and more. */
    if (takes_point && takes_comma && !evidence->line &&
        (has_comma || reader->layout.separator == ';')) {
        evidence->doubtful = cell;
        evidence->line = reader->row.line;
    }
}

static void weigh_row(const table_reader *reader, mark_evidence *evidence) {
    for (size_t index = 0; index < reader->source->inputs->count; index++) {
        const qt_columns *columns = &reader->columns[index];
        size_t count = columns->is_list ? 0 : count_columns(columns, &reader->row);
        for (size_t place = 0; place < QT_MIN(count, reader->row.cells.count); place++) {
            weigh_cell(reader, qt_cell(&reader->row, column_at(columns, place)), evidence);
        }
    }
}

static qt_status choose_decimal(table_reader *reader, const mark_evidence *evidence,
                                qt_error *error) {
    const char *given = reader->source->inputs->request.options->table.decimal;
    if (given && !qt_is_one_of(given, (const char *[]){".", ",", "point", "comma", NULL})) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "data.table.decimal in the qconfig must be \".\" or \",\"");
    }
    if (given) {
        reader->decimal = qt_equal(given, ",") || qt_equal(given, "comma") ? ',' : '.';
    } else if (evidence->line && !evidence->points == !evidence->commas) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s:%zu: '%.*s' may have a decimal mark or group thousands; set "
                       "data.table.decimal in the qconfig to \".\" or \",\"",
                       reader->source->path, evidence->line, SHOWN(evidence->doubtful));
    } else {
        reader->decimal = evidence->commas > evidence->points ? ',' : '.';
    }
    return QT_OK;
}

/* A row of totals, or a remark in a wider table. */
static bool is_footer(const table_reader *reader) {
    static const char *const totals[] = {"total", "total:", "totals", "grand total", "sum"};
    size_t column = 0;
    while (!qt_cell(&reader->row, column).size) {
        column++;
    }
    qt_bytes cell = qt_cell(&reader->row, column);
    for (size_t index = 0; index < QT_LENGTH(totals); index++) {
        if (cell.size == strlen(totals[index]) &&
            strncasecmp((const char *)cell.data, totals[index], cell.size) == 0) {
            return true;
        }
    }
    return column + 1 == reader->row.cells.count &&
           reader->layout.example.cells.count > column + 1 && !qt_cell_is_numeric(cell);
}

static qt_status scan_rows(table_reader *reader, uint64_t *count, qt_error *error) {
    mark_evidence evidence = {0};
    qt_cursor cursor = reader->layout.cursor;
    size_t footer = 0;
    for (uint64_t rows = 1;
         qt_next_row(&reader->source->arena, &reader->layout, &cursor, &reader->row); rows++) {
        if (is_footer(reader)) {
            footer = footer ? footer : reader->row.line;
            continue;
        }
        footer = 0;
        *count = rows;
        if (evidence.points + evidence.commas < ENOUGH_EVIDENCE) {
            weigh_row(reader, &evidence);
        }
    }
    if (footer) {
        qt_note("%s:%zu: passed over as a footer", reader->source->path, footer);
    }
    return choose_decimal(reader, &evidence, error);
}

static qt_status read_number(const table_reader *reader, size_t column, qt_bytes text, char decimal,
                             double *value, qt_error *error) {
    if (qt_parse_number(text, decimal, value)) {
        return QT_OK;
    }
    qt_bytes name = qt_cell(&reader->layout.header, column);
    if (!text.size) {
        qt_error_set(error, "is empty; fill it in, or pass over such rows with --skip-bad");
    } else if (qt_parse_number(text, decimal == '.' ? ',' : '.', value)) {
        qt_error_set(error,
                     "has '%.*s', but the decimal mark is '%c' elsewhere; use one throughout",
                     SHOWN(text), decimal);
    } else {
        qt_error_set(
            error,
            "has '%.*s', which is not a number; correct it, or pass over such rows with --skip-bad",
            SHOWN(text));
    }
    return QT_FAIL(error, QT_BAD_INPUT, "column %zu%s%.*s%s %s", column + 1, name.size ? " ('" : "",
                   SHOWN(name), name.size ? "')" : "", error->message);
}

static qt_status read_input(const table_reader *reader, const qt_input *input,
                            qt_batch_draft *sample, qt_error *error) {
    const qt_columns *columns = &reader->columns[input->index];
    size_t count = count_columns(columns, &reader->row);
    QT_VEC(double) values = {0};
    for (size_t place = 0; place < count; place++) {
        size_t column = column_at(columns, place);
        qt_bytes cell = qt_cell(&reader->row, column);
        bool is_list = columns->is_list && cell.size &&
                       (cell.data[0] == '[' || memchr(cell.data, ' ', cell.size));
        qt_bytes item = cell;
        for (bool has_item = !is_list || qt_take_item(&cell, &item); has_item;
             has_item = is_list && qt_take_item(&cell, &item)) {
            double value = 0;
            QT_TRY(read_number(reader, column, item, (char)(is_list ? '.' : reader->decimal),
                               &value, error));
            QT_TRY(qt_check_row_width(values.count + 1, error));
            QT_PUSH(sample->arena, values, value);
        }
    }
    bool is_scalar = values.count == 1 && !columns->is_list && !columns->is_open;
    qt_shape shape = is_scalar ? QT_SCALAR : QT_SHAPE((int64_t)values.count);
    sample->tensors[input->index] = qt_tensor_from(QT_FLOAT64, shape, values.items);
    QT_TRY(qt_pad_tokens(reader->source->inputs, input, sample, error));
    return qt_convert_numbers(input, &sample->tensors[input->index], error);
}

static qt_status check_no_cell_is_lost(const table_reader *reader, qt_error *error) {
    QT_TRY(qt_check_row_width(reader->row.cells.count, error));
    size_t headed = reader->layout.header.cells.count;
    if (headed && reader->row.cells.count > headed) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has %zu cells, but the header on line %zu has %zu; name every column, and "
                       "quote cells that hold the separator, or set data.table.separator",
                       reader->row.cells.count, reader->layout.header.line, headed);
    }
    const qt_input *only = reader->source->inputs->only;
    size_t labelled = reader->layout.example.cells.count;
    if (only && reader->columns[only->index].has_label && reader->row.cells.count > labelled) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has %zu cells, but the rows above have %zu; make them alike",
                       reader->row.cells.count, labelled);
    }
    bool is_open = only && reader->columns[only->index].is_open;
    for (size_t column = 0;
         is_open && column < QT_MIN(reader->row.cells.count, reader->layout.example.cells.count);
         column++) {
        if (qt_cell(&reader->row, column).size && !qt_cell(&reader->layout.example, column).size) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "has a value in column %zu, which is empty above; add a header",
                           column + 1);
        }
    }
    return QT_OK;
}

static qt_status read_sample(void *context, uint64_t index, qt_batch_draft *sample,
                             qt_error *error) {
    table_reader *reader = context;
    const qt_inputs *inputs = reader->source->inputs;
    for (; reader->rows_read <= index; reader->rows_read++) {
        qt_next_row(&reader->source->arena, &reader->layout, &reader->cursor, &reader->row);
    }
    sample->line = reader->row.line;
    QT_TRY(check_no_cell_is_lost(reader, error));
    for (size_t input = 0; input < inputs->count; input++) {
        if (reader->columns[input].indices.count) {
            QT_TRY(read_input(reader, &inputs->items[input], sample, error));
        }
    }
    return QT_OK;
}

static size_t count_headings(const void *context, const qt_row *row) {
    const qt_inputs *inputs = context;
    const qt_strings *columns = &inputs->request.options->table.columns;
    QT_SCRATCH(scratch);
    const char *wanted = columns->count ? qt_fold_name(&scratch, columns->items[0]) : NULL;
    size_t count = 0;
    for (size_t column = 0; column < row->cells.count; column++) {
        qt_bytes cell = row->cells.items[column];
        const char *name = qt_copy_span(&scratch, (const char *)cell.data, cell.size);
        count += cell.size && !qt_cell_is_numeric(cell) &&
                 (qt_input_find(inputs, name) ||
                  (wanted && qt_equal(wanted, qt_fold_name(&scratch, name))));
    }
    return count;
}

/* The qconfig's, or the candidates in order of preference. */
static qt_status find_separators(const qt_source *source, const char **separators,
                                 qt_error *error) {
    const char *given = source->inputs->request.options->table.separator;
    given = given && (qt_equal(given, "tab") || qt_equal(given, "\\t")) ? "\t" : given;
    given = given && qt_equal(given, "space") ? " " : given;
    if (given && strlen(given) != 1) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "data.table.separator in the qconfig must be one character, tab or space");
    }
    *separators = given ? given : qt_has_ending(source->path, ".tsv") ? "\t,;|" : ",;\t|";
    return QT_OK;
}

static qt_status find_layout(qt_source *source, qt_bytes text, const char *separators,
                             qt_table_layout *layout, qt_error *error) {
    qt_table_hints hints = {separators, count_headings, source->inputs};
    char separator = (char)(separators[1] ? qt_sniff_separator(text, &hints) : *separators);
    return qt_sniff_table(&source->arena, source->path, text, separator, &hints, layout, error);
}

qt_status qt_open_table(qt_source *source, qt_error *error) {
    qt_arena *arena = &source->arena;
    const qt_inputs *inputs = source->inputs;
    table_reader *reader = QT_NEW(arena, table_reader);
    reader->source = source;
    qt_bytes text = {0};
    QT_TRY(qt_map_text(arena, source->path, &text, error));
    const char *separators = NULL;
    QT_TRY(find_separators(source, &separators, error));
    bool has_text = false;
    QT_TRY(qt_open_text_table(source, text, separators, &has_text, error));
    if (has_text) {
        return QT_OK;
    }
    QT_TRY(find_layout(source, text, separators, &reader->layout, error));
    QT_TRY(qt_choose_columns(arena, inputs, &reader->layout, &reader->columns, error));
    qt_samples samples = {
        .fills_batch = true, .is_uniform = true, .context = reader, .read = read_sample};
    QT_TRY(scan_rows(reader, &samples.count, error));
    for (size_t index = 0; index < inputs->count; index++) {
        const qt_columns *columns = &reader->columns[index];
        samples.is_uniform &= !(columns->is_list || columns->is_open) ||
                              qt_input_size(&inputs->items[index], -1) != QT_UNKNOWN;
    }
    reader->cursor = reader->layout.cursor;
    qt_serve_samples(source, &samples);
    return QT_OK;
}
