#include "core/cost/walk.h"

#include "core/base/checked.h"
#include "core/cost/workload.h"

/* What one core could count on, where the costs were fitted. */
static const double L2_BYTES = 1 << 20;
static const double L3_BYTES = QT_LAST_CACHE_BYTES;

enum {
    NARROW = 8 /* channels */
};

/* A value's state, as bits. Without any it is plain float. */
enum {
    CODES = 1 << 0,
    BLOCKS = 1 << 1,
    CHANNELS_LAST = 1 << 2,
    FUSIBLE = 1 << 3, /* its producer's kernel can still take on an activation */
    /* Conversions that its readers share. */
    WAS_QUANTIZED = 1 << 4,
    WAS_REORDERED = 1 << 5,
    WAS_TRANSPOSED = 1 << 6,
};

typedef struct {
    const qt_graph_work *graph;
    const qt_role *roles;
    unsigned char *states; /* by value id */
    bool *is_done;         /* by node id: it is part of another's kernel */
    double *counts;
} walker;

static void add(double *counts, const qt_charges *charges) {
    for (size_t index = 0; index < charges->count; index++) {
        counts[charges->items[index].term] += charges->items[index].count;
    }
}

/* The share of so many bytes that a cache of this size does not hold from one use to the next. */
static double missed(double bytes, double cache) {
    return QT_CLAMP(bytes / cache - 0.5, 0, 1);
}

static void write_value(const walker *walk, const qt_value *value, double element_bytes) {
    const qt_value_size *size = &walk->graph->sizes[value->id];
    double bytes = size->elements * element_bytes;
    if (size->runs > 0) { /* an input of the same size is in the cache too */
        walk->counts[QT_TERM_LARGE_VALUE_BYTE] += bytes * missed(2 * bytes / size->runs, L2_BYTES);
        walk->counts[QT_TERM_HUGE_VALUE_BYTE] += bytes * missed(2 * bytes / size->runs, L3_BYTES);
    }
}

static void convert(const walker *walk, const qt_value *value, qt_term_kind term, bool to_codes) {
    const qt_value_size *size = &walk->graph->sizes[value->id];
    walk->counts[term] += size->elements;
    walk->counts[QT_TERM_CONVERT_CALL] += size->runs;
    write_value(walk, value, to_codes ? 1 : sizeof(float));
}

static bool is_first(const walker *walk, const qt_value *value, unsigned conversion) {
    bool was_done = walk->states[value->id] & conversion;
    walk->states[value->id] |= conversion;
    return !was_done;
}

/* Charges for giving a reader the value in the state that it wants. */
static void read_value(const walker *walk, const qt_value *value, unsigned wanted) {
    unsigned state = walk->states[value->id];
    double channels = walk->graph->sizes[value->id].channels;
    if ((state ^ wanted) & BLOCKS && is_first(walk, value, WAS_REORDERED)) {
        convert(walk, value, wanted & BLOCKS ? QT_TERM_TO_BLOCKS : QT_TERM_FROM_BLOCKS, false);
    }
    if (wanted & ~state & CODES && is_first(walk, value, WAS_QUANTIZED)) {
        convert(walk, value, QT_TERM_QUANTIZE, true);
    } else if (state & ~wanted & CODES) {
        convert(walk, value, QT_TERM_DEQUANTIZE, false);
    }
    if ((state ^ wanted) & CHANNELS_LAST && channels > 1 && is_first(walk, value, WAS_TRANSPOSED)) {
        bool on_codes = (state | wanted) & CODES;
        convert(walk, value, on_codes ? QT_TERM_TRANSPOSE_CODES : QT_TERM_TRANSPOSE, on_codes);
        if (channels < NARROW) {
            walk->counts[QT_TERM_TRANSPOSE_NARROW] += walk->graph->sizes[value->id].elements;
        }
    }
}

static bool is_computed(const qt_value *value) {
    return value && !value->constant.dtype;
}

static const qt_role *role_of(const walker *walk, const qt_node *node) {
    static const qt_role in_float = {0};
    return walk->roles ? &walk->roles[node->id] : &in_float;
}

static void set_outputs(const walker *walk, const qt_node *node, unsigned state) {
    for (size_t index = 0; index < node->outputs.count; index++) {
        if (node->outputs.items[index]) {
            walk->states[node->outputs.items[index]->id] = (unsigned char)state;
        }
    }
}

/* The result of a node on codes, whose range stands in for the clamp after it. */
static void write_codes(const walker *walk, const qt_role *role, unsigned order) {
    walk->states[role->result->id] = (unsigned char)(CODES | order);
    if (role->clamp) {
        walk->is_done[role->clamp->id] = true;
    }
}

