#include "core/tune/precision_levels.h"

#include "core/base/checked.h"
#include "core/graph/decoder.h"
#include "core/plan/modules.h"
#include "core/plan/tree.h"
#include "core/qconfig/rules.h"

enum {
    MAX_PATTERNS = 128 /* half of what a qconfig may hold */
};

/* Of changing every layer at all, or a hundred if there are fewer, so that fewer changes win. */
static const double CHANGE_COST = 0.1;
/* In weights. Past the caches, bytes cost time as well as room. */
static const double LARGE_MODEL = 1 << 24;

static const struct {
    const char *name;
    const char *description;
    const char *activation; /* the value of that key in the rule */
    double slowness;        /* the part of an integer kernel's advantage that is lost */
} PRECISIONS[QT_PRECISION_COUNT] = {
    [QT_PRECISION_NONE] = {"none", "unchanged"},
    [QT_PRECISION_OBSERVER] = {"observer"},
    [QT_PRECISION_WEIGHTS_2] = {"weights_2", "2-bit weights"},
    [QT_PRECISION_WEIGHTS_4] = {"weights_4", "4-bit weights"},
    [QT_PRECISION_WEIGHTS_8] = {"weights_8", "8-bit weights"},
    [QT_PRECISION_DYNAMIC] = {"dynamic", "dynamic activations", "dynamic", 0.1},
    [QT_PRECISION_GROUPS] = {"groups", "weights and activations in groups", "null", 0.2},
    [QT_PRECISION_ACTIVATIONS_16] = {"activations_16", "16-bit activations", "{bits: 16}", 0.4},
    [QT_PRECISION_WEIGHTS_ONLY] = {"weights_only", "weights only", "null", 1},
    [QT_PRECISION_WEIGHTS_16] = {"weights_16", "16-bit weights only", "null", 1},
    [QT_PRECISION_FLOAT] = {"float", "float", NULL, 1},
};

const char *qt_precision_name(qt_precision precision) {
    return PRECISIONS[precision].name;
}

const char *qt_precision_describe(qt_arena *arena, const qt_precision_space *space,
                                  qt_precision precision) {
    if (precision == QT_PRECISION_OBSERVER) {
        return qt_format(arena, "the %s observer", qt_observer_name(space->other_observer));
    }
    return PRECISIONS[precision].description;
}

static int bits_of(const qt_spec *spec) {
    return qt_traits(spec->dtype)->bits;
}

static const char *write_rule(qt_arena *arena, const qt_precision_space *space,
                              const qt_scheme *scheme, qt_precision precision) {
    if (precision == QT_PRECISION_FLOAT) {
        return "null";
    }
    qt_strings parts = {0};
    const char *observer = space->other_observer == QT_OBSERVER_MINMAX
                               ? "minmax"
                               : "{observer: histogram, clip_peaks: false}";
    const char *activation =
        precision == QT_PRECISION_OBSERVER ? observer : PRECISIONS[precision].activation;
    if (activation) {
        QT_PUSH(arena, parts, qt_format(arena, "activation: %s", activation));
    }
    if (precision == QT_PRECISION_GROUPS) {
        QT_PUSH(arena, parts, "weight: {bits: 8, group_size: 128}");
        QT_PUSH(arena, parts, "integer_nbits: true, unpack_at_load: false");
    } else if (precision == QT_PRECISION_WEIGHTS_16) {
        QT_PUSH(arena, parts, "weight: {bits: 16, granularity: per_channel}");
    } else if (precision >= QT_PRECISION_WEIGHTS_8 && bits_of(&scheme->weight) < 8) {
        QT_PUSH(arena, parts, "weight: {bits: 8, granularity: per_channel}");
    }
    if (precision >= QT_PRECISION_WEIGHTS_ONLY && space->unpacks) {
        QT_PUSH(arena, parts, "unpack_at_load: true");
    }
    return qt_format(arena, "{%s}", qt_join(arena, &parts, ", "));
}

/* The layers that may change have no rule of the user's but that of the whole model, so one check
 * serves all. */
static bool target_runs(qt_arena *arena, const qt_qconfig *base, const char *rule) {
    qt_error refusal;
    qt_qconfig *amended = NULL;
    if (qt_qconfig_amend(arena, base, qt_format(arena, "{\"\": %s}", rule), &amended, &refusal) !=
        QT_OK) {
        return false;
    }
    const qt_rule *whole = qt_map_get(&amended->rules->modules.by_key, "");
    return qt_check_settings(amended, &whole->settings, true, &refusal) == QT_OK;
}

void qt_precision_offer(qt_arena *arena, qt_precision_space *space, qt_precision precision,
                        const char *rule) {
    space->rules[precision] = target_runs(arena, space->plan->qconfig, rule) ? rule : NULL;
}

