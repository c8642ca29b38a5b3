#include "core/qconfig/qconfig.h"

#include "core/base/checked.h"
#include "core/qconfig/rules.h"
#include "core/qconfig/sections.h"
#include "core/qconfig/source.h"
#include "core/text/number.h"

#include "core/qconfig/target/releases.h"
#include <cJSON.h>
#include <stdlib.h>

/* Each file of an `extends` chain is read over what its base left here. */
typedef struct {
    qt_qconfig qconfig;
    struct qt_rules rules;
} document;

static const char default_preset[] = "int8";
static const char plain_preset[] = "minmax";

static qt_status read_source(const qt_reader *parent, const qt_yaml *name, document *result);

static qt_status read_extends(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                              void *field) {
    QT_TRY(qt_expect(reader, key, node, QT_YAML_SCALAR, "the name of a preset, or a file"));
    return read_source(reader, node, field);
}

static qt_status pass_over(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                           void *field) {
    (void)reader, (void)key, (void)node, (void)field;
    return QT_OK;
}

static const qt_kind extends_kind = {read_extends, NULL, "\"type\": \"string\""};
static const qt_kind remark_kind = {pass_over, NULL, ""};

static const qt_word formats[] = {{"qdq", QT_FORMAT_QDQ}, {"qoperator", QT_FORMAT_QOPERATOR}, {0}};

static const qt_word cpus[] = {
    {"any", QT_CPU_ANY}, {"avx2", QT_CPU_AVX2}, {"vnni", QT_CPU_VNNI}, {"arm", QT_CPU_ARM}, {0},
};

const char *qt_cpu_name(qt_cpu cpu) {
    return qt_word_name(cpus, (int)cpu);
}

static const qt_word io_types[] = {
    {"float", QT_UNDEFINED}, {"uint8", QT_UINT8}, {"int8", QT_INT8}, {0}};
static const qt_word float_types[] = {
    {"float", QT_UNDEFINED, "float32"}, {"float16", QT_FLOAT16}, {0}};

static const qt_word cache_types[] = {{"float", QT_UNDEFINED}, {"int8", QT_INT8}, {0}};
static const qt_word occasions[] = {{"false", QT_NEVER, "no off 0"},
                                    {"true", QT_ALWAYS, "yes on 1"},
                                    {"auto", QT_IN_DECODERS},
                                    {0}};

static const qt_key io_keys[] = {
    {"inputs", &qt_choice_kind, QT_FIELD(qt_io_types, inputs), "The type of its float inputs.",
     .words = io_types},
    {"outputs", &qt_choice_kind, QT_FIELD(qt_io_types, outputs), "The type of its float outputs.",
     .words = io_types},
    {0},
};

static const qt_key calibration_keys[] = {
    {"keep_feeds", &qt_integer_kind, QT_FIELD(qt_calibration_options, keep_batches),
     "How many feeds the statistics keep, to measure errors on.", NULL, 0, 1e6},
    {"keep_bytes", &qt_size_kind, QT_FIELD(qt_calibration_options, keep_bytes),
     "The most that the kept feeds may take together.", NULL, 0, 1e12},
    {"work_bytes", &qt_size_kind, QT_FIELD(qt_calibration_options, work_bytes),
     "The memory for weights and activations; the rest goes to temporary files.", NULL, 1, 1e13},
    {"batch_size", &qt_integer_kind, QT_FIELD(qt_calibration_options, batch_size),
     "Samples in a feed, where the batch axis is dynamic.", NULL, 1, 1e6},
    {"hold_out", &qt_flag_kind, QT_FIELD(qt_calibration_options, hold_out),
     "Keep the validation feeds and outliers out of all ranges, which a verdict needs."},
    {0},
};

enum {
    EXTENDS,
    TARGET,
    FORMAT,
    MODULES,
    OP_TYPES,
    CPU,
    IO,
    RUNTIME_VERSION,
};

