#include "core/qconfig/rules.h"

enum {
    MAX_PATTERNS = 256 /* each is tried on every name */
};

/* `enabled` is kept inverted, so that `{0}` settings ask for nothing. */
static qt_status read_enabled(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                              void *field) {
    bool enabled = false;
    QT_TRY(qt_flag_kind.read(reader, key, node, &enabled));
    *(bool *)field = !enabled;
    return QT_OK;
}

static void write_enabled(qt_text *out, const qt_key *key, const void *field) {
    qt_flag_kind.write(out, key, &(bool){!*(const bool *)field});
}

static const qt_kind enabled_kind = {read_enabled, write_enabled, "\"type\": \"boolean\""};

static qt_status read_override(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                               void *field) {
    bool is_on = false;
    QT_TRY(qt_flag_kind.read(reader, key, node, &is_on));
    *(qt_override *)field = is_on ? QT_ON : QT_OFF;
    return QT_OK;
}

static void write_override(qt_text *out, const qt_key *key, const void *field) {
    qt_flag_kind.write(out, key, &(bool){*(const qt_override *)field == QT_ON});
}

static const qt_kind override_kind = {read_override, write_override, "\"type\": \"boolean\""};

static const qt_key keys[] = {
    {"activation", &qt_request_kind, QT_FIELD(qt_settings, activation),
     "How inputs are quantized; null for weights only.", "activations"},
    {"weight", &qt_request_kind, QT_FIELD(qt_settings, weight),
     "How weights are quantized; null leaves the layer in float.", "weights"},
    {"unpack_at_load", &override_kind, QT_FIELD(qt_settings, unpack_at_load),
     "As the qconfig's own key, for these layers."},
    {"integer_nbits", &override_kind, QT_FIELD(qt_settings, integer_nbits),
     "As the qconfig's own key, for these layers."},
    {"enabled", &enabled_kind, QT_FIELD(qt_settings, disabled),
     "false is like null, but keeps the other fields for stronger rules."},
    {0},
};

void qt_settings_overlay(qt_settings *settings, const qt_settings *stronger) {
    settings->disabled = stronger->disabled;
    qt_request_overlay(&settings->activation, &stronger->activation);
    qt_request_overlay(&settings->weight, &stronger->weight);
    if (stronger->unpack_at_load) {
        settings->unpack_at_load = stronger->unpack_at_load;
    }
    if (stronger->integer_nbits) {
        settings->integer_nbits = stronger->integer_nbits;
    }
}

static qt_status read_rule(const qt_reader *reader, qt_yaml_entry entry, qt_rule *rule) {
    *rule = (qt_rule){.key = entry.key->text, .mark = entry.key->mark};
    if (entry.value->type == QT_YAML_EMPTY) {
        return QT_FAIL_AT(reader->error, rule->mark,
                          "'%.200s' has an empty value; write null to leave it in float, or "
                          "indent 'activation' and 'weight' below it",
                          rule->key);
    }
    rule->settings.disabled = entry.value->type == QT_YAML_NULL;
    if (rule->settings.disabled) {
        return QT_OK;
    }
    QT_TRY(qt_expect(reader, &(qt_key){rule->key}, entry.value, QT_YAML_MAP,
                     "null, or a mapping with 'activation' and 'weight'"));
    return qt_read_keys(reader, keys, entry.value, &rule->settings, NULL);
}

static const char *lookup_key(qt_arena *arena, const qt_key *section, const char *key) {
    return section->kind == &qt_op_types_kind ? qt_fold(arena, key) : key;
}

static void add_rule(qt_arena *arena, const qt_key *section, qt_rule_set *set, qt_rule *rule) {
    rule->index = set->list.count;
    QT_PUSH(arena, set->list, rule);
    qt_map_put(&set->by_key, arena, lookup_key(arena, section, rule->key), rule);
}

