#include "core/plan/scheme.h"

#include "core/base/log.h"
#include "core/graph/decoder.h"
#include "core/ops/traits.h"
#include "core/plan/modules.h"
#include "core/plan/plan.h"
#include "core/plan/tree.h"
#include "core/qconfig/rules.h"

/* The `modules` rules that cover a module or node, the strongest first. */
typedef struct match {
    const qt_rule *rule;
    int depth;
    const struct match *weaker;
} match;

typedef struct {
    qt_arena *arena; /* scratch */
    const struct qt_rules *rules;
    QT_VEC(const qt_rule *) patterns;
    qt_map scopes; /* rules for "block/conv", under the module path "block.conv" */
    qt_module_tree tree;
    qt_module_tree folded; /* the modules that are gone */
    QT_VEC(const match *) by_module;
    const match **covered_in; /* by rule: the last list of matches that was found to hold it */
    bool *module_rule_used;
    bool *op_rule_used;
    qt_status status; /* of the first pattern that failed, after which none is tried */
    qt_error *error;
} rule_matcher;

static const match *add_match(qt_arena *arena, rule_matcher *work, const match *weaker,
                              const qt_rule *rule, int depth) {
    if (!rule) {
        return weaker;
    }
    work->module_rule_used[rule->index] = true;
    match *added = QT_NEW(arena, match);
    *added = (match){rule, depth, weaker};
    return added;
}

static bool matches(rule_matcher *work, const qt_rule *rule, const char *name) {
    bool found = false;
    if (work->status != QT_OK) {
        return false;
    }
    work->status = qt_pattern_match(rule->pattern, name, &found, work->error);
    if (work->status != QT_OK) {
        qt_error_prefix(work->error, "cannot match '%.200s' to '%.200s'", rule->key, name);
        qt_error_at_mark(work->error, rule->mark);
    }
    return found;
}

static bool matches_any(rule_matcher *work, const qt_rule *rule, const qt_strings *names) {
    for (size_t index = 0; index < names->count; index++) {
        if (matches(work, rule, names->items[index])) {
            return true;
        }
    }
    return false;
}

/* Adds the rules for something with these names. A pattern counts only where it first matches, or
 * "layer*" would beat "layer1.0" by also matching "layer1.0.conv1". */
static const match *match_names(qt_arena *arena, rule_matcher *work, const match *above,
                                const qt_strings *names, int depth) {
    for (const match *earlier = above; earlier; earlier = earlier->weaker) {
        work->covered_in[earlier->rule->index] = above;
    }
    const match *found = above;
    for (size_t index = 0; index < work->patterns.count; index++) {
        const qt_rule *rule = work->patterns.items[index];
        bool is_covered = above && work->covered_in[rule->index] == above;
        if (!is_covered && matches_any(work, rule, names)) {
            found = add_match(arena, work, found, rule, depth);
        }
    }
    for (size_t index = 0; index < names->count; index++) {
        const char *name = names->items[index];
        found = add_match(arena, work, found, qt_map_get(&work->scopes, name), depth);
        found =
            add_match(arena, work, found, qt_map_get(&work->rules->modules.by_key, name), depth);
    }
    return found;
}

/* The matches of the node itself live in `arena`. */
static const match *match_node(qt_arena *arena, rule_matcher *work, const qt_node *node) {
    const qt_module *module = qt_module_at(work->arena, &work->tree, node->module);
    while (work->by_module.count < work->tree.modules.count) {
        qt_module *next = work->tree.modules.items[work->by_module.count];
        const match *found = NULL;
        if (next->parent) {
            found = match_names(work->arena, work, work->by_module.items[next->parent->index],
                                &(qt_strings){&next->path, 1}, next->depth);
        }
        QT_PUSH(work->arena, work->by_module, found);
    }
    qt_strings names = {0};
    for (size_t index = 0; index <= node->fused.count; index++) {
        const char *name = index < node->fused.count ? node->fused.items[index] : node->name;
        if (*name) {
            QT_PUSH(arena, names, name);
        }
    }
    return match_names(arena, work, work->by_module.items[module->index], &names,
                       module->depth + 1);
}

