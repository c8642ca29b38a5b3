/* The parts of the JSON report that other JSON is made of too. */
#ifndef QT_REPORT_JSON_H
#define QT_REPORT_JSON_H

#include "core/qconfig/qconfig.h"

/* NULL is null. Markup is escaped too, so that the text can stand inside an HTML page. */
void qt_json_string(qt_text *text, const char *string);
void qt_json_member(qt_text *text, const char *before, const char *key, const char *string);
/* The member "qconfig", after a comma. */
void qt_json_qconfig(qt_text *text, const qt_qconfig *qconfig);

#endif
