#include "core/passes/simplify.h"

#include "core/ops/infer.h"
#include "core/passes/passes.h"

struct qt_tally {
    const char *kind;
    size_t count;
};

/* Folding goes first and alone, so that fusing finds every weight constant and with its true
 * readers. Both lists end with NULL. */
static qt_rule *const folding[] = {qt_remove_pass_through, qt_fold_shape, qt_tie_transposed,
                                   qt_fold_constant,       qt_fold_if,    NULL};
static qt_rule *const fusing[] = {qt_fold_gemm_factors,
                                  qt_fold_pad,
                                  qt_fold_affine,
                                  qt_fold_single_scale,
                                  qt_fold_learned_transpose,
                                  qt_tie_copy,
                                  NULL};

void qt_count_change(qt_simplifier *state, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *kind = qt_format_list(state->arena, format, arguments);
    va_end(arguments);
    size_t index = 0;
    while (index < state->tallies.count && !qt_equal(state->tallies.items[index].kind, kind)) {
        index++;
    }
    if (index == state->tallies.count) {
        QT_PUSH(state->arena, state->tallies, (struct qt_tally){kind});
    }
    state->tallies.items[index].count++;
    state->change_count++;
}

static void sweep(qt_simplifier *state, qt_graph *graph, qt_rule *const *rules) {
    QT_EACH_NODE (node, graph) {
        for (size_t index = 0; index < node->attributes.count; index++) {
            if (node->attributes.items[index].graph) {
                sweep(state, node->attributes.items[index].graph, rules);
            }
        }
        for (qt_rule *const *rule = rules; *rule && node->graph; rule++) {
            (*rule)(state, node);
        }
    }
}

static double count_constant_elements(const qt_model *model) {
    double count = 0;
    for (size_t id = 0; id < model->values.count; id++) {
        const qt_tensor *constant = qt_value_constant(model->values.items[id]);
        count += constant ? (double)qt_tensor_count(constant) : 0;
    }
    return count;
}

static qt_status refuse_training(qt_arena *arena, const qt_model *model, qt_error *error) {
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        if ((qt_node_is(node, "Dropout") && qt_dropout_is_live(node)) ||
            (qt_node_is(node, "BatchNormalization") && qt_normalizes_in_training(node))) {
            qt_error_set(error, QT_TRAINING_ADVICE);
            qt_error_at_node(error, node);
            return QT_UNSUPPORTED;
        }
    }
    return QT_OK;
}

static void note_folded_modules(qt_arena *arena, qt_model *model, qt_nodes original) {
    qt_map seen = {0};
    qt_nodes left = qt_graph_all_nodes(arena, model->graph);
    for (size_t index = 0; index < left.count; index++) {
        qt_map_put(&seen, arena, left.items[index]->module, left.items[index]);
    }
    for (size_t index = 0; index < original.count; index++) {
        qt_node *node = original.items[index];
        if (*node->module && !qt_map_get(&seen, node->module)) {
            qt_map_put(&seen, arena, node->module, node);
            QT_PUSH(&model->arena, model->folded_modules, node->module);
        }
    }
}

qt_status qt_simplify(qt_model *model, qt_changes *changes, qt_error *error) {
    qt_arena arena = {0};
    qt_simplifier state = {&arena,
                           .most_elements = count_constant_elements(model) + QT_SMALL_CONSTANT};
    qt_nodes original = qt_graph_all_nodes(&arena, model->graph);
    qt_remove_unused(model);
    /* A sweep carries each change on to the readers, so two or three rounds settle a model. */
    size_t before = 0;
    do {
        before = state.change_count;
        state.folded = (qt_map){0};
        sweep(&state, model->graph, folding);
        qt_remove_unused(model);
        qt_infer_types(model->graph);
        sweep(&state, model->graph, fusing);
    } while (state.change_count != before);
    qt_share_among_subgraphs(&state, model);
    qt_remove_unused(model);
    qt_model_order_uses(model);
    note_folded_modules(&arena, model, original);
    for (size_t index = 0; changes && index < state.tallies.count; index++) {
        struct qt_tally tally = state.tallies.items[index];
        QT_PUSH(&model->arena, *changes,
                qt_format(&model->arena, "%zu %s", tally.count, tally.kind));
    }
    qt_status status = refuse_training(&arena, model, error);
    qt_arena_free(&arena);
    return status;
}