/* What PyTorch and Paddle call a layer, folded. */
static const char *framework_type(qt_arena *arena, const qt_layer *layer) {
    if (qt_layer_is(layer, QT_LINEAR)) {
        return "linear";
    }
    if (qt_layer_is(layer, QT_EMBEDDING)) {
        return "embedding";
    }
    int rank = layer->node->inputs.items[layer->weight_index]->type.rank;
    return qt_format(arena, "%s%dd", qt_fold(arena, layer->node->op_type), rank - 2);
}

static void apply_op_rule(rule_matcher *work, const char *type, qt_settings *settings,
                          const qt_rule **applied) {
    const qt_rule *rule = qt_map_get(&work->rules->op_types.by_key, type);
    if (rule) {
        work->op_rule_used[rule->index] = true;
        qt_settings_overlay(settings, &rule->settings);
        *applied = rule;
    }
}

static void apply_matches(qt_arena *scratch, const match *strongest, qt_settings *settings) {
    QT_VEC(const qt_rule *) rules = {0};
    for (const match *next = strongest; next; next = next->weaker) {
        QT_PUSH(scratch, rules, next->rule);
    }
    while (rules.count) {
        qt_settings_overlay(settings, &rules.items[--rules.count]->settings);
    }
}

/* Lays the node's rules over one another, and names the strongest in the scheme. */
static qt_settings settle_node(qt_arena *arena, rule_matcher *work, const qt_node *node,
                               const qt_layer *layer, qt_scheme *scheme) {
    const qt_rule *whole = qt_map_get(&work->rules->modules.by_key, "");
    qt_settings settings = whole ? whole->settings : (qt_settings){0};
    *scheme = (qt_scheme){.rule = "\"\""};

    const qt_rule *op_rule = NULL;
    if (layer) {
        apply_op_rule(work, framework_type(work->arena, layer), &settings, &op_rule);
    }
    const qt_rule *framework_rule = op_rule;
    apply_op_rule(work, qt_fold(work->arena, node->op_type), &settings, &op_rule);
    if (op_rule) {
        const char *type = op_rule == framework_rule ? op_rule->key : node->op_type;
        *scheme = (qt_scheme){.rule = qt_format(arena, "op_types.%s", type), .strength = 1};
    }

    QT_SCRATCH(scratch);
    const match *strongest = match_node(&scratch, work, node);
    apply_matches(&scratch, strongest, &settings);
    if (strongest) {
        *scheme = (qt_scheme){.rule = strongest->rule->key, .strength = 1 + strongest->depth};
    }
    return settings;
}

static qt_status unmatched(rule_matcher *work, qt_nodes nodes, const qt_rule *rule) {
    qt_strings names = {0};
    for (size_t index = 1; index < work->tree.modules.count; index++) {
        QT_PUSH(work->arena, names, work->tree.modules.items[index]->path);
    }
    for (size_t index = 0; index < nodes.count; index++) {
        QT_PUSH(work->arena, names, nodes.items[index]->name);
    }
    const char *nearest = qt_nearest(rule->key, names.items, names.count);
    return QT_FAIL_AT(work->error, rule->mark,
                      "'%.200s' matches no module or node%s; the nearest name is '%.200s', and "
                      "`qtool inspect` lists those that are left after fusing",
                      rule->key, rule->pattern ? " as a whole" : "", nearest ? nearest : "");
}

static void warn_of_absent_type(rule_matcher *work, qt_nodes nodes, const qt_rule *rule) {
    qt_strings types = {0};
    qt_map seen = {0};
    for (size_t index = 0; index < nodes.count; index++) {
        qt_node *node = nodes.items[index];
        if (!qt_map_get(&seen, node->op_type)) {
            qt_map_put(&seen, work->arena, node->op_type, node);
            QT_PUSH(work->arena, types, node->op_type);
        }
    }
    const char *nearest = qt_nearest(rule->key, types.items, types.count);
    qt_warn("%s: the model has no '%.200s' operator; the nearest is '%.200s'",
            qt_mark_text(work->arena, rule->mark), rule->key, nearest ? nearest : "");
}

