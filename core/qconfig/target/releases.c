#include "core/qconfig/target/releases.h"

#include "core/base/checked.h"
#include "core/ops/registry.h"

#include <stdlib.h>

static qt_status read_version(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                              void *field) {
    const char **version = field;
    *version = NULL;
    if (node->type == QT_YAML_NULL) {
        return QT_OK;
    }
    const char *text = node->type == QT_YAML_SCALAR ? node->text : "";
    text += *text == 'v';
    if (!strchr(text, '.') || *text == '.' || text[strspn(text, "0123456789.")]) {
        return qt_mismatch(reader, key, node, "a version such as \"1.17\"");
    }
    *version = text;
    return QT_OK;
}

static void write_version(qt_text *out, const qt_key *key, const void *field) {
    if (*(const char *const *)field) {
        qt_text_kind.write(out, key, field);
    } else {
        qt_text_print(out, "null");
    }
}

const qt_kind qt_version_kind = {read_version, write_version,
                                 "\"type\": [\"string\", \"number\", \"null\"]"};

static const qt_key keys[] = {
    {"version", &qt_version_kind, QT_FIELD(qt_release, version), "The first that it holds for."},
    {"newest_opset", &qt_integer_kind, QT_FIELD(qt_release, newest_opset),
     "The newest opset that it loads.", NULL, QT_LOWEST_RELEASE_OPSET, QT_NEWEST_OPSET},
    {"newest_ir_version", &qt_integer_kind, QT_FIELD(qt_release, newest_ir_version),
     "Likewise for the IR version.", NULL, 3, QT_NEWEST_IR_VERSION},
    {"nbits_4_only", &qt_flag_kind, QT_FIELD(qt_release, nbits_4_only),
     "Its MatMulNBits takes 4-bit weights alone."},
    {"no_block_gather", &qt_flag_kind, QT_FIELD(qt_release, no_block_gather),
     "It lacks GatherBlockQuantized."},
    {"no_quantized_cache", &qt_flag_kind, QT_FIELD(qt_release, no_quantized_cache),
     "Its key-value cache is float."},
    {0},
};

static qt_status read_releases(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                               void *field) {
    static const char what[] = "a list of mappings, each with a version";
    qt_releases *releases = field;
    *releases = (qt_releases){0};
    QT_TRY(qt_expect(reader, key, node, QT_YAML_LIST, what));
    for (size_t index = 0; index < node->entries.count; index++) {
        const qt_yaml *item = node->entries.items[index].value;
        qt_release release = {.newest_opset = QT_NEWEST_OPSET,
                              .newest_ir_version = QT_NEWEST_IR_VERSION};
        QT_TRY(qt_expect(reader, key, item, QT_YAML_MAP, what));
        QT_TRY(qt_read_keys(reader, keys, item, &release, NULL));
        if (!release.version) {
            return qt_mismatch(reader, key, item, what);
        }
        QT_PUSH(reader->arena, *releases, release);
    }
    return QT_OK;
}

static void write_releases(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    const qt_releases *releases = field;
    qt_text_print(out, "[");
    for (size_t index = 0; index < releases->count; index++) {
        qt_text_print(out, "%s", index ? ", " : "");
        qt_write_keys(out, keys, &releases->items[index], NULL);
    }
    qt_text_print(out, "]");
}

static void describe_releases(qt_arena *arena, cJSON *schema, const qt_key *key) {
    (void)key;
    cJSON *item = cJSON_AddObjectToObject(schema, "items");
    cJSON_AddStringToObject(item, "type", "object");
    qt_describe_keys(arena, item, keys);
}

const qt_kind qt_releases_kind = {read_releases, write_releases, "\"type\": \"array\"",
                                  describe_releases};

/* By the first two numbers, as a patch adds no operator. */
static bool is_older(const char *version, const char *other) {
    char *rest[2];
    long major = strtol(version, &rest[0], 10);
    long other_major = strtol(other, &rest[1], 10);
    return major != other_major ? major < other_major
                                : strtol(rest[0] + 1, NULL, 10) < strtol(rest[1] + 1, NULL, 10);
}

qt_status qt_find_release(const qt_target *target, const char *version, qt_release *release,
                          qt_error *error) {
    *release =
        (qt_release){NULL, target->newest_opset, target->newest_ir_version, target->nbits_4_only};
    if (!version) {
        return QT_OK;
    }
    const qt_releases *releases = &target->releases;
    if (!releases->count) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "the target %s lists no releases, so 'runtime_version' cannot be met",
                       target->name);
    }
    for (size_t index = 0; index < releases->count; index++) {
        if (!is_older(version, releases->items[index].version)) {
            *release = releases->items[index];
        }
    }
    if (!release->version) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "the target %s is known from version %s on, and %.40s is older",
                       target->name, releases->items[0].version, version);
    }
    release->newest_opset = QT_MIN(release->newest_opset, target->newest_opset);
    release->newest_ir_version = QT_MIN(release->newest_ir_version, target->newest_ir_version);
    return QT_OK;
}