static double weight_bytes(const qt_graph_work *graph, const qt_layer *layer, qt_form form) {
    static const double sizes[QT_FORM_COUNT] = {
        [QT_FORM_FLOAT] = 4,    [QT_FORM_BLOCKED] = 4,     [QT_FORM_INTEGER] = 1,
        [QT_FORM_DYNAMIC] = 1,  [QT_FORM_DEQUANTIZED] = 1, [QT_FORM_NBITS4] = 0.55,
        [QT_FORM_NBITS8] = 1.1, [QT_FORM_QNBITS4] = 0.55,  [QT_FORM_QNBITS8] = 1.1,
    };
    double runs = qt_layer_is(layer, QT_EMBEDDING) ? 0 : graph->nodes[layer->node->id].runs;
    return fmin(runs, 1) * (double)layer->parameters * sizes[form];
}

/* Only a product of few rows waits for its weights; any other has work to do meanwhile. */
static double waiting_share(const qt_graph_work *graph, const qt_layer *layer) {
    enum {
        HIDING_ROWS = 16
    };
    const qt_value_size *result = &graph->sizes[layer->result->id];
    double rows = result->elements / fmax(result->runs * (double)qt_layer_channels(layer), 1e-9);
    return qt_layer_is(layer, QT_RECURRENT) ? 1 : HIDING_ROWS / (HIDING_ROWS + fmax(rows - 1, 0));
}

static void read_weights(double *counts, double bytes, double all_bytes) {
    counts[QT_TERM_WEIGHT_BYTE_L3] += bytes * missed(all_bytes, L2_BYTES);
    counts[QT_TERM_WEIGHT_BYTE_RAM] += bytes * missed(all_bytes, L3_BYTES);
}

static qt_form as_run(const qt_node_work *work, qt_form form) {
    return form == QT_FORM_FLOAT && work->traits & QT_MAKES_BLOCKS ? QT_FORM_BLOCKED : form;
}

void qt_count_layer(const qt_graph_work *graph, const qt_layer *layer, qt_form form,
                    double *counts) {
    const qt_node_work *work = &graph->nodes[layer->node->id];
    add(counts, &work->forms[as_run(work, form)]);
    read_weights(counts, weight_bytes(graph, layer, form) * waiting_share(graph, layer),
                 graph->parameters * weight_bytes(graph, layer, form) /
                     fmax((double)layer->parameters, 1));
}

/* Whether a Q follows the value, past operators that the runtime carries a Q back through. */
static bool goes_to_codes(const walker *walk, const qt_value *value) {
    const qt_node *reader = value ? qt_value_only_reader(value) : NULL;
    while (reader && !role_of(walk, reader)->reads &&
           walk->graph->nodes[reader->id].traits & QT_PASSES_QUANTIZER) {
        value = qt_node_output(reader, 0);
        reader = value ? qt_value_only_reader(value) : NULL;
    }
    return reader && role_of(walk, reader)->reads;
}

static void visit_layer(const walker *walk, const qt_layer *layer, qt_form form) {
    const qt_node *node = layer->node;
    const qt_node_work *work = &walk->graph->nodes[node->id];
    const qt_role *role = role_of(walk, node);
    const qt_value *data = qt_node_input(node, layer->data_index);
    unsigned wanted = 0;
    unsigned made = 0;
    if (form == QT_FORM_INTEGER) {
        made = work->traits & QT_CHANNELS_LAST ? CHANNELS_LAST : 0;
        wanted = CODES | made;
    } else if (role->reads) { /* static without a kernel */
        wanted = CODES;
        convert(walk, data, QT_TERM_DEQUANTIZE, false);
    } else {
        if (walk->states[data->id] & CODES && /* see ort_workarounds.c */
            (form != QT_FORM_FLOAT || goes_to_codes(walk, layer->result))) {
            convert(walk, data, QT_TERM_DEQUANTIZE_SPELLED, false);
        }
        form = as_run(work, form);
        wanted = form == QT_FORM_BLOCKED && work->traits & QT_TAKES_BLOCKS ? BLOCKS : 0;
        made = form == QT_FORM_BLOCKED ? BLOCKS : 0;
        made |= form <= QT_FORM_BLOCKED && work->traits & QT_HOSTS_FUSION ? FUSIBLE : 0;
    }
    read_value(walk, data, wanted);
    add(walk->counts, &work->forms[form]);
    set_outputs(walk, node, made);
    write_value(walk, layer->result, role->writes ? 1 : sizeof(float));
    if (layer->bias_node) {
        walk->is_done[layer->bias_node->id] = true;
        if (form <= QT_FORM_INTEGER || form == QT_FORM_DEQUANTIZED) {
            add(walk->counts, &walk->graph->nodes[layer->bias_node->id].forms[QT_FORM_FLOAT]);
        }
        if (form == QT_FORM_INTEGER) { /* the bias is dequantized, and the sum is float */
            walk->counts[QT_TERM_CONVERT_CALL] += work->runs;
        }
        if (role->writes) {
            convert(walk, layer->result, QT_TERM_QUANTIZE, true);
        }
    }
    if (role->writes) {
        write_codes(walk, role, made);
    }
}

/* The states that all of a node's computed inputs have, and those that any has. */
typedef struct {
    unsigned all;
    unsigned any;
    bool has_host; /* a float layer whose result goes nowhere else */
} arrivals;

