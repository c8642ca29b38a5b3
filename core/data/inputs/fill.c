#include "core/data/inputs/fill.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/model_config.h"

#include <fnmatch.h>
#include <stdlib.h>

static const qt_fill named_fills[] = {
    {0, "zeros", QT_FILL_NUMBER},
    {1, "ones", QT_FILL_NUMBER},
    {0, "range", QT_FILL_RANGE},
    {0, "empty", QT_FILL_EMPTY},
};

static const struct {
    const char *pattern;
    qt_fill fill;
} defaults[] = {
    {"attention_mask", {1, "ones", QT_FILL_MASK, true}},
    {"position_ids", {0, "range", QT_FILL_RANGE, true}},
    {"cache_position", {0, "range", QT_FILL_RANGE, true}},
    {"token_type_ids", {0, "zeros", QT_FILL_NUMBER, true}},
    {"past_key*", {0, "empty", QT_FILL_EMPTY}},
    {"past_value*", {0, "empty", QT_FILL_EMPTY}},
    {"use_cache_branch", {0, "zeros", QT_FILL_NUMBER}},
};

static bool matches(const char *pattern, const char *name) {
    return qt_equal(pattern, name) || fnmatch(pattern, name, 0) == 0;
}

/* A name beats a glob, and a later glob an earlier one. NULL if none matches. */
static const qt_input_rule *rule_for(const qt_input_rules *rules, const char *name) {
    const qt_input_rule *found = NULL;
    for (size_t index = 0; index < rules->count; index++) {
        const qt_input_rule *rule = &rules->items[index];
        if (qt_equal(rule->input, name)) {
            return rule;
        }
        found = matches(rule->input, name) ? rule : found;
    }
    return found;
}

static qt_strings names_of(qt_arena *arena, qt_values values) {
    qt_strings names = {0};
    for (size_t index = 0; index < values.count; index++) {
        QT_PUSH(arena, names, values.items[index]->name);
    }
    return names;
}

static qt_status no_such(const char *key, const char *what, const char *name,
                         const qt_strings *names, qt_error *error) {
    const char *nearest = qt_nearest(name, names->items, names->count);
    return QT_FAIL(error, QT_BAD_USAGE, "%s in the qconfig: the model has no %s '%s'%s%s%s", key,
                   what, name, nearest ? "; did you mean '" : "", nearest ? nearest : "",
                   nearest ? "'?" : "");
}

static qt_status check_rules(const qt_input_rules *rules, const char *key, const qt_strings *names,
                             qt_error *error) {
    for (size_t rule = 0; rule < rules->count; rule++) {
        size_t index = 0;
        while (index < names->count && !matches(rules->items[rule].input, names->items[index])) {
            index++;
        }
        if (index == names->count) {
            return no_such(key, "input", rules->items[rule].input, names, error);
        }
    }
    return QT_OK;
}

static qt_status assign_fill(qt_input *input, const qt_input_rule *rule, qt_error *error) {
    qt_fill fill = {.kind = QT_FILL_NUMBER, .text = rule->value};
    char *end = NULL;
    fill.number = strtod(rule->value, &end);
    bool is_known = end != rule->value && !*end;
    for (size_t index = 0; index < QT_LENGTH(named_fills); index++) {
        if (qt_equal(rule->value, named_fills[index].text)) {
            fill = named_fills[index];
            is_known = true;
        }
    }
    if (!is_known) {
        return QT_FAIL(
            error, QT_BAD_USAGE,
            "data.fill in the qconfig: '%s' is not zeros, ones, range, empty or a number",
            rule->value);
    }
    fill.is_per_token = input->fill.is_per_token;
    input->fill = fill;
    return QT_OK;
}

/* With `past.*: present.*`, the output's star stands for what the input's star matched. */
const char *qt_state_output(qt_arena *arena, const qt_data_options *options, const char *input) {
    const qt_input_rule *rule = rule_for(&options->state, input);
    if (!rule) {
        return NULL;
    }
    const char *star = strchr(rule->input, '*');
    const char *place = strchr(rule->value, '*');
    if (!star || !place || strlen(input) + 1 < strlen(rule->input)) {
        return rule->value;
    }
    return qt_format(arena, "%.*s%.*s%s", (int)(place - rule->value), rule->value,
                     (int)(strlen(input) + 1 - strlen(rule->input)), input + (star - rule->input),
                     place + 1);
}

