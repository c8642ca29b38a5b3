/* The nodes that a target leaves to the CPU, or may get wrong. */
#include "core/base/log.h"
#include "core/report/findings/draft.h"
#include "core/report/formats/prose.h"

enum {
    MAX_NAMED = 5
};

static bool runs_on_device(const qt_target *target, const qt_node *node) {
    for (size_t index = 0; index < target->operators.count; index++) {
        if (qt_equal(node->op_type, target->operators.items[index])) {
            return true;
        }
    }
    return false;
}

const char *qt_find_cpu_fallback(qt_finding_draft *found) {
    const qt_report *report = found->report;
    const qt_target *target = report->qconfig ? &report->qconfig->target : NULL;
    if (!target || !target->operators.count) {
        return NULL;
    }
    qt_arena *arena = found->arena;
    qt_nodes nodes = qt_graph_all_nodes(arena, report->measurement->pair->quantized->graph);
    qt_strings named = {0};
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_node *node = nodes.items[index];
        if (!runs_on_device(target, node)) {
            QT_PUSH(arena, found->nodes, qt_node_label(node));
            if (named.count < MAX_NAMED) {
                QT_PUSH(arena, named,
                        qt_format(arena, "%s '%s'", node->op_type, qt_node_label(node)));
            }
        }
    }
    if (!named.count) {
        return NULL;
    }
    size_t more = found->nodes.count - named.count;
    const char *text = qt_format(arena,
                                 "The target %s leaves %s to the CPU: %s%s. Each splits the graph, "
                                 "and a runtime without that fallback refuses the model.",
                                 target->name, qt_counted(arena, found->nodes.count, "node"),
                                 qt_join(arena, &named, ", "),
                                 more ? qt_format(arena, " and %zu more", more) : "");
    qt_warn("%s", text);
    return text;
}

static bool has_open_sides(const qt_graph *graph) {
    QT_SCRATCH(scratch);
    qt_values inputs = qt_graph_data_inputs(&scratch, graph);
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_type *type = &inputs.items[index]->type;
        for (int axis = 1; type->dims && axis < type->rank; axis++) {
            if (type->dims[axis].size == QT_UNKNOWN) {
                return true;
            }
        }
    }
    return false;
}

static bool is_static_convolution(const qt_report *report, const qt_layer_row *row) {
    (void)report;
    return row->match->mode == QT_MODE_STATIC && qt_layer_is(row->match->layer, QT_CONVOLUTION);
}

const char *qt_find_open_shapes(qt_finding_draft *found) {
    const qt_report *report = found->report;
    if (!report->qconfig || !report->qconfig->target.convolutions_need_sizes ||
        !has_open_sides(report->measurement->pair->quantized->graph) ||
        !qt_pick_where(found, is_static_convolution)) {
        return NULL;
    }
    const char *text = qt_format(found->arena,
                                 "While the input's size is open, the target %s can be several dB "
                                 "less accurate than this report in %s. Give --input-shape.",
                                 report->qconfig->target.name, qt_picked_names(found));
    qt_warn("%s", text);
    return text;
}
