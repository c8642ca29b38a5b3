#include "core/ops/registry.h"

#include <pthread.h>
#include <stdlib.h>

/* Each is a file of that name, with a table of rows. */
/* clang-format off */
#define FAMILIES(X)                                                                                \
    X(arithmetic) X(attention) X(blockwise) X(cast) X(causal_conv) X(col2im) X(concat_split)       \
    X(control) X(conv) X(deform_conv) X(determinant) X(einsum) X(experimental) X(fused_attention)  \
    X(fused_layers) X(generate) X(gguf) X(grid_sample) X(group_query) X(grouped_matmul)            \
    X(indexing) X(integer) X(layer_normalization) X(linear_attention) X(logic) X(matmul) X(ml)     \
    X(nms) X(normalization) X(packing) X(pad) X(pool) X(qlinear) X(quantized) X(random)            \
    X(rearrange) X(recurrent) X(reduce) X(reshape) X(resize) X(roi) X(rotary) X(scan) X(scatter)   \
    X(sequence) X(signal) X(softmax) X(topk_sort) X(unary)
/* clang-format on */
#define DECLARE(family) extern const qt_op qt_##family##_ops[];
#define LIST(family) qt_##family##_ops,

FAMILIES(DECLARE)
static const qt_op *const families[] = {FAMILIES(LIST)};

static qt_arena index_arena;
static QT_VEC(const qt_op *) sorted;
static pthread_once_t index_once = PTHREAD_ONCE_INIT;

static int compare_ops(const void *left, const void *right) {
    const qt_op *a = *(const qt_op *const *)left;
    const qt_op *b = *(const qt_op *const *)right;
    int order = strcmp(a->domain ? a->domain : "", b->domain ? b->domain : "");
    return order ? order : strcmp(a->name, b->name);
}

static void build_index(void) {
    for (size_t family = 0; family < QT_LENGTH(families); family++) {
        for (const qt_op *op = families[family]; op->name; op++) {
            QT_PUSH(&index_arena, sorted, op);
        }
    }
    if (sorted.items) {
        qsort(sorted.items, sorted.count, sizeof *sorted.items, compare_ops);
    }
}

const qt_op *const *qt_op_list(size_t *count) {
    pthread_once(&index_once, build_index);
    *count = sorted.count;
    return sorted.items;
}

const qt_op *qt_op_find(const char *domain, const char *name) {
    size_t count = 0;
    const qt_op *const *ops = qt_op_list(&count);
    const qt_op *key = &(qt_op){.name = name, .domain = domain};
    const qt_op *const *found = bsearch(&key, ops, count, sizeof *ops, compare_ops);
    return found ? *found : NULL;
}

static const char *extra_types(const qt_op *op) {
    bool packed = op->flags & (QT_OP_TAKES_PACKED | QT_OP_READS_SHAPE_ONLY);
    if (op->flags & QT_OP_TAKES_SEQUENCES) {
        return packed ? "Under 8 bits; sequences" : "Sequences";
    }
    return packed ? "Under 8 bits" : "";
}

const char *qt_operator_table(qt_arena *arena) {
    size_t count = 0;
    const qt_op *const *ops = qt_op_list(&count);
    qt_text text = {.arena = arena};
    qt_text_print(&text, "| Operator | Domain | Also takes | Refused |\n|---|---|---|---|\n");
    for (size_t index = 0; index < count; index++) {
        const qt_op *op = ops[index];
        qt_text_print(&text, "| %s | %s | %s | %s |\n", op->name,
                      op->domain ? op->domain : "ai.onnx", extra_types(op),
                      op->refuses ? op->refuses : "");
    }
    return qt_text_string(&text);
}

qt_status qt_check_inputs(const qt_node *node, const qt_op *op, qt_error *error) {
    for (int index = 0; index < op->min_inputs; index++) {
        if (!qt_node_input(node, (size_t)index)) {
            return QT_FAIL(error, QT_BAD_INPUT, "input %d is missing", index);
        }
    }
    for (size_t index = 0; index < node->inputs.count + node->outputs.count; index++) {
        const qt_value *value = index < node->inputs.count
                                    ? node->inputs.items[index]
                                    : node->outputs.items[index - node->inputs.count];
        if (value && value->type.dtype == QT_STRING && !(op->flags & QT_OP_READS_SHAPE_ONLY)) {
            return QT_FAIL(error, QT_UNSUPPORTED, "'%s' holds strings", value->name);
        }
    }
    for (size_t index = (size_t)op->max_inputs; index < node->inputs.count; index++) {
        if (node->inputs.items[index]) {
            return QT_FAIL(error, QT_BAD_INPUT, "has more than %d inputs", op->max_inputs);
        }
    }
    return QT_OK;
}

/* The kinds that an attribute has in any operator. The rest are integers or graphs. */
static const char *const names_by_kind[] = {
    [QT_ATTRIBUTE_FLOAT] =
        "activation_alpha activation_beta activation_gamma alpha beta bias clip cubic_coeff_a "
        "default_float epsilon extrapolation_value gamma high k_norm_epsilon lambd limit low "
        "mask_filter_value max mean min momentum q_norm_epsilon qk_norm_epsilon ratio "
        "replaced_value_float scale seed softcap spatial_scale threshold value value_float",
    [QT_ATTRIBUTE_STRING] =
        "activation approximate auto_pad coordinate_transformation_mode default_string direction "
        "equation format k_quant_type keep_aspect_ratio_policy mode nearest_mode norm "
        "padding_mode post_transform reduction round_mode update_rule v_quant_type value_string",
    [QT_ATTRIBUTE_TENSOR] = "default_tensor keys_tensor value values_tensor",
    [QT_ATTRIBUTE_FLOATS] =
        "activation_alpha activation_beta activation_params bias coefficients "
        "imputed_value_floats intercepts keys_floats offset scale scales value_floats "
        "values_floats",
    [QT_ATTRIBUTE_INTS] =
        "axes border cats_int64s classlabels_ints dilations directions ends imputed_value_int64s "
        "inputdimensions kernel_shape keys_int64s output_padding output_shape pads perm "
        "pooled_shape qkv_hidden_sizes scale scan_input_axes scan_input_directions "
        "scan_output_axes scan_output_directions shape split starts strides value_ints "
        "values_int64s",
    [QT_ATTRIBUTE_STRINGS] =
        "activations cats_strings classes_strings classlabels_strings keys_strings value_strings "
        "values_strings",
    [QT_ATTRIBUTE_INT] = "seed",
};

