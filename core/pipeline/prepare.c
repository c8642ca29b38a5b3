#include "core/pipeline/prepare.h"

#include "core/base/log.h"
#include "core/graph/edit.h"
#include "core/ops/infer.h"
#include "core/ops/registry.h"
#include "core/passes/tail.h"
#include "core/pipeline/metadata.h"
#include "core/plan/modules.h"
#include "core/plan/qat.h"

enum {
    PREPARED_OPSET = 13 /* the first with a scale for each channel */
};

/* Drops what a saved model would not know, so that one kept in memory leads to the same bytes. */
static void forget_history(qt_model *model) {
    qt_model_forget_names(model);
    for (size_t id = 0; id < model->values.count; id++) {
        qt_value *value = model->values.items[id];
        if (value->producer && !value->is_declared && !qt_value_is_output(value)) {
            value->type = (qt_type){QT_UNDEFINED, QT_UNKNOWN};
        }
    }
    qt_infer_types(model->graph);
    qt_set_tail_aside(model);
}

static qt_status in_model(const qt_model *model, qt_status status, qt_error *error) {
    if (status != QT_OK && !qt_starts_with(error->message, model->path)) {
        qt_error_prefix(error, "%s", model->path);
    }
    return status;
}

static qt_status rewrite(qt_model *model, const qt_input_shapes *shapes, qt_changes *changes,
                         qt_error *error) {
    QT_TRY(qt_normalize(model, error));
    /* Its statistics fit the graph as it is, even if an earlier release left more to fold. */
    if (qt_is_prepared(model) && !(shapes && shapes->count)) {
        return qt_reopen_prepared(model, error);
    }
    if (qt_is_prepared(model)) {
        QT_TRY(qt_extract_metadata(model, error));
    } else {
        qt_recover_modules(model);
    }
    for (size_t index = 0; shapes && index < shapes->count; index++) {
        const qt_input_shape *input = &shapes->items[index];
        QT_TRY(qt_fix_input_shape(model, input->name, &input->shape, error));
    }
    int opset = qt_model_opset(model, "");
    QT_TRY(qt_upgrade_opset(model, PREPARED_OPSET, error));
    QT_TRY(qt_expand_gemms(model, changes, error));
    QT_TRY(qt_simplify(model, changes, error));
    if (opset < PREPARED_OPSET) {
        QT_PUSH(&model->arena, *changes,
                qt_format(&model->arena, "opset %d raised to %d", opset, PREPARED_OPSET));
    }
    forget_history(model);
    return QT_OK;
}

qt_status qt_prepare_graph(qt_model *model, const qt_input_shapes *shapes, qt_changes *changes,
                           qt_error *error) {
    return in_model(model, rewrite(model, shapes, changes, error), error);
}

qt_status qt_reopen_prepared(qt_model *model, qt_error *error) {
    QT_TRY(qt_extract_metadata(model, error));
    forget_history(model);
    return QT_OK;
}

static const char *runtime_name(qt_arena *arena, const qt_qconfig *qconfig) {
    const char *version = qconfig->runtime_version;
    return version ? qt_format(arena, "%s %s", qconfig->target.name, version)
                   : qconfig->target.name;
}

/* A node that the target has no kernel for from opset 21 on; NULL if there is none. */
static const qt_node *find_lagging(const qt_model *model, const qt_target *target) {
    QT_SCRATCH(scratch);
    qt_nodes nodes = qt_graph_all_nodes(&scratch, model->graph);
    for (size_t index = 0; index < nodes.count; index++) {
        for (size_t row = 0; row < target->opset_21_ops.count; row++) {
            if (qt_node_is(nodes.items[index], target->opset_21_ops.items[row])) {
                return nodes.items[index];
            }
        }
    }
    return NULL;
}

