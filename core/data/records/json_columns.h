/* JSON records such as {"height": 1.8, "weight": 75}, whose keys are the columns of a table. */
#ifndef QT_DATA_RECORDS_JSON_COLUMNS_H
#define QT_DATA_RECORDS_JSON_COLUMNS_H

#include "core/data/inputs/inputs.h"

#include <cJSON.h>

typedef QT_VEC(const cJSON *) qt_json_records;

bool qt_is_json_row(const qt_inputs *inputs, const cJSON *record);

/* The keys that feed the only input, chosen as a table's columns are. The first record, which is a
 * row, is the header, and all show which keys have numbers. The arena owns the keys. */
qt_status qt_choose_json_columns(qt_arena *arena, const qt_inputs *inputs,
                                 const qt_json_records *records, qt_strings *keys, qt_error *error);

/* The record's numbers under these keys, as a list in the arena. */
qt_status qt_gather_json_columns(qt_arena *arena, const qt_strings *keys, const cJSON *record,
                                 const cJSON **list, qt_error *error);

#endif
