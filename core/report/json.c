#include "core/report/json.h"

void qt_json_string(qt_text *text, const char *string) {
    if (!string) {
        qt_text_print(text, "null");
        return;
    }
    qt_text_print(text, "\"");
    while (*string) {
        uint32_t code = 0;
        size_t length = qt_utf8_decode(string, &code);
        if (!length) {
            qt_text_print(text, "\\\\x%02x", (uint8_t)*string);
        } else if (code == '"' || code == '\\' || code == '\n') {
            qt_text_print(text, "\\%c", code == '\n' ? 'n' : *string);
        } else if (qt_is_control(code) || code == '<' || code == '>' || code == '&') {
            qt_text_print(text, "\\u%04x", code);
        } else {
            qt_text_add(text, string, length);
        }
        string += length ? length : 1;
    }
    qt_text_print(text, "\"");
}

void qt_json_member(qt_text *text, const char *before, const char *key, const char *string) {
    qt_text_print(text, "%s\"%s\": ", before, key);
    qt_json_string(text, string);
}

void qt_json_qconfig(qt_text *text, const qt_qconfig *qconfig) {
    qt_text_print(text, ",\n \"qconfig\": ");
    if (!qconfig) {
        qt_text_print(text, "null");
        return;
    }
    qt_json_member(text, "{", "name", qconfig->name);
    qt_json_member(text, ", ", "base", qconfig->base);
    qt_json_member(text, ", ", "target", qconfig->target.name);
    qt_text_print(text, "}");
}

const cJSON *qt_json_at(const cJSON *object, const char *key) {
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

double qt_json_number_at(const cJSON *object, const char *key) {
    return cJSON_GetNumberValue(qt_json_at(object, key));
}

const char *qt_json_text_at(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(qt_json_at(object, key));
}