static const qt_key keys[] = {
    [EXTENDS] = {"extends", &extends_kind, .help = "The preset or file that this one changes."},
    [TARGET] = {"target", &qt_target_kind, QT_FIELD(document, qconfig.target),
                "The runtime: a built-in target, a file or a mapping.", .keys = qt_target_keys},
    [FORMAT] = {"format", &qt_choice_kind, QT_FIELD(document, qconfig.format),
                "Q/DQ pairs, or the QLinear operators.", .words = formats},
    [MODULES] = {"modules", &qt_modules_kind, QT_FIELD(document, rules.modules),
                 "Rules by module name, node name, glob or re:expression; \"\" is the whole model.",
                 "module_name"},
    [OP_TYPES] = {"op_types", &qt_op_types_kind, QT_FIELD(document, rules.op_types),
                  "Rules by operator type.", "object_type"},
    [CPU] = {"cpu", &qt_choice_kind, QT_FIELD(document, qconfig.cpu),
             "The class of CPU whose costs and weight range to assume.", .words = cpus},
    [IO] = {"io", &qt_section_kind, QT_FIELD(document, qconfig.io),
            "Have the model take or give codes in place of floats.", .keys = io_keys},
    [RUNTIME_VERSION] = {"runtime_version", &qt_version_kind,
                         QT_FIELD(document, qconfig.runtime_version),
                         "The oldest version of the target that must load the file."},
    {"float_type", &qt_choice_kind, QT_FIELD(document, qconfig.float_type),
     "The type of what is not quantized, and of scales.", .words = float_types},
    {"scale_type", &qt_choice_kind, QT_FIELD(document, qconfig.scale_type),
     "The type in which the scales of groups are stored, where the target's kernel reads groups.",
     .words = float_types},
    {"signed_scales", &qt_flag_kind, QT_FIELD(document, qconfig.signed_scales),
     "Let such a scale be negative, so that symmetric groups of under 8 bits use every code."},
    {"kv_cache", &qt_choice_kind, QT_FIELD(document, qconfig.kv_cache),
     "The type of the key-value cache of GroupQueryAttention.", .words = cache_types},
    {"activation_products", &qt_flag_kind, QT_FIELD(document, qconfig.activation_products),
     "Quantize both sides of a MatMul of two computed values, as in attention."},
    {"quantize_embeddings", &qt_flag_kind, QT_FIELD(document, qconfig.quantize_embeddings),
     "Store an embedding table in integers under a static rule too."},
    {"integer_nbits", &qt_choice_kind, QT_FIELD(document, qconfig.integer_nbits),
     "Let MatMulNBits round its input to 8 bits in blocks, for speed; auto does so in a decoder.",
     .words = occasions},
    {"unpack_at_load", &qt_flag_kind, QT_FIELD(document, qconfig.unpack_at_load),
     "Write weights-only layers in the form that the runtime turns to float when it loads."},
    {"fuse_attention", &qt_flag_kind, QT_FIELD(document, qconfig.fuse_attention),
     "Write unmasked float attention over many positions as MultiHeadAttention."},
    {"short_names", &qt_flag_kind, QT_FIELD(document, qconfig.short_names),
     "Keep only the end of a long name that is made for a node, a scale or codes."},
    {"choose_modes", &qt_flag_kind, QT_FIELD(document, qconfig.choose_modes),
     "Give each layer that no rule names the mode that the cost model finds fastest."},
    {"algorithms", &qt_algorithms_kind, QT_FIELD(document, qconfig.algorithms),
     "Accuracy algorithms, each a name or {name: ..., options}."},
    {"tune", &qt_budget_kind, QT_FIELD(document, qconfig.tune),
     "Raise the precision of the worst layers until this budget holds.", .keys = qt_budget_keys},
    {"outputs", &qt_output_rules_kind, QT_FIELD(document, qconfig.outputs),
     "By an output's name or a glob: what it is for, where qtool does not recognize that."},
    {"calibration", &qt_section_kind, QT_FIELD(document, qconfig.calibration),
     "How feeds are batched and kept.", .keys = calibration_keys},
    {"data", &qt_section_kind, QT_FIELD(document, qconfig.data), "How files become tensors.",
     .keys = qt_data_keys},
    {"anchors", &remark_kind, .help = "A place to define YAML anchors; qtool passes over it."},
    {"$schema", &remark_kind, .help = "For editors; qtool passes over it."},
    {"name", &qt_text_kind, QT_FIELD(document, qconfig.name)},
    {"base", &qt_text_kind, QT_FIELD(document, qconfig.base)},
    {0},
};

static qt_status read_document(const qt_reader *reader, const qt_yaml *root, document *result) {
    qt_mark marks[QT_LENGTH(keys)] = {0};
    QT_TRY(qt_read_keys(reader, keys, root, result, marks));
    result->rules.target = marks[TARGET].file ? marks[TARGET] : result->rules.target;
    result->rules.format = marks[FORMAT].file ? marks[FORMAT] : result->rules.format;
    result->rules.io = marks[IO].file ? marks[IO] : result->rules.io;
    if (marks[RUNTIME_VERSION].file) {
        result->rules.runtime_version = marks[RUNTIME_VERSION];
    }
    return QT_OK;
}

/* A file with a rule for the whole model gets nothing that it does not ask for. */
static const char *implied_base(qt_arena *arena, const qt_yaml *root) {
    const qt_yaml *modules = qt_find_value(arena, root, &keys[MODULES]);
    size_t count = modules && modules->type == QT_YAML_MAP ? modules->entries.count : 0;
    for (size_t index = 0; index < count; index++) {
        if (!*modules->entries.items[index].key->text) {
            return plain_preset;
        }
    }
    return default_preset;
}

