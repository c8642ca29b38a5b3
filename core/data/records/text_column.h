/* Finding the text of a table or of records that do not call it "text", by what the cells hold. */
#ifndef QT_DATA_RECORDS_TEXT_COLUMN_H
#define QT_DATA_RECORDS_TEXT_COLUMN_H

#include "core/data/records/json_columns.h"
#include "core/text/csv.h"

/* Whether the model takes text, and the qconfig leaves open where that is. */
bool qt_seeks_text_column(const qt_inputs *inputs);

/* Each finds the one column of sentences; several are an error that names them. Where there is
 * none, the result stays as it is. The arena owns the layout, and the key is the first record's. */
qt_status qt_find_text_column(qt_arena *arena, const qt_inputs *inputs, qt_bytes text,
                              const char *separators, qt_table_layout *layout, size_t *column,
                              qt_error *error);
qt_status qt_find_text_key(const qt_inputs *inputs, const qt_json_records *records,
                           const char **key, qt_error *error);

#endif
