#include "core/fidelity/recognize/clues.h"

#include "core/ops/traits.h"

#include <fnmatch.h>

/* docs/results.md has the evidence for these, and for the few that the recognizers change. */
static const qt_fidelity_bounds BOUNDS[QT_OUTPUT_KIND_COUNT] = {
    [QT_OUTPUT_CLASSES] = {0.93, 0.9},     [QT_OUTPUT_TOKENS] = {0.95, 0.9},
    [QT_OUTPUT_DETECTIONS] = {0.94, 0.88}, [QT_OUTPUT_MASK] = {0.97, 0.88},
    [QT_OUTPUT_EMBEDDING] = {0.975, 0.9},  [QT_OUTPUT_AUDIO] = {0.8, 0.7},
    [QT_OUTPUT_VALUES] = {0.985, 0.96},    [QT_OUTPUT_STATE] = {0.985, 0.96},
};

static const char *const PICKERS[] = {"TopK", "NonMaxSuppression", "NonZero", NULL};
static const char *const DECIDERS[] = {"ArgMax",         "ArgMin",      "Greater", "Less",
                                       "GreaterOrEqual", "LessOrEqual", NULL};
static const char *const RANDOM[] = {"RandomNormal", "RandomNormalLike", "RandomUniform",
                                     "RandomUniformLike", NULL};

void qt_give_kind(qt_output_spec *output, qt_output_kind kind, const qt_metric *metric,
                  const char *reason) {
    output->kind = kind;
    output->metric = metric;
    output->reason = reason;
    output->bounds = BOUNDS[kind];
}

static bool matches(const char *key, const qt_value *output) {
    return qt_equal(key, output->name) || fnmatch(key, output->name, 0) == 0;
}

static qt_status require_output(const qt_model *model, const char *key, bool is_glob,
                                qt_error *error) {
    QT_SCRATCH(scratch);
    qt_strings names = {0};
    /* A tail's results are the file's outputs, and the values ahead of it are what is measured. */
    const qt_graph *graphs[] = {model->graph, is_glob ? qt_model_interface(model) : model->graph};
    for (size_t graph = 0; graph < QT_LENGTH(graphs); graph++) {
        for (size_t index = 0; index < graphs[graph]->outputs.count; index++) {
            const qt_value *output = graphs[graph]->outputs.items[index];
            if (is_glob ? matches(key, output) : qt_equal(key, output->name)) {
                return QT_OK;
            }
            QT_PUSH(&scratch, names, output->name);
        }
    }
    const char *nearest = qt_nearest(key, names.items, names.count);
    return QT_FAIL(error, QT_BAD_USAGE, "'outputs' in the qconfig: the model has no output '%s'%s",
                   key, nearest ? qt_format(&scratch, "; did you mean '%s'?", nearest) : "");
}

qt_status qt_check_output_rules(const qt_model *model, const qt_qconfig *qconfig, qt_error *error) {
    for (size_t index = 0; index < qconfig->outputs.count && !qconfig->is_shared; index++) {
        const qt_output_rule *rule = &qconfig->outputs.items[index];
        QT_TRY(require_output(model, rule->key, true, error));
        QT_TRY(rule->where.output ? require_output(model, rule->where.output, false, error)
                                  : QT_OK);
    }
    return QT_OK;
}

/* A name beats a glob, and a later glob an earlier one. */
static const qt_output_rule *rule_for(const qt_output_rules *rules, const qt_value *output) {
    static const qt_output_rule none = {0};
    const qt_output_rule *found = &none;
    for (size_t nth = 0; nth < rules->count; nth++) {
        const qt_output_rule *rule = &rules->items[nth];
        if (qt_equal(rule->key, output->name)) {
            return rule;
        }
        found = matches(rule->key, output) ? rule : found;
    }
    return found;
}

qt_output_spec qt_generator_spec(const qt_value *logits, const qt_qconfig *qconfig) {
    qt_output_spec spec = {logits, .feeds = QT_NO_INDEX, .classes = {QT_LOGITS, 2, 1}};
    qt_give_kind(&spec, QT_OUTPUT_TOKENS, &qt_distribution_metric, "the model generates by it");
    double asked = rule_for(&qconfig->outputs, logits)->min_fidelity;
    spec.bounds = asked ? (qt_fidelity_bounds){asked, asked} : qt_generator_bounds(logits->graph);
    return spec;
}