static bool names_folded_module(rule_matcher *work, const qt_rule *rule) {
    for (size_t index = 1; rule->pattern && index < work->folded.modules.count; index++) {
        if (matches(work, rule, work->folded.modules.items[index]->path)) {
            return true;
        }
    }
    return qt_map_get(&work->folded.by_path, rule->key) != NULL;
}

/* With `missed`, the keys that match nothing go there. */
static qt_status check_all_used(rule_matcher *work, qt_nodes nodes, qt_arena *arena,
                                qt_strings *missed) {
    enum {
        MAX_WARNINGS = 20
    };
    int warnings = 0;
    for (size_t index = 0; index < work->rules->modules.list.count; index++) {
        const qt_rule *rule = work->rules->modules.list.items[index];
        if (work->module_rule_used[index] || !*rule->key) {
            continue;
        }
        if (!names_folded_module(work, rule)) {
            QT_TRY(work->status);
            if (!missed) {
                return unmatched(work, nodes, rule);
            }
            QT_PUSH(arena, *missed, rule->key);
        } else if (warnings++ < MAX_WARNINGS) {
            qt_warn("%s: '%.200s' was folded away, so its rule has no effect; a BatchNorm follows "
                    "the rule of the layer before it",
                    qt_mark_text(work->arena, rule->mark), rule->key);
        }
    }
    for (size_t index = 0; index < work->rules->op_types.list.count; index++) {
        const qt_rule *rule = work->rules->op_types.list.items[index];
        /* Presets have a rule for tables, whatever the model. */
        bool is_missed =
            !work->op_rule_used[index] && !qt_equal(qt_fold(work->arena, rule->key), "embedding");
        if (is_missed && warnings++ < MAX_WARNINGS) {
            warn_of_absent_type(work, nodes, rule);
        }
    }
    return QT_OK;
}

static rule_matcher create_matcher(qt_arena *arena, const struct qt_rules *rules, qt_error *error) {
    rule_matcher work = {.arena = arena, .rules = rules, .error = error};
    work.covered_in = QT_NEW_ARRAY(arena, const match *, rules->modules.list.count);
    work.module_rule_used = QT_NEW_ARRAY(arena, bool, rules->modules.list.count);
    work.op_rule_used = QT_NEW_ARRAY(arena, bool, rules->op_types.list.count);
    for (size_t index = 0; index < rules->modules.list.count; index++) {
        qt_rule *rule = rules->modules.list.items[index];
        if (rule->pattern) {
            QT_PUSH(arena, work.patterns, rule);
        } else if (strchr(rule->key, '/')) {
            qt_map_put(&work.scopes, arena, qt_module_of_scope(arena, rule->key), rule);
        }
    }
    return work;
}

/* By node id: an Attention, or the product of a Softmax and a computed value. */
static const bool *mark_attention(qt_arena *arena, const qt_model *model, qt_nodes nodes) {
    bool *marks = QT_NEW_ARRAY(arena, bool, model->node_count);
    bool *is_softmax = QT_NEW_ARRAY(arena, bool, model->node_count);
    for (size_t position = 0; position < nodes.count; position++) {
        const qt_node *node = nodes.items[position];
        const qt_node *source = qt_node_source(node, 0);
        bool reads_softmax = source && is_softmax[source->id];
        is_softmax[node->id] = qt_node_is(node, "Softmax") ||
                               (reads_softmax && qt_node_does(node, QT_MOVES | QT_CASTS));
        marks[node->id] =
            qt_node_is(node, "Attention") || (reads_softmax && qt_node_is(node, "MatMul") &&
                                              !qt_value_constant(qt_node_input(node, 1)));
    }
    return marks;
}

/* By node id: in a model with attention, all that depends on that or on a LayerNormalization. */
static const bool *mark_transformer(qt_arena *arena, const qt_model *model, qt_nodes nodes) {
    const bool *is_attention = mark_attention(arena, model, nodes);
    bool *marks = QT_NEW_ARRAY(arena, bool, model->node_count);
    bool has_attention = memchr(is_attention, true, model->node_count);
    for (size_t position = 0; has_attention && position < nodes.count; position++) {
        const qt_node *node = nodes.items[position];
        marks[node->id] = is_attention[node->id] || qt_node_is(node, "LayerNormalization");
        for (size_t index = 0; index < node->inputs.count; index++) {
            const qt_node *source = qt_node_source(node, index);
            marks[node->id] |= source && marks[source->id];
        }
    }
    return marks;
}

