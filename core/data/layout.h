/* How a CSV or TSV file is laid out, guessed from its first rows. The arena owns the result. */
#ifndef QT_DATA_LAYOUT_H
#define QT_DATA_LAYOUT_H

#include "core/data/cells.h"
#include "core/data/inputs.h"

/* Finds the separator, and the header and the data below any title. */
qt_status qt_find_layout(qt_arena *arena, const qt_inputs *inputs, const char *path, qt_bytes text,
                         qt_table_layout *layout, qt_error *error);

#endif
