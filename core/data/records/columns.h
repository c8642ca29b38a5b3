/* Which columns of a table feed which input. */
#ifndef QT_DATA_RECORDS_COLUMNS_H
#define QT_DATA_RECORDS_COLUMNS_H

#include "core/data/inputs/inputs.h"
#include "core/text/csv.h"

typedef struct {
    QT_VEC(size_t) indices; /* none if a rule fills the input */
    bool is_list;           /* its one column has a list in each cell */
    bool is_open;           /* there is no header: each row may end sooner or later */
    bool has_label;         /* or each has a last cell of text */
} qt_columns;

/* Gives the columns of each input. */
qt_status qt_choose_columns(qt_arena *arena, const qt_inputs *inputs, const qt_table_layout *layout,
                            qt_columns **columns, qt_error *error);

#endif