static void give_default_type(qt_request *activation, qt_dtype dtype) {
    if (dtype && !qt_asks(activation, QT_ASK_DTYPE) && !qt_asks(activation, QT_ASK_BITS)) {
        activation->spec.dtype = dtype;
        activation->marks[QT_ASK_DTYPE] = activation->marks[QT_ASK_ENABLED];
    }
}

/* The 16-bit type in which one of the node's inputs is made, if any. */
static qt_dtype wide_input_type(const qt_scheme *schemes, const qt_node *node) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_node *source = qt_node_source(node, index);
        const qt_spec *made = source ? &schemes[source->id].activation : NULL;
        if (made && made->enabled && qt_traits(made->dtype)->bits == 16 &&
            qt_is_quantizable(qt_node_input(node, index)->type.dtype)) {
            return made->dtype;
        }
    }
    return QT_UNDEFINED;
}

static qt_status resolve(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                         const qt_scheme **schemes, qt_strings *missed, qt_error *error) {
    qt_scheme *resolved = QT_NEW_ARRAY(arena, qt_scheme, model->node_count);
    *schemes = resolved;
    QT_SCRATCH(scratch);
    rule_matcher work = create_matcher(&scratch, qconfig->rules, error);
    qt_layers layers = qt_find_layers(&scratch, model);
    const qt_layer **layer_of = QT_NEW_ARRAY(&scratch, const qt_layer *, model->node_count);
    for (size_t index = 0; index < layers.count; index++) {
        layer_of[layers.items[index].node->id] = &layers.items[index];
    }
    qt_nodes nodes = qt_graph_all_nodes(&scratch, model->graph);
    const bool *is_in_transformer = mark_transformer(&scratch, model, nodes);
    bool integer_nbits = qconfig->integer_nbits == QT_IN_DECODERS
                             ? qt_decoder_traits_of(model->graph).gives_cache
                             : qconfig->integer_nbits;
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        const qt_layer *layer = layer_of[node->id];
        qt_scheme *scheme = &resolved[node->id];
        qt_settings settings = settle_node(arena, &work, node, layer, scheme);
        QT_TRY(work.status);
        if (is_in_transformer[node->id]) {
            give_default_type(&settings.activation, qconfig->target.attention_activation_type);
        } else if (qt_lists_node(&qconfig->target.wide_operators, node)) {
            give_default_type(&settings.activation, QT_UINT16);
        } else if (!layer && qconfig->target.uniform_types) {
            give_default_type(&settings.activation, wide_input_type(resolved, node));
        }
        qt_complete_settings(qconfig, &settings, &scheme->activation, &scheme->weight);
        bool keeps_weight =
            !scheme->activation.enabled && !qt_may_be_weight_only(&qconfig->target, node);
        QT_TRY(qt_check_settings(qconfig, &settings, layer && !keeps_weight, error));
        scheme->choice = qt_map_get(&qconfig->choices, node->name);
        scheme->rule = scheme->choice ? QT_CHOSEN_RULE : scheme->rule;
        scheme->unpack_at_load = qconfig->target.folds_constants &&
                                 qt_override_or(settings.unpack_at_load, qconfig->unpack_at_load);
        scheme->integer_nbits = qt_override_or(settings.integer_nbits, integer_nbits);
    }
    for (size_t index = 0; index < model->folded_modules.count; index++) {
        qt_module_at(&scratch, &work.folded, model->folded_modules.items[index]);
    }
    QT_TRY(check_all_used(&work, nodes, arena, missed));
    return work.status;
}

qt_status qt_resolve_schemes(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                             const qt_scheme **schemes, qt_error *error) {
    return resolve(arena, model, qconfig, schemes, qconfig->is_shared ? &(qt_strings){0} : NULL,
                   error);
}

qt_strings qt_unmatched_rules(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig) {
    qt_strings missed = {0};
    resolve(arena, model, qconfig, &(const qt_scheme *){0}, &missed, &(qt_error){0});
    return missed;
}