static arrivals arrivals_at(const walker *walk, const qt_node *node) {
    arrivals found = {.all = ~0U};
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        if (is_computed(input)) {
            unsigned state = walk->states[input->id];
            found.all &= state;
            found.any |= state;
            found.has_host |= state & FUSIBLE && input->uses.count == 1;
        }
    }
    found.all &= found.any;
    return found;
}

static void read_inputs(const walker *walk, const qt_node *node, unsigned wanted) {
    for (size_t index = 0; index < node->inputs.count; index++) {
        const qt_value *input = node->inputs.items[index];
        if (is_computed(input)) {
            unsigned state = qt_role_reads(role_of(walk, node), index) ? wanted | CODES : wanted;
            if (walk->graph->nodes[node->id].traits & QT_RESETS_ORDER) {
                state |= walk->states[input->id] & CHANNELS_LAST;
            }
            read_value(walk, input, state);
        }
    }
}

/* Returns whether a float kernel before it does its work. */
static bool fuses(const walker *walk, const qt_node *node, arrivals found) {
    const qt_node_work *work = &walk->graph->nodes[node->id];
    bool is_blocked = found.all & BLOCKS;
    bool is_sum = work->traits & QT_FUSES_SUM && is_blocked;
    bool is_activation =
        work->traits & QT_FUSES_ACTIVATION || (work->traits & QT_FUSES_IF_BLOCKED && is_blocked);
    /* The Mul of x * HardSigmoid(x) shares its input with the gate. */
    bool is_gated = work->traits & QT_FUSES_IF_BLOCKED && is_blocked && found.any & FUSIBLE;
    if (!is_gated && !(found.has_host && (is_sum || is_activation))) {
        return false;
    }
    add(walk->counts, &work->fused);
    set_outputs(walk, node, (found.all & BLOCKS) | (is_sum ? FUSIBLE : 0));
    return true;
}

static void visit_operator(const walker *walk, const qt_node *node) {
    const qt_node_work *work = &walk->graph->nodes[node->id];
    const qt_role *role = role_of(walk, node);
    arrivals found = arrivals_at(walk, node);
    if (!role->reads && fuses(walk, node, found)) {
        return;
    }
    qt_form form = role->reads ? QT_FORM_INTEGER : QT_FORM_FLOAT;
    unsigned layout = work->traits & QT_ANY_ORDER ? found.any & CHANNELS_LAST : 0;
    if (role->reads && work->traits & QT_CHANNELS_LAST) {
        layout = found.any & CHANNELS_LAST;
    } else if (!role->reads && work->traits & QT_TAKES_BLOCKS && found.all & BLOCKS) {
        form = QT_FORM_BLOCKED;
        layout = BLOCKS;
    }
    if (!(work->traits & QT_READS_NO_ELEMENTS)) {
        read_inputs(walk, node, layout);
    }
    set_outputs(walk, node, role->writes ? layout | CODES : layout);
    if (role->writes) {
        write_codes(walk, role, layout);
    }
    /* A DQ for each reader hides such a pattern from the runtime. */
    if (work->traits & QT_IS_ABSORBED && !role->reads && !(found.any & CODES)) {
        return;
    }
    add(walk->counts, &work->forms[form]);
    if (found.any & CHANNELS_LAST) {
        add(walk->counts, &work->channels_last);
    } else if (work->plain_codes.count &&
               (role->reads || goes_to_codes(walk, qt_node_output(node, 0)))) {
        add(walk->counts, &work->plain_codes);
    }
    if (work->forms[form].count > 1 && qt_node_output(node, 0)) { /* more than a call */
        write_value(walk, node->outputs.items[0], role->writes ? 1 : sizeof(float));
    }
}

void qt_walk_graph(const qt_graph_work *graph, const qt_form *forms, const qt_role *roles,
                   double *counts) {
    const qt_plan *plan = graph->plan;
    QT_SCRATCH(scratch);
    walker walk = {graph, roles, QT_NEW_ARRAY(&scratch, unsigned char, plan->model->values.count),
                   QT_NEW_ARRAY(&scratch, bool, plan->model->node_count), counts};
    double all_bytes = 0;
    double awaited_bytes = 0;
    for (size_t position = 0; position < plan->nodes.count; position++) {
        const qt_node *node = plan->nodes.items[position];
        const qt_layer *layer = plan->steps[node->id].layer;
        if (walk.is_done[node->id] || graph->nodes[node->id].runs == 0) {
            continue;
        }
        if (!layer) {
            visit_operator(&walk, node);
            continue;
        }
        qt_form form = forms ? forms[layer - plan->layers.items] : QT_FORM_FLOAT;
        visit_layer(&walk, layer, form);
        all_bytes += weight_bytes(graph, layer, form);
        awaited_bytes += weight_bytes(graph, layer, form) * waiting_share(graph, layer);
    }
    const qt_values *outputs = &plan->model->graph->outputs;
    for (size_t index = 0; index < outputs->count; index++) {
        read_value(&walk, outputs->items[index], 0);
    }
    read_weights(counts, awaited_bytes, all_bytes);
    counts[QT_TERM_RUN] += 1;
}