static qt_status read_source(const qt_reader *parent, const qt_yaml *name, document *result) {
    qt_reader reader;
    const qt_yaml *root = NULL;
    QT_TRY(qt_open_source(parent, qt_presets, name, &reader, &root));
    bool is_preset = root->mark.is_builtin;
    if (!is_preset && !qt_find_value(reader.arena, root, &keys[EXTENDS])) {
        QT_TRY(read_source(&reader, &(qt_yaml){.text = implied_base(reader.arena, root)}, result));
    }
    QT_TRY(read_document(&reader, root, result));
    result->qconfig.name = reader.name;
    result->qconfig.base = is_preset ? reader.name : result->qconfig.base;
    return QT_OK;
}

static qt_status finish(document *result, const qt_qconfig **qconfig, qt_error *error) {
    const qt_target *target = &result->qconfig.target;
    if (result->qconfig.format == QT_FORMAT_QOPERATOR && !target->qoperator) {
        return QT_FAIL_AT(error, result->rules.format,
                          "the target %s cannot run the QLinear operators; use 'format: qdq'",
                          target->name);
    }
    if (qt_find_release(target, result->qconfig.runtime_version, &result->qconfig.release, error) !=
        QT_OK) {
        qt_error_at_mark(error, result->rules.runtime_version);
        return QT_BAD_USAGE;
    }
    result->qconfig.calibration.hold_out |= qt_budget_bounds_fidelity(&result->qconfig.tune);
    int64_t *kept = &result->qconfig.calibration.keep_batches;
    *kept = QT_MAX(*kept, result->qconfig.kv_cache ? QT_CACHE_BATCHES : 0);
    const qt_dtype ends[] = {result->qconfig.io.inputs, result->qconfig.io.outputs};
    for (size_t index = 0; index < QT_LENGTH(ends); index++) {
        if (ends[index] && !qt_type_in(target->activation_types, ends[index])) {
            return QT_FAIL_AT(error, result->rules.io, "the target %s cannot run %s activations",
                              target->name, qt_dtype_name(ends[index]));
        }
    }
    result->qconfig.rules = &result->rules;
    *qconfig = &result->qconfig;
    return QT_OK;
}

qt_status qt_qconfig_load(qt_arena *arena, const char *source, const qt_qconfig **qconfig,
                          qt_error *error) {
    document *result = QT_NEW(arena, document);
    qt_yaml name = {.text = qt_copy_text(arena, source ? source : default_preset)};
    QT_TRY(read_source(&(qt_reader){arena, error}, &name, result));
    return finish(result, qconfig, error);
}

/* Fields that are 0 are left out, so a new key's 0 must mean what qtool did before it. */
const char *qt_qconfig_store(qt_arena *arena, const qt_qconfig *qconfig) {
    qt_text out = {.arena = arena};
    qt_write_keys(&out, keys, &(document){*qconfig, *qconfig->rules}, NULL);
    return qt_text_string(&out);
}

static bool read_built_in(qt_arena *arena, const char *name, qt_target *target) {
    qt_error unused;
    return qt_find_builtin(arena, qt_targets, name) &&
           qt_target_kind.read(&(qt_reader){arena, &unused}, &keys[TARGET],
                               &(qt_yaml){QT_YAML_SCALAR, .text = name}, target) == QT_OK;
}

/* Earlier releases stored none. Without `choose_modes`, which they lacked, costs change no byte. */
static void supply_costs(qt_arena *arena, qt_qconfig *qconfig) {
    static const qt_target none = {0};
    qt_target *target = &qconfig->target;
    qt_target built_in = {0};
    bool is_derived = target->microsoft_ops && !qt_find_builtin(arena, qt_targets, target->name);
    if (!qconfig->choose_modes && memcmp(target->costs, none.costs, sizeof none.costs) == 0 &&
        read_built_in(arena, is_derived ? "onnxruntime" : target->name, &built_in)) {
        memcpy(target->costs, built_in.costs, sizeof target->costs);
    }
}

static qt_status restore(qt_arena *arena, const char *text, const char *origin,
                         const qt_qconfig **qconfig, qt_error *error) {
    document *result = QT_NEW(arena, document);
    const qt_qconfig *read = &result->qconfig;
    const qt_yaml *root = NULL;
    QT_TRY(qt_yaml_parse(arena, qt_bytes_of(text), (qt_mark){origin}, &root, error));
    if (root->type == QT_YAML_MAP) {
        QT_TRY(read_document(&(qt_reader){arena, error, .is_stored = true}, root, result));
    }
    if (!read->name || !read->base || !read->target.name || !read->calibration.batch_size) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: parts are missing", origin);
    }
    supply_costs(arena, &result->qconfig);
    return finish(result, qconfig, error);
}

