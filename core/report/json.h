/* Pieces of the JSON that qtool writes, and of reading it again. */
#ifndef QT_REPORT_JSON_H
#define QT_REPORT_JSON_H

#include "core/qconfig/qconfig.h"

#include <cJSON.h>

/* NULL is null. Markup is escaped too, so that the text can stand inside an HTML page. */
void qt_json_string(qt_text *text, const char *string);
void qt_json_member(qt_text *text, const char *before, const char *key, const char *string);
/* The member "qconfig", after a comma. */
void qt_json_qconfig(qt_text *text, const qt_qconfig *qconfig);

/* NULL or NAN unless `object` is an object with such a member. The tree owns the result. */
const cJSON *qt_json_at(const cJSON *object, const char *key);
double qt_json_number_at(const cJSON *object, const char *key);
const char *qt_json_text_at(const cJSON *object, const char *key);

#endif
