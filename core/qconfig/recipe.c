#include "core/qconfig/recipe.h"

#include "core/qconfig/sections.h"

enum {
    MAX_ALGORITHMS = 32
};

static const qt_word names[] = {
    {"equalize", QT_EQUALIZE, "cle cross_layer_equalization"},
    {"smoothquant", QT_SMOOTHQUANT},
    {"awq", QT_AWQ},
    {"rotate", QT_ROTATE},
    {"range_search", QT_RANGE_SEARCH},
    {"gptq", QT_GPTQ},
    {"finetune", QT_FINETUNE, "adaround"},
    {"bias_correction", QT_BIAS_CORRECTION},
    {0},
};

enum {
    NAME,
    ALWAYS,
    ALPHA,
    MULTIPLY,
    GRADIENTS,
    DAMPING,
    ROWS,
    BLOCK,
    AUGMENT,
    STEPS,
    KEY_COUNT,
};

static const qt_key algorithm_keys[] = {
    [NAME] = {"name", &qt_choice_kind, QT_FIELD(qt_algorithm, kind), "The algorithm.",
              .words = names},
    [ALWAYS] = {"always", &qt_flag_kind, QT_FIELD(qt_algorithm, always),
                "Keep its work even if the model's outputs get worse."},
    [ALPHA] = {"strength", &qt_number_kind, QT_FIELD(qt_algorithm, strength),
               "How much of the activations' spread moves into the weights; searched if unset.",
               "alpha", 0.01, 1},
    [MULTIPLY] = {"multiply", &qt_flag_kind, QT_FIELD(qt_algorithm, multiply),
                  "Add a Mul where no layer can take up the scaling."},
    [GRADIENTS] = {"gradients", &qt_flag_kind, QT_FIELD(qt_algorithm, gradients),
                   "Weigh each channel by what its rounding costs at the model's outputs."},
    [DAMPING] = {"damping", &qt_number_kind, QT_FIELD(qt_algorithm, damping),
                 "Added to the Hessian's diagonal, as a share of its mean.", NULL, 1e-6, 100},
    [ROWS] = {"rows", &qt_integer_kind, QT_FIELD(qt_algorithm, rows),
              "The most input rows that a layer's Hessian is taken from.", NULL, 1, 1e9},
    [BLOCK] = {"block", &qt_integer_kind, QT_FIELD(qt_algorithm, block),
               "The most inputs of a layer that are solved for together.", NULL, 1, 16384},
    [AUGMENT] = {"augment", &qt_integer_kind, QT_FIELD(qt_algorithm, augment),
                 "Add varied copies of the training feeds, up to this many in all.", NULL, 1, 1e4},
    [STEPS] = {"steps", &qt_integer_kind, QT_FIELD(qt_algorithm, steps),
               "Gradient steps for each block.", NULL, 1, 1e6},
    [KEY_COUNT] = {0},
};

/* Beyond the two that all take. */
static const unsigned options_of[QT_ALGORITHM_COUNT] = {
    [QT_EQUALIZE] = 1 << ALPHA | 1 << MULTIPLY | 1 << GRADIENTS,
    [QT_SMOOTHQUANT] = 1 << ALPHA,
    [QT_AWQ] = 1 << ALPHA,
    [QT_GPTQ] = 1 << DAMPING | 1 << ROWS | 1 << BLOCK | 1 << AUGMENT,
    [QT_FINETUNE] = 1 << STEPS,
};

static qt_status read_fidelity(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                               void *field) {
    *(double *)field = QT_DEFAULT_FIDELITY;
    if (qt_equal(qt_fold(reader->arena, node->text), "default") ||
        qt_number_kind.read(reader, key, node, field) == QT_OK) {
        return QT_OK;
    }
    return qt_mismatch(reader, key, node, "a number from 0.001 to 1 such as 0.98, or default");
}

static void write_fidelity(qt_text *out, const qt_key *key, const void *field) {
    if (*(const double *)field == QT_DEFAULT_FIDELITY) {
        qt_text_print(out, "default");
    } else {
        qt_number_kind.write(out, key, field);
    }
}

static const qt_kind fidelity_kind = {
    read_fidelity, write_fidelity,
    "\"type\": [\"number\", \"string\"], \"pattern\": \"^default$\""};