static bool lists_attribute(const char *list, const char *name, int opset) {
    for (const char *word = list; word && *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " <>");
        const char *bound = word + length;
        if (length == strlen(name) && strncmp(word, name, length) == 0) {
            return *bound == '<' ? opset < strtol(bound + 1, NULL, 10)
                                 : *bound != '>' || opset >= strtol(bound + 2, NULL, 10);
        }
        word += strcspn(word, " ");
    }
    return false;
}

/* An operator would read one of the wrong kind as absent, which an empty list is anyway. */
static bool has_right_kind(const qt_attribute *attribute) {
    bool is_listed = false;
    for (int kind = 0; kind < (int)QT_LENGTH(names_by_kind); kind++) {
        if (lists_attribute(names_by_kind[kind], attribute->name, 0)) {
            is_listed = true;
            if (kind == attribute->kind) {
                return true;
            }
        }
    }
    return !(attribute->count || attribute->tensor) ||
           (!is_listed && attribute->kind == QT_ATTRIBUTE_INT);
}

qt_status qt_check_attributes(const qt_node *node, const qt_op *op, int opset, qt_error *error) {
    for (size_t index = 0; index < node->attributes.count; index++) {
        const char *name = node->attributes.items[index].name;
        if (qt_starts_with(name, "__")) { /* ONNX leaves these to the private use of tools */
            continue;
        }
        if (!lists_attribute(op->attributes, name, opset)) {
            return QT_FAIL(error, QT_UNSUPPORTED, "the attribute '%s' is unknown in opset %d", name,
                           opset);
        }
        if (!has_right_kind(&node->attributes.items[index])) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "the attribute '%s' has the wrong type; export the model again", name);
        }
    }
    return QT_OK;
}

/* Refuses a node that ONNX Runtime wrote for the processor that it ran on. */
static qt_status check_portable(const qt_node *node, qt_error *error) {
    if (qt_equal(node->domain, QT_MICROSOFT_DOMAIN ".nchwc")) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "ONNX Runtime saved this file for one processor, in its NCHWc layout; use "
                       "the original model, or save it at the level ORT_ENABLE_EXTENDED");
    }
    return QT_OK;
}

/* Older opsets differ in attributes and broadcasting, and in that Dropout trains by default. */
static bool is_alike_in_old_opsets(const qt_node *node) {
    return node->inputs.count == 1 && !node->attributes.count && !qt_node_is(node, "Dropout");
}

qt_status qt_op_for_node(const qt_node *node, const qt_op **op, qt_error *error) {
    int opset = qt_node_opset(node);
    *op = qt_op_find(node->domain, node->op_type);
    if (!*op) {
        return QT_FAIL(error, QT_UNSUPPORTED, "not implemented");
    }
    int oldest = is_alike_in_old_opsets(node) ? 1 : QT_OLDEST_OPSET;
    if (!*node->domain && (opset < oldest || opset > QT_NEWEST_OPSET)) {
        return QT_FAIL(error, QT_UNSUPPORTED, "opset %d is outside %d to %d", opset,
                       QT_OLDEST_OPSET, QT_NEWEST_OPSET);
    }
    QT_TRY(qt_check_inputs(node, *op, error));
    QT_TRY(qt_check_attributes(node, *op, opset, error));
    return (*op)->check ? (*op)->check(node, error) : QT_OK;
}

qt_status qt_check_node_operators(const qt_nodes *nodes, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_map seen = {0};
    qt_strings names = {0};
    qt_strings details = {0};
    for (size_t index = 0; index < nodes->count; index++) {
        qt_node *node = nodes->items[index];
        const qt_op *op = NULL;
        qt_status status = qt_op_for_node(node, &op, error);
        if (status == QT_BAD_INPUT || check_portable(node, error) != QT_OK) {
            qt_error_at_node(error, node);
            return status;
        }
        if (status == QT_OK) {
            continue;
        }
        const char *name =
            qt_format(&scratch, "%s%s%s", node->domain, *node->domain ? "." : "", node->op_type);
        if (!qt_map_get(&seen, name)) {
            qt_map_put(&seen, &scratch, name, node);
            QT_PUSH(&scratch, names, name);
            QT_PUSH(&scratch, details,
                    qt_format(&scratch, "%s (node '%s'%s%s)", name, qt_node_label(node),
                              op ? ": " : "", op ? error->message : ""));
        }
    }
    if (!names.count) {
        return QT_OK;
    }
    const char *list = qt_join(&scratch, &details, ", ");
    bool fits = strlen(list) < sizeof error->message * 3 / 4;
    return QT_FAIL(error, QT_UNSUPPORTED, "cannot run %s",
                   fits ? list : qt_join(&scratch, &names, ", "));
}

qt_status qt_check_operators(const qt_model *model, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_nodes nodes = qt_graph_all_nodes(&scratch, model->graph);
    return qt_check_node_operators(&nodes, error);
}