qt_status qt_qconfig_restore(qt_arena *arena, const char *text, const char *origin,
                             const qt_qconfig **qconfig, qt_error *error) {
    qt_status status = restore(arena, text, qt_copy_text(arena, origin), qconfig, error);
    if (status == QT_OK || status == QT_SYSTEM_FAILED) {
        return status;
    }
    return QT_FAIL(error, QT_BAD_INPUT, "%s; the stored qconfig is damaged: prepare again",
                   error->message);
}

static const char *value_text(qt_arena *arena, const qt_key *key, const document *source) {
    qt_text out = {.arena = arena};
    key->kind->write(&out, key, (const char *)source + key->offset);
    return qt_text_string(&out);
}

/* A built-in target goes by its name. */
static const char *target_text(qt_arena *arena, const document *source) {
    const char *name = source->qconfig.target.name;
    const char *whole = value_text(arena, &keys[TARGET], source);
    document built_in = {0};
    bool is_built_in = read_built_in(arena, name, &built_in.qconfig.target) &&
                       qt_equal(whole, value_text(arena, &keys[TARGET], &built_in));
    return is_built_in ? name : whole;
}

const char *qt_qconfig_file(qt_arena *arena, const qt_qconfig *qconfig, const qt_map *remarks) {
    const document source = {*qconfig, *qconfig->rules};
    qt_text out = {.arena = arena};
    qt_text_print(&out, "extends: %s\ntarget: %s\n", plain_preset, target_text(arena, &source));
    for (const qt_key *key = &keys[FORMAT]; key->kind->write; key++) {
        const char *value = value_text(arena, key, &source);
        if (key->kind == &qt_budget_kind && !qt_has_budget(&qconfig->tune)) {
            value = "null";
        }
        if (qt_equal(value, "{}")) {
            continue;
        }
        if (key->kind == &qt_modules_kind || key->kind == &qt_op_types_kind) {
            qt_text_print(&out, "%s:\n", key->name);
            qt_list_rules(&out, (const qt_rule_set *)((const char *)&source + key->offset),
                          key == &keys[MODULES] ? remarks : &(qt_map){0});
        } else {
            qt_text_print(&out, "%s: %s\n", key->name, value);
        }
    }
    return out.data;
}

qt_status qt_qconfig_amend(qt_arena *arena, const qt_qconfig *base, const char *modules,
                           qt_qconfig **qconfig, qt_error *error) {
    document *result = qt_arena_copy(arena, &(document){*base, *base->rules}, 1, sizeof *result);
    qt_rule_set *set = &result->rules.modules;
    set->list.items = qt_arena_copy(arena, set->list.items, set->list.count, sizeof(qt_rule *));
    for (size_t index = 0; index < set->list.count; index++) {
        set->list.items[index] = qt_arena_copy(arena, set->list.items[index], 1, sizeof(qt_rule));
    }
    result->qconfig.rules = &result->rules;
    *qconfig = &result->qconfig;
    const qt_yaml *root = NULL;
    QT_TRY(qt_yaml_parse(arena, qt_bytes_of(modules), (qt_mark){"tune"}, &root, error));
    return qt_modules_kind.read(&(qt_reader){arena, error}, &keys[MODULES], root, set);
}

const char *qt_qconfig_schema(qt_arena *arena) {
    cJSON *tree = cJSON_CreateObject();
    cJSON_AddStringToObject(tree, "$schema", "https://json-schema.org/draft/2020-12/schema");
    cJSON_AddStringToObject(tree, "title", "qtool qconfig");
    cJSON_AddStringToObject(tree, "type", "object");
    qt_describe_keys(arena, tree, keys);
    cJSON *definitions = cJSON_AddObjectToObject(tree, "$defs");
    qt_describe_rule(arena, cJSON_AddObjectToObject(definitions, "rule"));
    qt_describe_request(arena, cJSON_AddObjectToObject(definitions, "spec"));
    char *indented = cJSON_Print(tree);
    cJSON_Delete(tree);
    qt_arena_defer(arena, free, indented);
    return indented;
}

void qt_json_add_qconfig(cJSON *object, const qt_qconfig *qconfig) {
    cJSON *member = qt_json_add_optional(object, "qconfig", qconfig);
    if (qconfig) {
        qt_json_add_text(member, "name", qconfig->name);
        qt_json_add_text(member, "base", qconfig->base);
        qt_json_add_text(member, "target", qconfig->target.name);
    }
}