bool qt_precision_saves_bytes(const qt_layer *layer, int bits) {
    enum {
        UNPACKING_BYTES = 500 /* of the Cast, the Mul and their names */
    };
    const qt_tensor *weight = &layer->stored->constant;
    return (double)qt_tensor_count(weight) * (qt_traits(weight->dtype)->bits - bits) / 8 >
           UNPACKING_BYTES + sizeof(float) * (double)qt_layer_channels(layer);
}

/* A static rule leaves it in float only because it has no static form. */
static bool awaits_a_mode(const qt_plan *plan, const qt_layer *layer) {
    return plan->qconfig->choose_modes && qt_layer_is(layer, QT_RECURRENT) && !layer->weight &&
           layer->scheme->weight.enabled;
}

static bool is_a_step_up(const qt_precision_space *space, const qt_layer *layer,
                         qt_precision precision) {
    const qt_plan *plan = space->plan;
    const qt_target *target = &plan->qconfig->target;
    if (!layer->weight) {
        return precision == QT_PRECISION_WEIGHTS_ONLY || precision == QT_PRECISION_FLOAT ||
               (precision == QT_PRECISION_DYNAMIC && qt_has_dynamic_kernel(plan, layer));
    }
    bool is_timed = plan->qconfig->choose_modes;
    bool takes_groups = is_timed || (precision == QT_PRECISION_GROUPS &&
                                     qt_decoder_traits_of(plan->model->graph).gives_cache);
    bool rounds_groups = is_timed && qt_form_of(layer) == QT_FORM_QNBITS8;
    const qt_spec *activation = &layer->scheme->activation;
    bool is_static = layer->mode == QT_MODE_STATIC;
    bool is_coarse = is_static && bits_of(activation) < 16;
    bool is_product = qt_layer_is(layer, QT_LINEAR);
    uint32_t wide_types = 1U << QT_UINT16 | 1U << QT_INT16;
    const bool answers[QT_PRECISION_COUNT] = {
        [QT_PRECISION_OBSERVER] = is_static && activation->observer != QT_OBSERVER_FIXED,
        [QT_PRECISION_WEIGHTS_8] = bits_of(&layer->weight->spec) < 8,
        [QT_PRECISION_DYNAMIC] = is_coarse && is_product && layer->weight_index == 1,
        [QT_PRECISION_GROUPS] = takes_groups && target->microsoft_ops &&
                                !plan->qconfig->release.nbits_4_only && qt_layer_is_dense(layer) &&
                                layer->mode != QT_MODE_WEIGHT_ONLY,
        [QT_PRECISION_ACTIVATIONS_16] = is_coarse && target->kernel_activation_types & wide_types,
        [QT_PRECISION_WEIGHTS_ONLY] =
            layer->mode != QT_MODE_WEIGHT_ONLY || (rounds_groups && space->unpacks),
        [QT_PRECISION_WEIGHTS_16] = is_timed && space->unpacks && !layer->tied &&
                                    !qt_layer_is(layer, QT_EMBEDDING) &&
                                    qt_precision_saves_bytes(layer, 16),
        [QT_PRECISION_FLOAT] = true,
    };
    return answers[precision];
}

/* For each module, the one layer in or below it, or `ambiguous` if there are more. */
static qt_map map_modules(qt_arena *arena, const qt_plan *plan, void *ambiguous) {
    qt_map layer_by_module = {0};
    qt_module_tree tree = {0};
    for (size_t index = 0; index < plan->layers.count; index++) {
        qt_layer *layer = &plan->layers.items[index];
        const qt_module *module = qt_module_at(arena, &tree, layer->node->module);
        for (; module->parent; module = module->parent) {
            bool is_taken = qt_map_get(&layer_by_module, module->path);
            qt_map_put(&layer_by_module, arena, module->path, is_taken ? ambiguous : layer);
        }
    }
    return layer_by_module;
}

static bool names_it_alone(qt_arena *arena, const qt_precision_space *space, const qt_node *node) {
    const char *name = node->name;
    const void *only = qt_map_get(&space->layer_by_module,
                                  strchr(name, '/') ? qt_module_of_scope(arena, name) : name);
    return !only || only == space->plan->steps[node->id].layer;
}

const char *qt_precision_operator_key(qt_arena *arena, const qt_precision_space *space,
                                      const qt_node *node) {
    bool is_free = !space->plan->schemes[node->id].strength && names_it_alone(arena, space, node);
    return is_free && qt_key_for_name(arena, node->name) == node->name ? node->name : NULL;
}

static void choose_rules(qt_arena *arena, qt_precision_space *space, const qt_scheme *scheme) {
    bool clips = scheme->activation.observer > QT_OBSERVER_ABSMAX;
    space->other_observer = clips ? QT_OBSERVER_MINMAX : QT_OBSERVER_HISTOGRAM;
    for (qt_precision precision = QT_PRECISION_OBSERVER; precision < QT_PRECISION_COUNT;
         precision++) {
        qt_precision_offer(arena, space, precision, write_rule(arena, space, scheme, precision));
    }
}