static void mark_results(const qt_node *node, bool *marks) {
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            marks[node->outputs.items[index]->id] = true;
        }
    }
}

/* What follows from a float input, a layer, or whatever a body is handed. */
static const bool *find_changeable(const qt_recognition *work) {
    const qt_graph *graph = work->examples->graph;
    bool *marks = QT_NEW_ARRAY(work->scratch, bool, graph->model->values.count);
    qt_values inputs = qt_graph_data_inputs(work->scratch, graph);
    for (size_t index = 0; index < inputs.count; index++) {
        marks[inputs.items[index]->id] = qt_is_float(work->examples->batches->inputs[index].dtype);
    }
    qt_nodes nodes = qt_graph_all_nodes(work->scratch, graph);
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        const qt_value *first = qt_node_input(node, 0);
        if (qt_layer_kind_of(node) & ~QT_EMBEDDING || *node->domain ||
            (first && first->is_input && first->graph != graph)) {
            mark_results(node, marks);
        }
    }
    qt_mark_followers(graph, true, marks);
    return marks;
}

/* Of these operators, unless they only work on shapes, as NonZero does to count positions. */
static bool *followers_of(const qt_recognition *work, const char *const *operators,
                          bool passes_layers) {
    const qt_graph *graph = work->examples->graph;
    bool *marks = QT_NEW_ARRAY(work->scratch, bool, graph->model->values.count);
    qt_nodes nodes = qt_graph_all_nodes(work->scratch, graph);
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        const qt_value *result = qt_node_output(node, 0);
        if (qt_is_one_of(node->op_type, operators) &&
            (operators != PICKERS || !result || work->may_change[result->id])) {
            mark_results(node, marks);
        }
    }
    qt_mark_followers(graph, passes_layers, marks);
    return marks;
}

static bool is_constant(const qt_recognition *work, size_t output) {
    const qt_tensor *first = qt_example_of(work, 0, output);
    for (size_t batch = 1; batch < work->examples->count; batch++) {
        const qt_tensor *other = qt_example_of(work, batch, output);
        if (!qt_is_comparable(first, other) || first->dtype != other->dtype ||
            (qt_tensor_count(first) &&
             memcmp(first->data, other->data, qt_tensor_bytes(first)) != 0)) {
            return false;
        }
    }
    return true;
}

static void recognize_output(const qt_recognition *work, qt_output_spec *output) {
    const qt_tensor *example = qt_largest_example(work, output->index);
    QT_SCRATCH(scratch);
    qt_recognition own = *work;
    own.scratch = &scratch;
    if (example->dtype == QT_SEQUENCE) {
        qt_give_kind(output, QT_OUTPUT_VALUES, &qt_sequence_metric, "it is a sequence");
    } else if (!qt_is_comparable(example, example)) {
        qt_give_kind(output, QT_OUTPUT_IGNORE, NULL, "it holds no numbers");
    } else if (!qt_recognize_labels(&own, output) && !qt_recognize_audio(&own, output) &&
               !qt_recognize_classes(&own, output) && !qt_recognize_embedding(&own, output)) {
        qt_recognize_values(&own, output);
    }
}

/* The start of the head that gives the value: the result of a layer, or a piece of one. */
static const qt_value *head_of(const qt_value *value) {
    while (value->producer && !qt_node_is(value->producer, "Concat")) {
        const qt_node *node = value->producer;
        const qt_value *source = NULL;
        bool has_weights = false;
        for (size_t index = node->inputs.count; index-- > 0;) {
            const qt_value *input = node->inputs.items[index];
            has_weights |= input && input->constant.shape.rank > 1;
            source = input && (input->producer || input->is_input) ? input : source;
        }
        if (!source || has_weights || qt_layer_kind_of(node) & ~QT_EMBEDDING ||
            (qt_node_does(node, QT_SELECTS) && source == qt_node_input(node, 0))) {
            break;
        }
        value = source;
    }
    return value;
}

static bool holds_all_scores(const qt_recognition *work, const qt_output_spec *output) {
    return (output->metric == &qt_distribution_metric || output->metric == &qt_overlap_metric) &&
           !qt_is_best_of_scores(output->value) && !work->is_picked[output->value->id];
}