const qt_key qt_budget_keys[] = {
    {"min_fidelity", &fidelity_kind, QT_FIELD(qt_budget, min_fidelity),
     "The least fidelity of any output, or default for each kind's own bound.", NULL, 0.001, 1},
    {"max_kl", &qt_number_kind, QT_FIELD(qt_budget, max_kl),
     "The largest KL divergence of any output of classes or tokens, in nats.", NULL, 1e-9, 100},
    {"min_sqnr", &qt_number_kind, QT_FIELD(qt_budget, min_sqnr),
     "The least signal-to-noise ratio of any output, in dB.", NULL, 0.1, 200},
    {"min_cosine", &qt_number_kind, QT_FIELD(qt_budget, min_cosine),
     "The least cosine similarity of any output.", NULL, 0.001, 1},
    {"min_agreement", &qt_number_kind, QT_FIELD(qt_budget, min_agreement),
     "The least top-1 agreement with the float model.", NULL, 0.001, 1},
    {"max_size", &qt_size_kind, QT_FIELD(qt_budget, max_size),
     "The most bytes that the model may take.", NULL, 1, 1e15},
    {"bits_per_weight", &qt_number_kind, QT_FIELD(qt_budget, bits_per_weight),
     "The most bits that a quantized weight may take on average, with its scales.", NULL, 2, 32},
    {0},
};

const char *qt_algorithm_name(qt_algorithm_kind kind) {
    return qt_word_name(names, (int)kind);
}

bool qt_lists_algorithm(const qt_algorithms *list, qt_algorithm_kind kind) {
    for (size_t index = 0; index < list->count; index++) {
        if (list->items[index].kind == kind) {
            return true;
        }
    }
    return false;
}

static qt_status read_algorithm(const qt_reader *reader, const qt_yaml *node,
                                qt_algorithm *algorithm) {
    const qt_key *name = &algorithm_keys[NAME];
    if (node->type != QT_YAML_MAP) {
        return name->kind->read(reader, name, node, &algorithm->kind);
    }
    if (!qt_find_value(reader->arena, node, name)) {
        return QT_FAIL_AT(reader->error, node->mark,
                          "an algorithm with options needs its name, as in {name: gptq, ...}");
    }
    qt_mark marks[KEY_COUNT] = {0};
    QT_TRY(qt_read_keys(reader, algorithm_keys, node, algorithm, marks));
    for (int option = ALPHA; option < KEY_COUNT; option++) {
        if (marks[option].file && !(options_of[algorithm->kind] >> option & 1)) {
            return QT_FAIL_AT(reader->error, marks[option], "%s has no option '%s'",
                              qt_algorithm_name(algorithm->kind), algorithm_keys[option].name);
        }
    }
    return QT_OK;
}

/* A list replaces that of the base. */
static qt_status read_algorithms(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                                 void *field) {
    qt_algorithms *list = field;
    *list = (qt_algorithms){0};
    if (node->type == QT_YAML_NULL) {
        return QT_OK;
    }
    if (node->type == QT_YAML_EMPTY || node->entries.count > MAX_ALGORITHMS) {
        return qt_mismatch(reader, key, node, "up to 32 algorithms, or null");
    }
    bool is_list = node->type == QT_YAML_LIST;
    for (size_t index = 0; index < (is_list ? node->entries.count : 1); index++) {
        qt_algorithm algorithm = {0};
        QT_TRY(
            read_algorithm(reader, is_list ? node->entries.items[index].value : node, &algorithm));
        QT_PUSH(reader->arena, *list, algorithm);
    }
    return QT_OK;
}

static void write_algorithms(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    const qt_algorithms *list = field;
    qt_text_print(out, "[");
    for (size_t index = 0; index < list->count; index++) {
        qt_text options = {.arena = out->arena};
        qt_write_keys(&options, &algorithm_keys[NAME + 1], &list->items[index], NULL);
        qt_text_print(out, "%s{name: %s, %s", index ? ", " : "",
                      qt_algorithm_name(list->items[index].kind), options.data + 1);
    }
    qt_text_print(out, "]");
}

static void describe_algorithms(qt_arena *arena, cJSON *schema, const qt_key *key) {
    (void)key;
    cJSON *choices = cJSON_AddArrayToObject(cJSON_AddObjectToObject(schema, "items"), "anyOf");
    qt_describe_words(arena, qt_describe_choice(choices, "string"), &algorithm_keys[NAME]);
    cJSON *mapping = qt_describe_choice(choices, "object");
    cJSON_AddItemToArray(cJSON_AddArrayToObject(mapping, "required"), cJSON_CreateString("name"));
    qt_describe_keys(arena, mapping, algorithm_keys);
}

/* A budget replaces that of the base too, so that no bound is inherited unseen. */
static qt_status read_budget(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                             void *field) {
    *(qt_budget *)field = (qt_budget){0};
    if (node->type == QT_YAML_NULL) {
        return QT_OK;
    }
    QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "a budget such as {min_sqnr: 20}, or null"));
    return qt_read_keys(reader, qt_budget_keys, node, field, NULL);
}

const qt_kind qt_algorithms_kind = {read_algorithms, write_algorithms,
                                    "\"type\": [\"array\", \"null\"]", describe_algorithms};
const qt_kind qt_budget_kind = {read_budget, qt_write_section, "\"type\": [\"object\", \"null\"]",
                                qt_describe_section};