qt_precision_space *qt_precision_space_create(qt_arena *arena, const qt_plan *plan) {
    qt_precision_space *space = QT_NEW(arena, qt_precision_space);
    *space = (qt_precision_space){plan, QT_NEW_ARRAY(arena, qt_layer_options, plan->layers.count),
                                  plan->layers.count};
    const qt_qconfig *qconfig = plan->qconfig;
    space->layer_by_module = map_modules(arena, plan, space);
    space->unpacks =
        qconfig->target.folds_constants && (qconfig->unpack_at_load || !qconfig->choose_modes);
    size_t patterns = 0;
    int narrowest = INT32_MAX; /* the rules must widen that too */
    for (size_t index = 0; index < space->count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        qt_layer_options *options = &space->layers[index];
        options->precisions = 1U << QT_PRECISION_NONE;
        if (!layer->weight && !awaits_a_mode(plan, layer)) {
            continue;
        }
        options->weights = (double)layer->parameters;
        space->weights += options->weights;
        if ((layer->scheme->strength && !layer->scheme->choice) ||
            (layer->weight && layer->weight->is_from_qat) ||
            !names_it_alone(arena, space, layer->node)) {
            continue;
        }
        if (bits_of(&layer->scheme->weight) < narrowest) {
            narrowest = bits_of(&layer->scheme->weight);
            choose_rules(arena, space, layer->scheme);
        }
        const char *key = qt_key_for_name(arena, layer->node->name);
        options->key = key == layer->node->name || ++patterns <= MAX_PATTERNS ? key : NULL;
        for (qt_precision precision = QT_PRECISION_OBSERVER;
             options->key && precision < QT_PRECISION_COUNT; precision++) {
            if (space->rules[precision] && is_a_step_up(space, layer, precision)) {
                options->precisions |= 1U << precision;
            }
        }
    }
    return space;
}

qt_precision qt_precision_next(const qt_precision_space *space, size_t layer,
                               qt_precision precision) {
    while (precision < QT_PRECISION_COUNT && !qt_precision_allows(space, layer, precision)) {
        precision++;
    }
    return precision;
}

bool qt_precision_is_sensible(const qt_precision_space *space, const qt_precision *precisions) {
    double in_float = 0;
    for (size_t layer = 0; layer < space->count; layer++) {
        if (!qt_precision_allows(space, layer, precisions[layer])) {
            return false;
        }
        in_float += precisions[layer] == QT_PRECISION_FLOAT ? space->layers[layer].weights : 0;
    }
    return in_float <= qt_precision_max_in_float(space);
}

double qt_precision_bytes(const qt_precision_space *space, size_t layer, qt_precision precision) {
    if (space->mixes_widths || precision < QT_PRECISION_WEIGHTS_8) {
        return space->layers[layer].added_bytes[precision];
    }
    const qt_layer *planned = &space->plan->layers.items[layer];
    int bits = bits_of(planned->weight ? &planned->weight->spec : &planned->scheme->weight);
    int raised = precision == QT_PRECISION_FLOAT
                     ? qt_traits(planned->stored->constant.dtype)->bits
                     : QT_MAX(bits, precision == QT_PRECISION_WEIGHTS_16 ? 16 : 8);
    return space->layers[layer].weights * (raised - bits) / 8;
}

double qt_precision_cost(const qt_precision_space *space, size_t layer, qt_precision precision) {
    if (precision == QT_PRECISION_NONE) {
        return 0;
    }
    const qt_layer_options *options = &space->layers[layer];
    double weights = QT_MAX(space->weights, 1);
    if (space->mixes_widths) {
        return qt_precision_bytes(space, layer, precision) / weights;
    }
    double share =
        (options->weights / weights + options->multiply_adds / QT_MAX(space->multiply_adds, 1)) / 2;
    bool is_integer = space->plan->layers.items[layer].mode != QT_MODE_WEIGHT_ONLY;
    double slowdown = is_integer ? share * PRECISIONS[precision].slowness : 0;
    return CHANGE_COST / (double)QT_MAX(space->count, 100) +
           (space->costs ? options->slowdowns[precision] : slowdown) +
           qt_precision_bytes(space, layer, precision) /
               (weights * (weights > LARGE_MODEL ? 3 : 6));
}

qt_status qt_precision_qconfig(qt_arena *arena, const qt_precision_space *space,
                               const qt_qconfig *base, const qt_precision *precisions,
                               qt_qconfig **qconfig, qt_error *error) {
    qt_text rules = {.arena = arena};
    qt_text_print(&rules, "{");
    for (size_t layer = 0; layer < space->count; layer++) {
        if (precisions[layer]) {
            qt_text_print(&rules, "? ");
            qt_yaml_quote(&rules, space->layers[layer].key);
            qt_text_print(&rules, " : %s,\n", space->rules[precisions[layer]]);
        }
    }
    qt_text_print(&rules, "}");
    QT_TRY(qt_qconfig_amend(arena, base, rules.data, qconfig, error));
    (*qconfig)->tune = (qt_budget){0};
    (*qconfig)->choose_modes = false;
    return QT_OK;
}