/* A rule for a key that the base has too is laid over the base's, and takes the later place. */
static void extend_set(qt_arena *arena, const qt_key *section, qt_rule_set *set,
                       const qt_rule_set *added) {
    qt_rule_set base = *set;
    *set = (qt_rule_set){0};
    for (size_t index = 0; index < base.list.count; index++) {
        qt_rule *old = base.list.items[index];
        qt_rule *rule = qt_map_get(&added->by_key, lookup_key(arena, section, old->key));
        if (rule) {
            qt_settings_overlay(&old->settings, &rule->settings);
            rule->settings = old->settings;
        } else {
            add_rule(arena, section, set, old);
        }
    }
    for (size_t index = 0; index < added->list.count; index++) {
        add_rule(arena, section, set, added->list.items[index]);
    }
}

static qt_status read_rules(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                            void *field) {
    QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "a mapping of names to rules"));
    qt_rule_set added = {0};
    for (size_t index = 0; index < node->entries.count; index++) {
        qt_rule *rule = QT_NEW(reader->arena, qt_rule);
        QT_TRY(read_rule(reader, node->entries.items[index], rule));
        const qt_rule *first = qt_map_get(&added.by_key, lookup_key(reader->arena, key, rule->key));
        if (first) {
            return QT_FAIL_AT(reader->error, rule->mark,
                              "duplicate key '%.200s'; '%.200s' on line %u means the same",
                              rule->key, first->key, first->mark.line);
        }
        add_rule(reader->arena, key, &added, rule);
    }
    extend_set(reader->arena, key, field, &added);
    return QT_OK;
}

static qt_status read_modules(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                              void *field) {
    QT_TRY(read_rules(reader, key, node, field));
    const qt_rule_set *set = field;
    int patterns = 0;
    for (size_t index = 0; index < set->list.count; index++) {
        qt_rule *rule = set->list.items[index];
        if (!rule->pattern &&
            qt_pattern_compile(reader->arena, rule->key, &rule->pattern, reader->error) != QT_OK) {
            qt_error_at_mark(reader->error, rule->mark);
            return QT_BAD_USAGE;
        }
        if (rule->pattern && ++patterns > MAX_PATTERNS) {
            return QT_FAIL_AT(reader->error, rule->mark,
                              "more than %d patterns; plain names have no such limit",
                              MAX_PATTERNS);
        }
    }
    return QT_OK;
}

static void write_settings(qt_text *out, const qt_settings *settings) {
    if (settings->disabled && !qt_asks(&settings->activation, QT_ASK_ENABLED) &&
        !qt_asks(&settings->weight, QT_ASK_ENABLED)) {
        qt_text_print(out, "null");
    } else {
        qt_write_keys(out, keys, settings, NULL);
    }
}

void qt_list_rules(qt_text *out, const qt_rule_set *set, const qt_map *remarks) {
    enum {
        MAX_PLAIN_KEY_BYTES = 1000
    };
    for (size_t index = 0; index < set->list.count; index++) {
        const qt_rule *rule = set->list.items[index];
        const char *remark = qt_map_get(remarks, rule->key);
        if (remark) {
            qt_text_print(out, "  # %s\n", qt_yaml_remark(out->arena, remark));
        }
        qt_text key = {.arena = out->arena};
        qt_yaml_quote(&key, rule->key);
        qt_text_print(out, key.length > MAX_PLAIN_KEY_BYTES ? "  ? %s\n  : " : "  %s: ", key.data);
        write_settings(out, &rule->settings);
        qt_text_print(out, "\n");
    }
}

static void write_rules(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    const qt_rule_set *set = field;
    qt_text_print(out, "{");
    for (size_t index = 0; index < set->list.count; index++) {
        qt_text_print(out, "%s\n  ? ", index ? "," : ""); /* a key without ? has a length limit */
        qt_yaml_quote(out, set->list.items[index]->key);
        qt_text_print(out, " : ");
        write_settings(out, &set->list.items[index]->settings);
    }
    qt_text_print(out, "}");
}

static const char rules_schema[] =
    "\"type\": \"object\", \"additionalProperties\": {\"$ref\": \"#/$defs/rule\"}";

const qt_kind qt_modules_kind = {read_modules, write_rules, rules_schema};
const qt_kind qt_op_types_kind = {read_rules, write_rules, rules_schema};

void qt_describe_rule(qt_arena *arena, cJSON *schema) {
    cJSON_AddItemToObject(schema, "type",
                          cJSON_CreateStringArray((const char *[]){"object", "null"}, 2));
    qt_describe_keys(arena, schema, keys);
}