/* A label beside the scores that it is picked from adds only chance to them, and a length that
 * nothing can change would only ask for more feeds. */
static void drop_needless_labels(const qt_recognition *work, qt_output_spec *label) {
    const qt_task_spec *task = work->task;
    for (const qt_output_spec *other = task->outputs; other < task->outputs + task->count;
         other++) {
        if (holds_all_scores(work, other) && head_of(other->value) == head_of(label->value)) {
            qt_give_kind(label, label->kind, NULL, "it is judged by the scores beside it");
            return;
        }
        if (work->may_change[other->value->id] && !work->may_change[label->value->id]) {
            qt_give_kind(label, QT_OUTPUT_IGNORE, NULL, "quantizing cannot change it");
            return;
        }
    }
}

static qt_status apply_rule(const qt_recognition *work, qt_output_spec *output, qt_error *error) {
    const qt_output_rule *rule = work->rules[output->index];
    const qt_tensor *example = qt_largest_example(work, output->index);
    if (rule->kind && rule->kind != output->kind) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "'outputs' in the qconfig: '%s' is %s %s, which qtool cannot read as %s%s%s",
                       output->value->name, qt_dtype_name(example->dtype),
                       qt_shape_text(&example->shape).text, qt_output_kind_name(rule->kind),
                       rule->format ? " in the format " : "", qt_box_format_name(rule->format));
    }
    for (size_t batch = 0; rule->where.output && batch < work->examples->count; batch++) {
        const qt_output_spec *where = output->values.where;
        int64_t count = qt_tensor_count(qt_example_of(work, batch, output->index));
        int64_t levels = where ? qt_tensor_count(qt_example_of(work, batch, where->index)) : 0;
        if (levels ? count % levels : count) {
            return QT_FAIL(
                error, QT_BAD_USAGE,
                "'outputs' in the qconfig: '%s' has no number for each element or row of '%s'",
                rule->where.output, output->value->name);
        }
    }
    if (rule->kind) {
        output->reason = "the qconfig says so";
        output->guess = 0;
    }
    if (rule->min_fidelity) {
        output->bounds = (qt_fidelity_bounds){rule->min_fidelity, rule->min_fidelity};
    }
    return QT_OK;
}

qt_status qt_recognize_task(qt_arena *arena, const qt_examples *examples, const qt_qconfig *qconfig,
                            const qt_task_spec **result, qt_error *error) {
    QT_SCRATCH(scratch);
    const qt_values *values = &examples->graph->outputs;
    qt_task_spec *task = QT_NEW(arena, qt_task_spec);
    *task = (qt_task_spec){examples->graph, QT_NEW_ARRAY(arena, qt_output_spec, values->count),
                           values->count};
    *result = task;
    qt_recognition work = {arena, &scratch, examples, task,
                           QT_NEW_ARRAY(&scratch, const qt_output_rule *, task->count)};
    work.may_change = find_changeable(&work);
    work.is_picked = followers_of(&work, PICKERS, false);
    work.follows_picking = followers_of(&work, PICKERS, true);
    work.is_decided = followers_of(&work, DECIDERS, false);
    for (size_t index = 0; index < task->count; index++) {
        const qt_output_rule *rule = work.rules[index] =
            rule_for(&qconfig->outputs, values->items[index]);
        task->outputs[index] = (qt_output_spec){values->items[index], index, .feeds = QT_NO_INDEX,
                                                .is_constant = is_constant(&work, index)};
        if (rule->kind == QT_OUTPUT_IGNORE) {
            qt_give_kind(&task->outputs[index], rule->kind, NULL, "");
        }
    }
    qt_recognize_state(&work, &qconfig->data);
    qt_recognize_detections(&work);
    for (size_t index = 0; index < task->count; index++) {
        if (!task->outputs[index].kind) {
            recognize_output(&work, &task->outputs[index]);
        }
    }
    const bool *is_random = followers_of(&work, RANDOM, true);
    for (qt_output_spec *output = task->outputs; output < task->outputs + task->count; output++) {
        if (output->metric && output->metric->counts_hits && !work.rules[output->index]->key) {
            drop_needless_labels(&work, output);
        }
        QT_TRY(apply_rule(&work, output, error));
        task->is_noiseless |= output->kind == QT_OUTPUT_AUDIO && is_random[output->value->id];
    }
    return QT_OK;
}
