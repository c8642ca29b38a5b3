#include "core/data/records/text_column.h"

#include "core/base/log.h"
#include "core/text/number.h"

enum {
    SNIFFED_ROWS = 40,
    MOST_COLUMNS = 256, /* a wider table holds numbers */
};

typedef QT_VEC(qt_row) row_list;

bool qt_seeks_text_column(const qt_inputs *inputs) {
    const qt_data_options *options = inputs->request.options;
    return inputs->tokenizer && !options->text.columns.count && !options->table.columns.count &&
           (options->text.input || qt_input_find(inputs, "input_ids"));
}

/* Several words, or a script that may need no spaces. */
static bool is_prose(qt_bytes cell) {
    bool found = false;
    for (size_t at = 0; at < cell.size && !found; at++) {
        found = cell.data[at] == ' ' || cell.data[at] >= 0x80;
    }
    return found && !qt_cell_is_numeric(cell);
}

static bool any_cell(const qt_row *row, bool (*test)(qt_bytes)) {
    size_t column = 0;
    while (column < row->cells.count && !test(row->cells.items[column])) {
        column++;
    }
    return column < row->cells.count;
}

/* Unlike token ids with a label in words. */
static bool is_mostly_prose(row_list rows) {
    size_t prose = 0;
    size_t numeric = 0;
    for (size_t index = 0; index < rows.count; index++) {
        for (size_t column = 0; column < rows.items[index].cells.count; column++) {
            qt_bytes cell = rows.items[index].cells.items[column];
            prose += is_prose(cell) ? cell.size : 0;
            numeric += qt_cell_is_numeric(cell) ? cell.size + 1 : 0;
        }
    }
    return prose > numeric;
}

/* Without a header, columns go by number. */
static qt_status choose(qt_arena *arena, const qt_inputs *inputs, const qt_row *header,
                        row_list rows, size_t *chosen, qt_error *error) {
    if (!is_mostly_prose(rows)) {
        return QT_OK;
    }
    qt_strings names = {0};
    size_t last = 0;
    size_t width = header->cells.count ? header->cells.count : rows.items[0].cells.count;
    for (size_t column = 0; column < width; column++) {
        qt_bytes heading = qt_cell(header, column);
        const char *name = header->cells.count
                               ? qt_copy_span(arena, (const char *)heading.data, heading.size)
                               : qt_format(arena, "%zu", column + 1);
        if (header->cells.count && qt_input_find(inputs, name)) {
            return QT_OK;
        }
        size_t texts = 0;
        for (size_t index = 0; index < rows.count; index++) {
            texts += is_prose(qt_cell(&rows.items[index], column));
        }
        if (2 * texts > rows.count) {
            QT_PUSH(arena, names, name);
            last = column;
        }
    }
    if (names.count > 1) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has text in the columns '%.100s'; name one, or two for a pair, in the "
                       "qconfig, as in `data: {text: {columns: [%.40s]}}`",
                       qt_join(arena, &names, "', '"), names.items[0]);
    }
    if (names.count) {
        qt_note("column '%.80s' is read as the text; data.text.columns names another",
                names.items[0]);
        *chosen = last;
    }
    return QT_OK;
}

static row_list first_rows(qt_arena *arena, qt_bytes text, char separator) {
    row_list rows = {0};
    for (qt_cursor cursor = {text, .line = 1}; rows.count < SNIFFED_ROWS && qt_peek(&cursor, 0);) {
        qt_row row = {0};
        qt_read_row(arena, &cursor, separator, &row);
        if (row.cells.count > MOST_COLUMNS) {
            return (row_list){0};
        }
        if (row.cells.count) {
            QT_PUSH(arena, rows, row);
        }
    }
    return rows;
}

/* Sentences have commas too, but not as many in each row. */
static char find_separator(qt_bytes text, const char *separators) {
    char best = *separators;
    size_t most = 0;
    for (const char *separator = separators; *separator; separator++) {
        QT_SCRATCH(scratch);
        row_list rows = first_rows(&scratch, text, *separator);
        size_t even = 0;
        for (size_t index = 0; index < rows.count; index++) {
            size_t width = rows.items[index].cells.count;
            even += width > 1 && width == rows.items[0].cells.count;
        }
        if (even > most && 2 * even > rows.count) {
            best = *separator;
            most = even;
        }
    }
    return best;
}

qt_status qt_find_text_column(qt_arena *arena, const qt_inputs *inputs, qt_bytes text,
                              const char *separators, qt_table_layout *layout, size_t *column,
                              qt_error *error) {
    *layout = (qt_table_layout){find_separator(text, separators), .cursor = {text, .line = 1}};
    row_list rows = first_rows(arena, text, layout->separator);
    if (rows.count > 1 && !any_cell(&rows.items[0], qt_cell_is_numeric) &&
        (any_cell(&rows.items[1], qt_cell_is_numeric) || !any_cell(&rows.items[0], is_prose))) {
        while (!layout->header.cells.count) {
            qt_read_row(arena, &layout->cursor, layout->separator, &layout->header);
        }
        rows = (row_list){rows.items + 1, rows.count - 1};
    }
    layout->example = rows.count ? rows.items[0] : (qt_row){0};
    return choose(arena, inputs, &layout->header, rows, column, error);
}

static qt_bytes cell_of(qt_arena *arena, const cJSON *value) {
    return qt_bytes_of(cJSON_IsString(value)   ? value->valuestring
                       : cJSON_IsNumber(value) ? qt_format(arena, "%g", value->valuedouble)
                                               : "");
}

qt_status qt_find_text_key(const qt_inputs *inputs, const qt_json_records *records,
                           const char **key, qt_error *error) {
    QT_SCRATCH(scratch);
    const cJSON *first = records->items[0];
    if (!cJSON_IsObject(first) || cJSON_GetArraySize(first) > MOST_COLUMNS) {
        return QT_OK;
    }
    qt_row header = {0};
    row_list rows = {QT_NEW_ARRAY(&scratch, qt_row, records->count), records->count};
    for (const cJSON *item = first->child; item; item = item->next) {
        QT_PUSH(&scratch, header.cells, qt_bytes_of(item->string));
        for (size_t index = 0; index < rows.count; index++) {
            QT_PUSH(&scratch, rows.items[index].cells,
                    cell_of(&scratch, cJSON_GetObjectItem(records->items[index], item->string)));
        }
    }
    size_t column = SIZE_MAX;
    QT_TRY(choose(&scratch, inputs, &header, rows, &column, error));
    *key = column == SIZE_MAX ? *key : cJSON_GetArrayItem(first, (int)column)->string;
    return QT_OK;
}
