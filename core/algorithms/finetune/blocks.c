#include "core/algorithms/finetune/blocks.h"

#include "core/gradient/gradient.h"
#include "core/ops/traits.h"

enum {
    MIN_LAYERS = 2,             /* of a short block */
    LAYERS_AFTER_ATTENTION = 3, /* its projection, and a feed-forward network */
    MAX_LAYERS = 8,
};

/* A parameter takes up to 20 bytes where its code is learned, and else 4 to 8. */
static const int64_t max_parameters[] = {[QT_SHORT_BLOCKS] = 1 << 26, [QT_LONG_BLOCKS] = 1 << 29};

typedef struct {
    const qt_plan *plan;
    qt_block_size size;
    size_t *places;       /* by node id: in the plan's order */
    const qt_node **from; /* by value id: the first node of the run whose layers it depends on */
    bool *is_signal;      /* by value id: it depends on some layer, and is no mask or shape */
} cutter;

static bool is_quantized_layer(const qt_plan *plan, const qt_node *node) {
    const qt_layer *layer = plan->steps[node->id].layer;
    return layer && layer->weight && !qt_layer_is(layer, QT_EMBEDDING);
}

/* Rounding may flip a comparison's result, but not what that means, as it would an index's. */
static bool only_tests(const qt_node *node) {
    return qt_node_does(node, QT_READS_SHAPE) || qt_node_output(node, 0)->type.dtype == QT_BOOL;
}

/* Whether it can join the run of nodes from `first`. One without a gradient can unless that run's
 * layers feed it. */
static bool join(const cutter *work, const qt_node *first, const qt_node *node) {
    const qt_layer *layer = work->plan->steps[node->id].layer;
    bool has_gradient = qt_gradient_for(node);
    if (!qt_node_output(node, 0) || qt_node_has_subgraph(node) ||
        (layer && (!has_gradient || (layer->weight && layer->weight->is_from_qat)))) {
        return false;
    }
    bool is_fed = is_quantized_layer(work->plan, node);
    for (size_t index = 0; index < node->inputs.count && !qt_node_does(node, QT_READS_SHAPE);
         index++) {
        is_fed |= node->inputs.items[index] && work->from[node->inputs.items[index]->id] == first;
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            work->from[node->outputs.items[index]->id] = is_fed ? first : NULL;
        }
    }
    return has_gradient || !is_fed || only_tests(node);
}

static qt_nodes longest_run(qt_arena *arena, const cutter *work, qt_node *first) {
    qt_nodes nodes = {0};
    int64_t parameters = 0;
    int layers = 0;
    for (qt_node *node = first; node; node = node->next) {
        bool is_layer = is_quantized_layer(work->plan, node);
        parameters += is_layer ? work->plan->steps[node->id].layer->parameters : 0;
        layers += is_layer;
        if (parameters > max_parameters[work->size] ||
            (work->size == QT_SHORT_BLOCKS && layers > MAX_LAYERS) || !join(work, first, node)) {
            break;
        }
        QT_PUSH(arena, nodes, node);
    }
    return nodes;
}

static bool is_read_after(const cutter *work, const qt_value *value, const qt_node *node) {
    for (size_t index = 0; index < value->uses.count; index++) {
        const qt_node *reader = value->uses.items[index].node;
        if (reader && work->places[reader->id] > work->places[node->id] &&
            !qt_node_does(reader, QT_READS_SHAPE)) {
            return true;
        }
    }
    return false;
}

/* Updates the signals that the nodes so far have read or made, and that later ones read. */
static void pass_node(qt_arena *arena, const cutter *work, const qt_node *node, qt_values *open) {
    for (size_t place = 0; place < node->inputs.count + node->outputs.count; place++) {
        qt_value *value = place < node->inputs.count
                              ? node->inputs.items[place]
                              : node->outputs.items[place - node->inputs.count];
        bool is_new = value && work->is_signal[value->id];
        for (size_t index = 0; is_new && index < open->count; index++) {
            is_new = open->items[index] != value;
        }
        if (is_new) {
            QT_PUSH(arena, *open, value);
        }
    }
    for (size_t index = open->count; index--;) {
        if (!is_read_after(work, open->items[index], node)) {
            open->items[index] = open->items[--open->count];
        }
    }
}

static bool attends(const qt_node *node) {
    return qt_node_is(node, "Softmax") || strstr(node->op_type, "Attention");
}

