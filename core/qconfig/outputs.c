#include "core/qconfig/outputs.h"

#include "core/base/map.h"
#include "core/qconfig/sections.h"

static const qt_word kinds[] = {
    {"classes", QT_OUTPUT_CLASSES},       {"tokens", QT_OUTPUT_TOKENS},
    {"detections", QT_OUTPUT_DETECTIONS}, {"mask", QT_OUTPUT_MASK},
    {"embedding", QT_OUTPUT_EMBEDDING},   {"audio", QT_OUTPUT_AUDIO},
    {"values", QT_OUTPUT_VALUES},         {"state", QT_OUTPUT_STATE},
    {"ignore", QT_OUTPUT_IGNORE},         {0},
};

static const qt_word formats[] = {
    {"yolov5", QT_BOXES_YOLOV5, "yolov7"},
    {"yolov8", QT_BOXES_YOLOV8, "yolo11 yolov11"},
    {"yolox", QT_BOXES_YOLOX},
    {"separate", QT_BOXES_SEPARATE},
    {"detr", QT_BOXES_DETR},
    {"rows", QT_BOXES_ROWS, "nms"},
    {0},
};

const char *qt_output_kind_name(qt_output_kind kind) {
    return qt_word_name(kinds, (int)kind);
}

const char *qt_box_format_name(qt_box_format format) {
    return qt_word_name(formats, (int)format);
}

static const qt_key condition_keys[] = {
    {"output", &qt_text_kind, QT_FIELD(qt_output_condition, output),
     "Another output, with a number for each element or row of this one."},
    {"above", &qt_number_kind, QT_FIELD(qt_output_condition, above),
     "What the float model's number there must exceed."},
    {0},
};

enum {
    KIND,
    FORMAT,
    THRESHOLD,
    WHERE,
    MIN_FIDELITY,
    KEY_COUNT,
};

static const qt_key rule_keys[] = {
    [KIND] = {"kind", &qt_choice_kind, QT_FIELD(qt_output_rule, kind), "What the output is for.",
              .words = kinds},
    [FORMAT] = {"format", &qt_choice_kind, QT_FIELD(qt_output_rule, format),
                "The layout of detections.", .words = formats},
    [THRESHOLD] = {"threshold", &qt_number_kind, QT_FIELD(qt_output_rule, threshold),
                   "The least score of a detection.", NULL, 0.001, 1},
    [WHERE] = {"where", &qt_section_kind, QT_FIELD(qt_output_rule, where),
               "Judge values only where another output is high.", .keys = condition_keys},
    [MIN_FIDELITY] = {"min_fidelity", &qt_number_kind, QT_FIELD(qt_output_rule, min_fidelity),
                      "This output's bound, in place of its kind's.", NULL, 0.001, 1},
    [KEY_COUNT] = {0},
};

static qt_status read_rule(const qt_reader *reader, const qt_yaml *node, qt_output_rule *rule) {
    static const qt_output_kind needs[KEY_COUNT] = {[FORMAT] = QT_OUTPUT_DETECTIONS,
                                                    [THRESHOLD] = QT_OUTPUT_DETECTIONS,
                                                    [WHERE] = QT_OUTPUT_VALUES};
    if (node->type != QT_YAML_MAP) {
        return qt_choice_kind.read(reader, &rule_keys[KIND], node, &rule->kind);
    }
    qt_mark marks[KEY_COUNT] = {0};
    QT_TRY(qt_read_keys(reader, rule_keys, node, rule, marks));
    for (int option = 0; option < KEY_COUNT; option++) {
        if (!marks[option].file || !needs[option]) {
            continue;
        }
        if (rule->kind && rule->kind != needs[option]) {
            return QT_FAIL_AT(reader->error, marks[option], "'%s' is for the kind %s, not %s",
                              rule_keys[option].name, qt_output_kind_name(needs[option]),
                              qt_output_kind_name(rule->kind));
        }
        rule->kind = needs[option];
    }
    if (marks[WHERE].file && !rule->where.output) {
        return QT_FAIL_AT(reader->error, marks[WHERE],
                          "'where' needs an output, as in {output: confidence, above: 0.9}");
    }
    return QT_OK;
}

/* They go after those of the base, because the last rule that matches an output holds. */
static qt_status read_rules(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                            void *field) {
    qt_output_rules *rules = field;
    if (node->type == QT_YAML_NULL) {
        *rules = (qt_output_rules){0};
        return QT_OK;
    }
    QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "a mapping from outputs to kinds"));
    qt_map named = {0};
    qt_output_rules merged = {0};
    for (size_t index = 0; index < node->entries.count; index++) {
        qt_map_put(&named, reader->arena, node->entries.items[index].key->text, rules);
    }
    for (size_t index = 0; index < rules->count; index++) {
        if (!qt_map_get(&named, rules->items[index].key)) {
            QT_PUSH(reader->arena, merged, rules->items[index]);
        }
    }
    for (size_t index = 0; index < node->entries.count; index++) {
        qt_output_rule rule = {.key = node->entries.items[index].key->text};
        QT_TRY(read_rule(reader, node->entries.items[index].value, &rule));
        QT_PUSH(reader->arena, merged, rule);
    }
    *rules = merged;
    return QT_OK;
}

static void write_rules(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    const qt_output_rules *rules = field;
    qt_text_print(out, "{");
    for (size_t index = 0; index < rules->count; index++) {
        qt_text_print(out, "%s? ", index ? ", " : "");
        qt_yaml_quote(out, rules->items[index].key);
        qt_text_print(out, " : ");
        qt_write_keys(out, rule_keys, &rules->items[index], NULL);
    }
    qt_text_print(out, "}");
}

static void describe_rules(qt_arena *arena, cJSON *schema, const qt_key *key) {
    (void)key;
    cJSON *choices =
        cJSON_AddArrayToObject(cJSON_AddObjectToObject(schema, "additionalProperties"), "anyOf");
    qt_describe_words(arena, qt_describe_choice(choices, "string"), &rule_keys[KIND]);
    qt_describe_keys(arena, qt_describe_choice(choices, "object"), rule_keys);
}

const qt_kind qt_output_rules_kind = {read_rules, write_rules, "\"type\": [\"object\", \"null\"]",
                                      describe_rules};
