/* The rows and cells of a CSV or TSV file, and how the file is laid out. */
#ifndef QT_DATA_CELLS_H
#define QT_DATA_CELLS_H

#include "core/data/cursor.h"
#include "core/data/inputs.h"

/* The cells borrow from the text, without their quotes and blanks. None is blank at the end. */
typedef struct {
    QT_VEC(qt_bytes) cells;
    size_t line;
} qt_row;

typedef struct {
    char separator;
    qt_row header;    /* without cells if there is none */
    qt_row example;   /* of each column, an early cell: a number if there is one */
    qt_cursor cursor; /* at the first row of data */
} qt_table_layout;

/* Finds the separator, and the header and the data below any title, from the first rows. */
qt_status qt_find_layout(qt_arena *arena, const qt_inputs *inputs, const char *path, qt_bytes text,
                         qt_table_layout *layout, qt_error *error);

/* Reads the next row that is not blank, a comment or the header again, using the row's cells
 * again. False at the end. */
bool qt_next_row(qt_arena *arena, const qt_table_layout *layout, qt_cursor *cursor, qt_row *row);

/* Blank past the end of the row. */
qt_bytes qt_cell(const qt_row *row, size_t column);

/* Takes the next item off a list such as "[1, 2, 3]" or "1 2 3". False at its end. */
bool qt_take_item(qt_bytes *list, qt_bytes *item);

/* A number with either decimal mark, or a list of numbers. */
bool qt_cell_is_numeric(qt_bytes cell);

#endif