static qt_status assign_state(qt_arena *arena, const qt_graph *graph, qt_input *input,
                              const char *name, qt_error *error) {
    for (size_t index = 0; index < graph->outputs.count; index++) {
        if (qt_equal(graph->outputs.items[index]->name, name)) {
            input->state = graph->outputs.items[index];
            input->state_index = index;
            input->fill = input->fill.kind ? input->fill : named_fills[0];
            return QT_OK;
        }
    }
    qt_strings names = names_of(arena, graph->outputs);
    return no_such("data.state", "output", name, &names, error);
}

/* Data can do without these files, so a damaged one is left to whoever generates. */
static void take_sizes(const qt_model *model, qt_inputs *inputs) {
    QT_SCRATCH(scratch);
    qt_model_config config;
    qt_read_model_config(&scratch, model->path, &config, &(qt_error){0});
    inputs->head_size = config.head_size;
    inputs->most_positions = (size_t)config.most_positions;
}

qt_status qt_assign_rules(qt_arena *arena, const qt_graph *graph, qt_inputs *inputs,
                          qt_error *error) {
    const qt_data_options *options = inputs->request.options;
    qt_strings names = names_of(arena, qt_graph_data_inputs(arena, graph));
    QT_TRY(check_rules(&options->fill, "data.fill", &names, error));
    QT_TRY(check_rules(&options->state, "data.state", &names, error));
    take_sizes(graph->model, inputs);
    size_t needy = 0;
    for (qt_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        for (size_t index = 0; index < QT_LENGTH(defaults); index++) {
            if (matches(defaults[index].pattern, input->name)) {
                input->fill = defaults[index].fill;
            }
        }
        const qt_input_rule *rule = rule_for(&options->fill, input->name);
        if (rule) {
            QT_TRY(assign_fill(input, rule, error));
        }
        const char *state = qt_state_output(arena, options, input->name);
        if (state) {
            QT_TRY(assign_state(arena, graph, input, state, error));
            inputs->has_state = true;
        }
        if (!input->fill.kind || inputs->count == 1) {
            inputs->only = needy++ ? NULL : input;
        }
    }
    return QT_OK;
}

/* What the tensors that are there tell of the dynamic dimensions. */
typedef struct {
    qt_map symbols;  /* to an int64_t */
    qt_shape tokens; /* of input_ids, or else of the first tensor */
    int64_t batch_size;
    int64_t head_size;
    int64_t past; /* tokens in the key and value cache */
} known_sizes;

static known_sizes gather_sizes(const qt_inputs *inputs, const qt_batch_draft *draft) {
    known_sizes known = {.head_size = inputs->head_size};
    for (const qt_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        qt_shape *shape = &draft->tensors[input->index].shape;
        for (int axis = 0; input->type.dims && axis < QT_MIN(shape->rank, input->type.rank);
             axis++) {
            const char *symbol = input->type.dims[axis].symbol;
            if (*symbol && !qt_equal(symbol, "?")) {
                qt_map_put(&known.symbols, draft->arena, symbol, &shape->dims[axis]);
            }
        }
        if (input->fill.kind == QT_FILL_EMPTY && shape->rank >= 3) {
            known.past = strstr(input->name, "encoder") ? known.past : shape->dims[shape->rank - 2];
        } else if (shape->rank && !input->state &&
                   (!known.tokens.rank || qt_equal(input->name, "input_ids"))) {
            known.tokens = *shape;
        }
    }
    known.batch_size = known.tokens.rank >= 2 ? known.tokens.dims[0] : 1;
    return known;
}

