/* The rules of a qconfig, and from what they ask to complete specs. */
#ifndef QT_QCONFIG_RULES_H
#define QT_QCONFIG_RULES_H

#include "core/base/map.h"
#include "core/qconfig/pattern.h"
#include "core/qconfig/qconfig.h"
#include "core/qconfig/request.h"

/* A flag that a rule may leave to weaker rules, and those to the key of the same name. */
typedef enum {
    QT_INHERIT,
    QT_ON,
    QT_OFF,
} qt_override;

static inline bool qt_override_or(qt_override override, bool inherited) {
    return override ? override == QT_ON : inherited;
}

/* What one rule asks for, or several laid over one another. */
typedef struct {
    bool disabled;
    qt_request activation;
    qt_request weight;
    qt_override unpack_at_load;
    qt_override integer_nbits;
} qt_settings;

typedef struct {
    const char *key;
    qt_mark mark;
    size_t index;              /* in its list */
    const qt_pattern *pattern; /* NULL for a plain name */
    qt_settings settings;
} qt_rule;

/* In the order written, a base's first. Rules with one key in two files have become one. */
typedef struct {
    QT_VEC(qt_rule *) list;
    qt_map by_key; /* operator types are folded */
} qt_rule_set;

struct qt_rules {
    qt_rule_set modules;
    qt_rule_set op_types;
    qt_mark target; /* where these were last named */
    qt_mark format;
    qt_mark io;
    qt_mark runtime_version;
};

extern const qt_kind qt_modules_kind;
extern const qt_kind qt_op_types_kind;

/* Adds an indented line for each rule, after its comment if `remarks` has one for its key. */
void qt_list_rules(qt_text *out, const qt_rule_set *set, const qt_map *remarks);

void qt_settings_overlay(qt_settings *settings, const qt_settings *stronger);

/* Fills in what the settings leave open, from their observers and the target. */
void qt_complete_settings(const qt_qconfig *qconfig, const qt_settings *settings,
                          qt_spec *activation, qt_spec *weight);

/* Refuses what makes no sense or the target cannot run. Only a layer has a weight to check. */
qt_status qt_check_settings(const qt_qconfig *qconfig, const qt_settings *settings, bool is_layer,
                            qt_error *error);

/* Members of the JSON Schema that the two kinds refer to. */
void qt_describe_rule(qt_arena *arena, cJSON *schema);

#endif
