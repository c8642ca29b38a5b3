#include "core/sim/quantizers.h"

typedef struct {
    qt_arena *arena;
    const qt_plan *plan;
    qt_noise_sources sources;

    qt_noise_source **by_value;          /* by the id of a scale owner's value, or of a weight's */
    const qt_activation_quantizer **own; /* by value id: its producer's quantizer, or NULL */
    const qt_layer **next;     /* by value id: a layer that it reaches without leaving integers */
    const qt_layer **previous; /* by node id: the last layer before it */
} source_finder;

static qt_noise_source *add_source(source_finder *work) {
    qt_noise_source *source = QT_NEW(work->arena, qt_noise_source);
    QT_PUSH(work->arena, work->sources.list, source);
    return source;
}

static qt_noise_source *source_of(source_finder *work, const qt_activation_quantizer *activation) {
    qt_noise_source **source = &work->by_value[activation->scale_owner->value->id];
    if (!*source) {
        *source = add_source(work);
        (*source)->activation = activation->scale_owner;
    }
    return *source;
}

static void add_user(const source_finder *work, qt_noise_source *source, const qt_layer *layer,
                     bool is_producer) {
    QT_PUSH(work->arena, source->users,
            (qt_noise_user){(size_t)(layer - work->plan->layers.items), is_producer});
}

static void add_site(const source_finder *work, qt_noise_source *source, const qt_node *node,
                     qt_site site) {
    source->node = source->node ? source->node : node;
    QT_PUSH(work->arena, source->sites, site);
}

static void add_read(const source_finder *work, qt_noise_source *source, const qt_node *reader,
                     size_t input) {
    add_site(work, source, reader, (qt_site){reader->inputs.items[input], reader, input});
}

static void add_weight(source_finder *work, const qt_layer *layer, const qt_weight *weight,
                       size_t input) {
    if (!weight || weight->is_from_qat) {
        return;
    }
    qt_noise_source **source = &work->by_value[weight->value->id];
    if (!*source || !(*source)->weight) {
        *source = add_source(work);
        (*source)->weight = weight;
    }
    add_read(work, *source, layer->node, input);
    add_user(work, *source, layer, false);
}

static void add_sources(source_finder *work, const qt_node *node) {
    const qt_step *step = &work->plan->steps[node->id];
    const qt_layer **previous = &work->previous[node->id];
    *previous = step->layer;
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_node *producer = qt_node_source(node, index);
        *previous = !*previous && producer ? work->previous[producer->id] : *previous;
        const qt_activation_quantizer *input = step->inputs[index];
        if (input && work->own[input->value->id] != input) {
            add_read(work, source_of(work, input), node, index);
        }
    }
    if (step->layer) {
        add_weight(work, step->layer, step->layer->weight, step->layer->weight_index);
        add_weight(work, step->layer, step->layer->recurrent_weight, 2);
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        const qt_activation_quantizer *output = step->outputs[index];
        if (output) {
            work->own[output->value->id] = output;
            add_site(work, source_of(work, output), node, (qt_site){output->value});
        }
    }
    const qt_layer *layer = step->layer;
    if (layer && layer->input) {
        add_user(work, source_of(work, layer->input), layer, false);
    } else if (layer && layer->mode == QT_MODE_DYNAMIC) {
        qt_noise_source *source = add_source(work);
        add_read(work, source, node, layer->data_index);
        add_user(work, source, layer, false);
    }
}

static bool needs_its_output(const qt_target *target, const qt_node *node) {
    return target->uniform_types ||
           (target->placement == QT_PLACE_REGIONS && qt_lists_node(&target->needs_output, node));
}

/* A value that no layer reads is quantized for its producer, or for the next layer after it. Past
 * the last layer, operators may follow the type of the one before. */
static void add_other_users(source_finder *work, const qt_node *node) {
    const qt_step *step = &work->plan->steps[node->id];
    const qt_target *target = &work->plan->qconfig->target;
    const qt_activation_quantizer *output = node->outputs.count ? step->outputs[0] : NULL;
    const qt_layer *next = output ? work->next[output->value->id] : NULL;
    qt_noise_source *source = output ? source_of(work, output) : NULL;
    const qt_layer *user = step->layer ? step->layer : next;
    user = !user && target->uniform_types ? work->previous[node->id] : user;
    if (source && !source->users.count && user && output->scale_owner == output) {
        add_user(work, source, user, !step->layer);
    } else if (source && step->layer && needs_its_output(target, node)) {
        add_user(work, source, step->layer, true);
    }
    for (size_t index = 0; index < node->inputs.count; index++) {
        if (step->inputs[index] && (step->layer || next)) {
            work->next[step->inputs[index]->value->id] = step->layer ? step->layer : next;
        }
    }
}

qt_noise_sources qt_find_noise_sources(qt_arena *arena, const qt_plan *plan) {
    size_t value_count = plan->model->values.count;
    source_finder work = {
        .arena = arena,
        .plan = plan,
        .sources = {.by_layer = QT_NEW_ARRAY(arena, qt_noise_uses, plan->layers.count)},
        .by_value = QT_NEW_ARRAY(arena, qt_noise_source *, value_count),
        .own = QT_NEW_ARRAY(arena, const qt_activation_quantizer *, value_count),
        .next = QT_NEW_ARRAY(arena, const qt_layer *, value_count),
        .previous = QT_NEW_ARRAY(arena, const qt_layer *, plan->model->node_count),
    };

    for (size_t position = 0; position < plan->nodes.count; position++) {
        add_sources(&work, plan->nodes.items[position]);
    }
    for (size_t position = plan->nodes.count; position-- > 0;) {
        add_other_users(&work, plan->nodes.items[position]);
    }
    for (size_t index = 0; index < work.sources.list.count; index++) {
        const qt_noise_source *source = work.sources.list.items[index];
        for (size_t place = 0; place < source->users.count; place++) {
            qt_noise_user user = source->users.items[place];
            QT_PUSH(arena, work.sources.by_layer[user.layer],
                    (qt_noise_use){index, user.is_producer});
        }
    }
    return work.sources;
}