static int64_t size_of_axis(const qt_input *input, int axis, const known_sizes *known) {
    if (qt_input_size(input, axis) != QT_UNKNOWN) {
        return qt_input_size(input, axis);
    }
    bool is_last = axis == input->type.rank - 1 || input->type.rank == QT_UNKNOWN;
    bool counts_tokens = input->fill.is_per_token || input->fill.kind == QT_FILL_RANGE;
    const char *symbol = input->type.dims ? input->type.dims[axis].symbol : "";
    const int64_t *bound = qt_map_get(&known->symbols, symbol);
    if (qt_is_batch_axis(input, axis)) {
        return bound ? *bound : known->batch_size;
    }
    if (input->fill.kind == QT_FILL_EMPTY) {
        return axis == 3 ? known->head_size : 0;
    }
    if (bound) {
        return *bound;
    }
    if (is_last && counts_tokens && known->tokens.rank) {
        int64_t length = known->tokens.dims[QT_MIN(known->tokens.rank - 1, 1)];
        return length + (qt_equal(input->name, "attention_mask") ? known->past : 0);
    }
    return 1;
}

static qt_shape shape_to_fill(const qt_input *input, const known_sizes *known) {
    if (input->type.rank == QT_UNKNOWN) {
        return input->fill.is_per_token ? known->tokens : QT_SCALAR;
    }
    qt_shape shape = {input->type.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = size_of_axis(input, axis, known);
    }
    return shape;
}

static qt_status fill_input(const qt_input *input, const known_sizes *known, qt_batch_draft *draft,
                            qt_error *error) {
    qt_tensor *tensor = &draft->tensors[input->index];
    QT_TRY(qt_tensor_create(tensor, QT_FLOAT64, shape_to_fill(input, known), error));
    int64_t width = tensor->shape.rank ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
    int64_t start = input->fill.is_per_token ? known->past : 0;
    double *values = tensor->data;
    for (int64_t index = 0, count = qt_tensor_count(tensor); index < count; index++) {
        values[index] = input->fill.number;
        if (input->fill.kind == QT_FILL_RANGE) {
            values[index] = (double)(start + index % width);
        } else if (input->fill.kind == QT_FILL_MASK && draft->lengths) {
            uint64_t sample = QT_MIN((uint64_t)(index / width), draft->samples - 1);
            values[index] = index % width < start + draft->lengths[sample];
        }
    }
    qt_status status = qt_convert_for(input, tensor, error);
    if (status == QT_BAD_INPUT) {
        return QT_FAIL(error, QT_BAD_USAGE, "data.fill: input '%s' is %s, which cannot hold '%s'",
                       input->name, qt_dtype_name(input->type.dtype), input->fill.text);
    }
    return status;
}

/* Neighbours with the same rule, such as the layers of a cache, are named as one run. */
static void note_fills(qt_arena *arena, const qt_input *const *filled, size_t count) {
    qt_strings parts = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        const qt_input *input = filled[first];
        while (end < count && qt_equal(filled[end]->fill.text, input->fill.text) &&
               !filled[end]->state == !input->state) {
            end++;
        }
        const char *others = "";
        if (end - first > 1) {
            others =
                qt_format(arena, "%s%s", end - first > 2 ? " to " : " and ", filled[end - 1]->name);
        }
        QT_PUSH(arena, parts,
                qt_format(arena, "%s%s (%s%s)", input->name, others, input->fill.text,
                          input->state ? ", then fed back within each file" : ""));
    }
    qt_note("filled in, as the data lacks them: %s", qt_join(arena, &parts, ", "));
}

qt_status qt_fill_draft(const qt_inputs *inputs, qt_batch_draft *draft, qt_error *error) {
    known_sizes known = gather_sizes(inputs, draft);
    QT_VEC(const qt_input *) filled = {0};
    for (const qt_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (draft->tensors[input->index].dtype) {
            continue;
        }
        if (!input->fill.kind) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "has nothing for input '%s'; give it a rule under data.fill in the "
                           "qconfig",
                           input->name);
        }
        QT_TRY(fill_input(input, &known, draft, error));
        QT_PUSH(draft->arena, filled, input);
    }
    if (filled.count && !draft->is_continued) {
        note_fills(draft->arena, filled.items, filled.count);
    }
    return QT_OK;
}