static qt_status fit_opset(qt_model *model, const qt_qconfig *qconfig, qt_changes *changes,
                           qt_error *error) {
    const qt_target *target = &qconfig->target;
    const qt_node *lagging = find_lagging(model, target);
    int newest = (int)qconfig->release.newest_opset;
    lagging = newest > QT_LOWEST_NEWEST_OPSET ? lagging : NULL;
    newest = lagging ? QT_LOWEST_NEWEST_OPSET : newest;
    int opset = qt_model_opset(model, "");
    if (opset <= newest) {
        return QT_OK;
    }
    QT_TRY(qt_check_nodes(model->graph, error));
    qt_restore_tail(model);
    qt_status status = qt_downgrade_opset(model, newest, error);
    if (status == QT_UNSUPPORTED && opset <= QT_NEWEST_OPSET) {
        qt_error_set(error, "%s; the target %s has no kernels%s%s past opset %d", error->message,
                     runtime_name(&model->arena, qconfig), lagging ? " for " : "",
                     lagging ? lagging->op_type : "", newest);
    }
    QT_TRY(status);
    QT_TRY(qt_simplify(model, changes, error));
    QT_PUSH(&model->arena, *changes,
            qt_format(&model->arena, "opset %d lowered to %d", opset, newest));
    forget_history(model);
    return QT_OK;
}

qt_status qt_fit_to_target(qt_model *model, const qt_qconfig *qconfig, qt_changes *changes,
                           qt_error *error) {
    QT_TRY(in_model(model, fit_opset(model, qconfig, changes, error), error));
    int64_t needed = qt_ir_version_for(qt_model_opset(model, ""));
    model->ir_version =
        QT_MIN(model->ir_version, QT_MAX(qconfig->release.newest_ir_version, needed));
    return QT_OK;
}

qt_status qt_rewrite_for_target(qt_model *model, const qt_target *target, qt_changes *changes,
                                qt_error *error) {
    if (!target->rewrites.count) {
        return QT_OK;
    }
    qt_restore_tail(model);
    for (size_t index = 0; index < target->rewrites.count; index++) {
        QT_TRY(in_model(model,
                        qt_rewrite_operator(model, target->rewrites.items[index], changes, error),
                        error));
    }
    forget_history(model);
    return QT_OK;
}

static qt_status check_opset(const qt_plan *plan, qt_error *error) {
    const qt_qconfig *qconfig = plan->qconfig;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (qt_layer_opset(layer) > qconfig->release.newest_opset) {
            return QT_FAIL(
                error, QT_BAD_USAGE,
                "%s: layer '%s' (%s, rule %s) needs opset %d for its types or groups, which "
                "%s does not load; give it 8 bits without groups, or raise 'runtime_version'",
                plan->model->path, layer->node->name, layer->node->op_type, layer->scheme->rule,
                qt_layer_opset(layer), runtime_name(plan->arena, qconfig));
        }
    }
    if (plan->opset > qconfig->release.newest_opset) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "%s: 16-bit activations need opset %d, which %s does not load",
                       plan->model->path, plan->opset, runtime_name(plan->arena, qconfig));
    }
    return QT_OK;
}

static qt_status check_static_shapes(qt_arena *arena, const qt_plan *plan, qt_error *error) {
    qt_values inputs = qt_graph_data_inputs(arena, plan->model->graph);
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_value *input = inputs.items[index];
        bool is_static = input->type.rank == 0 || input->type.dims;
        for (int axis = 0; is_static && axis < input->type.rank; axis++) {
            is_static = input->type.dims[axis].size != QT_UNKNOWN;
        }
        if (!is_static) {
            return QT_FAIL(error, QT_BAD_USAGE,
                           "%s: the target %s needs fixed shapes; prepare it with --input-shape "
                           "%s=SHAPE",
                           plan->model->path, plan->qconfig->target.name, input->name);
        }
    }
    return QT_OK;
}

/* As in a model that was prepared for another target. */
static void warn_of_missed_rewrites(const qt_model *model, const qt_target *target) {
    for (size_t index = 0; index < target->rewrites.count; index++) {
        if (qt_needs_rewrite(model, target->rewrites.items[index])) {
            qt_warn("%s: the target %s may refuse or miscompute its %s as it stands; prepare and "
                    "calibrate it with this qconfig",
                    model->path, target->name, target->rewrites.items[index]);
        }
    }
}

qt_status qt_plan_for_target(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                             qt_plan **plan, qt_error *error) {
    QT_TRY(qt_plan_create(arena, model, qconfig, plan, error));
    QT_TRY(qt_check_not_converted(arena, model, &(*plan)->layers, error));
    warn_of_missed_rewrites(model, &qconfig->target);
    if (qconfig->target.static_shapes) {
        QT_TRY(check_static_shapes(arena, *plan, error));
    }
    return check_opset(*plan, error);
}
