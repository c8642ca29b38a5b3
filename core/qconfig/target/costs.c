#include "core/qconfig/target/costs.h"

#include "core/qconfig/target/target.h"

enum {
    FIRST_TERM = 3
};

#define TERM_KEY(name)                                                                             \
    {#name, &qt_number_kind, QT_FIELD(qt_costs, nanoseconds[QT_TERM_##name]), "", NULL, 0, 1e9},

static const qt_key keys[FIRST_TERM + QT_TERM_COUNT + 1] = {
    {"measured", &qt_flag_kind, QT_FIELD(qt_costs, measured), ""},
    {"block", &qt_integer_kind, QT_FIELD(qt_costs, block), "", NULL, 0, 256},
    {"alignment", &qt_integer_kind, QT_FIELD(qt_costs, alignment), "", NULL, 0, 256},
    QT_EACH_TERM(TERM_KEY)};

const char *qt_term_name(qt_term_kind term) {
    return keys[FIRST_TERM + term].name;
}

/* Another release may have stored terms that this one does not count. */
static const qt_yaml *known_terms(qt_arena *arena, const qt_yaml *map) {
    qt_yaml *known = qt_arena_copy(arena, map, 1, sizeof *map);
    memset(&known->entries, 0, sizeof known->entries);
    for (size_t index = 0; index < map->entries.count; index++) {
        const qt_key *key = keys;
        while (key->name && !qt_equal(key->name, map->entries.items[index].key->text)) {
            key++;
        }
        if (key->name) {
            QT_PUSH(arena, known->entries, map->entries.items[index]);
        }
    }
    return known;
}

static qt_status read_class(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                            void *field) {
    const qt_costs **held = field;
    if (node->type == QT_YAML_NULL) {
        *held = NULL;
        return QT_OK;
    }
    QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "a mapping of terms to nanoseconds, or null"));
    qt_costs *costs = QT_NEW(reader->arena, qt_costs);
    *costs = *held ? **held : *costs;
    *held = costs;
    return qt_read_keys(reader, keys, reader->is_stored ? known_terms(reader->arena, node) : node,
                        costs, NULL);
}

static void write_class(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    qt_write_keys(out, keys, *(const qt_costs *const *)field, NULL);
}

static const qt_kind class_kind = {read_class, write_class, "\"type\": [\"object\", \"null\"]"};

#define CLASS_KEY(name, cpu, help)                                                                 \
    { name, &class_kind, (cpu) * sizeof(qt_costs *), sizeof(qt_costs *), help }

const qt_key qt_costs_keys[] = {
    CLASS_KEY("avx2", QT_CPU_AVX2, "On x86 without VNNI."),
    CLASS_KEY("vnni", QT_CPU_VNNI, "On x86 with VNNI."),
    CLASS_KEY("arm", QT_CPU_ARM, "On Arm with dot products."),
    {0},
};