/* A short block ends where the fewest signals cross, so that residual branches have joined: as soon
 * as it has its layers, and then as late as possible. It ends ahead of an average over whole
 * planes, which would leave few numbers to learn from. */
static size_t short_length(const cutter *work, qt_nodes nodes) {
    QT_SCRATCH(scratch);
    qt_values open = {0};
    size_t best = nodes.count;
    size_t fewest = SIZE_MAX;
    int layers = 0;
    int wanted = MIN_LAYERS;
    int best_layers = 0;
    const qt_value *last_data = NULL;
    for (size_t count = 1; count <= nodes.count; count++) {
        const qt_node *node = nodes.items[count - 1];
        if (qt_node_is(node, "GlobalAveragePool") && open.count == 1 && fewest == 1 &&
            qt_value_only_reader(open.items[0])) {
            break;
        }
        if (is_quantized_layer(work->plan, node)) {
            const qt_value *data =
                qt_node_input(node, work->plan->steps[node->id].layer->data_index);
            layers +=
                data != last_data; /* side by side, as a gate and its value, they count once */
            last_data = data;
        }
        if (attends(node) && wanted < LAYERS_AFTER_ATTENTION) {
            wanted = layers + LAYERS_AFTER_ATTENTION;
        }
        pass_node(&scratch, work, node, &open);
        size_t crossing = QT_MAX(open.count, 1);
        if (layers && (crossing < fewest ||
                       (crossing == fewest && (layers == best_layers || best_layers < wanted)))) {
            best = count;
            fewest = crossing;
            best_layers = layers;
        }
    }
    return best;
}

static void mark_signals(const cutter *work, const qt_node *node) {
    bool is_signal = work->plan->steps[node->id].layer;
    for (size_t index = 0; index < node->inputs.count; index++) {
        is_signal |= node->inputs.items[index] && work->is_signal[node->inputs.items[index]->id];
    }
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            work->is_signal[node->outputs.items[index]->id] =
                is_signal && !qt_node_does(node, QT_READS_SHAPE);
        }
    }
}

typedef struct {
    qt_nodes *from;      /* by node id: the block that starts there, or none */
    const qt_node *last; /* the last node of the main graph at or inside which one starts */
    qt_block_visit *visit;
    void *context;
} block_list;

static void cut_graph(qt_arena *arena, const cutter *work, const qt_graph *graph,
                      block_list *blocks) {
    for (qt_node *node = graph->first; node;) {
        qt_nodes nodes = longest_run(arena, work, node);
        nodes.count = work->size == QT_SHORT_BLOCKS ? short_length(work, nodes) : nodes.count;
        for (size_t index = 0; index < nodes.count; index++) {
            if (is_quantized_layer(work->plan, nodes.items[index])) {
                blocks->from[node->id] = nodes;
                blocks->last = qt_node_outermost(node);
            }
        }
        for (size_t index = 0; index < node->attributes.count; index++) {
            if (node->attributes.items[index].graph) {
                cut_graph(arena, work, node->attributes.items[index].graph, blocks);
            }
        }
        node = (nodes.count ? nodes.items[nodes.count - 1] : node)->next;
    }
}

static qt_status visit_node(void *context, qt_sequential_pass *pass, const qt_node *node,
                            qt_arena *scratch, qt_error *error) {
    const block_list *blocks = context;
    qt_nodes nodes = blocks->from[node->id];
    return nodes.count ? blocks->visit(blocks->context, pass, nodes, scratch, error) : QT_OK;
}

qt_status qt_visit_blocks(const qt_sim_state *sim, qt_block_size size, qt_block_visit *visit,
                          void *context, qt_error *error) {
    QT_SCRATCH(arena);
    const qt_plan *plan = sim->plan;
    const qt_model *model = plan->model;
    cutter work = {plan, size, QT_NEW_ARRAY(&arena, size_t, model->node_count),
                   QT_NEW_ARRAY(&arena, const qt_node *, model->values.count),
                   QT_NEW_ARRAY(&arena, bool, model->values.count)};
    for (size_t place = 0; place < plan->nodes.count; place++) {
        work.places[plan->nodes.items[place]->id] = place;
        mark_signals(&work, plan->nodes.items[place]);
    }
    block_list blocks = {QT_NEW_ARRAY(&arena, qt_nodes, model->node_count), NULL, visit, context};
    cut_graph(&arena, &work, model->graph, &blocks);
    qt_pass_visitor visitor = {visit_node, &blocks, .last = blocks.last};
    return blocks.last ? qt_run_sequential_pass(sim, &visitor, error) : QT_OK;
}
