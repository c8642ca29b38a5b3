/* The fields of the report's rows, by name, for the formats that write them all. */
#ifndef QT_REPORT_FIELDS_H
#define QT_REPORT_FIELDS_H

#include "core/report/report.h"

typedef enum {
    QT_FIELD_TEXT,
    QT_FIELD_FLAG,
    QT_FIELD_COUNT,
    QT_FIELD_DECIBELS,
    QT_FIELD_SHARE,
    QT_FIELD_NUMBER, /* enough digits for a float32 */
} qt_field_kind;

typedef struct {
    const char *name; /* NULL ends a table; "weight.dtype" is `dtype` in the group `weight` */
    qt_field_kind kind;
    size_t offset;
} qt_field;

extern const qt_field qt_layer_fields[];
extern const qt_field qt_output_fields[];
extern const qt_field qt_constant_fields[];
extern const qt_field qt_gate_fields[];
extern const qt_field qt_change_fields[];

/* A text as it is, or a number or flag as JSON spells it. NULL if it was not measured. */
const char *qt_field_value(qt_arena *arena, const qt_field *field, const void *row);
const char *qt_number_text(qt_arena *arena, qt_field_kind kind, double number);

#endif
