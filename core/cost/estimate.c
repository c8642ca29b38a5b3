#include "core/cost/estimate.h"

#include "core/base/checked.h"
#include "core/cost/walk.h"

struct qt_cost_model {
    const qt_plan *plan;
    bool is_assumed;
    qt_graph_work graphs[QT_CPU_COUNT]; /* without `costs` for a CPU that it does not cover */
    double float_nanoseconds[QT_CPU_COUNT];
};

qt_execution qt_execution_of(qt_arena *arena, const qt_plan *plan) {
    return (qt_execution){qt_forms_of(arena, plan), qt_find_roles(plan)};
}

static qt_value_size *measure_values(qt_arena *arena, const qt_model *model,
                                     const qt_workload *workload) {
    qt_value_size *sizes = QT_NEW_ARRAY(arena, qt_value_size, model->values.count);
    for (size_t index = 0; index < workload->runs.count; index++) {
        const qt_traced_run *run = &workload->runs.items[index];
        for (size_t id = 0; id < model->values.count; id++) {
            const qt_node *producer = model->values.items[id]->producer;
            const qt_shape *shape = &run->shapes[id];
            double runs = (producer ? run->runs[producer->id] : 1) / (double)workload->runs.count;
            sizes[id].runs += runs;
            sizes[id].elements += runs * qt_elements(shape, 0, shape->rank);
            if (runs > 0 && qt_elements(shape, 2, shape->rank) > 1) {
                sizes[id].channels = qt_elements(shape, 1, 2);
            }
        }
    }
    return sizes;
}

static qt_node_work *tally_nodes(qt_arena *arena, const qt_plan *plan, const qt_costs *costs,
                                 const qt_workload *workload) {
    qt_node_work *nodes = QT_NEW_ARRAY(arena, qt_node_work, plan->model->node_count);
    for (size_t index = 0; index < workload->runs.count; index++) {
        const qt_traced_run *run = &workload->runs.items[index];
        for (size_t position = 0; position < plan->nodes.count; position++) {
            const qt_node *node = plan->nodes.items[position];
            double runs = run->runs[node->id] / (double)workload->runs.count;
            if (runs > 0) {
                qt_tally_node(&(qt_tally){arena, costs, node, run->shapes, runs, &nodes[node->id]},
                              plan->steps[node->id].layer);
            }
        }
    }
    return nodes;
}

static double count_parameters(const qt_plan *plan, const qt_node_work *nodes) {
    double parameters = 0;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        if (!qt_layer_is(layer, QT_EMBEDDING)) {
            parameters += fmin(nodes[layer->node->id].runs, 1) * (double)layer->parameters;
        }
    }
    return parameters;
}

static const qt_costs *costs_for(const qt_qconfig *qconfig, qt_cpu cpu) {
    return qconfig->cpu == cpu || qconfig->cpu == QT_CPU_ANY ? qconfig->target.costs[cpu] : NULL;
}

qt_cost_model *qt_cost_model_create(qt_arena *arena, const qt_plan *plan, const qt_batch *batches,
                                    size_t count) {
    QT_SCRATCH(scratch);
    qt_cost_model *model = NULL;
    qt_workload workload = {0};
    const qt_value_size *sizes = NULL;
    for (qt_cpu cpu = 0; cpu < QT_CPU_COUNT; cpu++) {
        const qt_costs *costs = costs_for(plan->qconfig, cpu);
        if (!costs) {
            continue;
        }
        if (!model) {
            workload = qt_find_workload(&scratch, plan, batches, count);
            sizes = measure_values(arena, plan->model, &workload);
            model = QT_NEW(arena, qt_cost_model);
            *model = (qt_cost_model){plan, workload.is_assumed};
        }
        const qt_node_work *nodes = tally_nodes(arena, plan, costs, &workload);
        model->graphs[cpu] =
            (qt_graph_work){plan, costs, nodes, sizes, count_parameters(plan, nodes)};
        model->float_nanoseconds[cpu] = qt_estimate_nanoseconds(model, cpu, NULL);
    }
    return model;
}

bool qt_cost_model_covers(const qt_cost_model *model, qt_cpu cpu) {
    return model->graphs[cpu].costs != NULL;
}

bool qt_cost_model_assumes(const qt_cost_model *model) {
    return model->is_assumed;
}

void qt_count_terms(const qt_cost_model *model, qt_cpu cpu, const qt_execution *execution,
                    double counts[QT_TERM_COUNT]) {
    memset(counts, 0, QT_TERM_COUNT * sizeof *counts);
    qt_walk_graph(&model->graphs[cpu], execution ? execution->forms : NULL,
                  execution ? execution->roles : NULL, counts);
}

static double price(const qt_costs *costs, const double *counts) {
    double nanoseconds = 0;
    for (qt_term_kind term = 0; term < QT_TERM_COUNT; term++) {
        nanoseconds += counts[term] * costs->nanoseconds[term];
    }
    return nanoseconds;
}

double qt_estimate_nanoseconds(const qt_cost_model *model, qt_cpu cpu,
                               const qt_execution *execution) {
    double counts[QT_TERM_COUNT];
    qt_count_terms(model, cpu, execution, counts);
    return fmax(price(model->graphs[cpu].costs, counts), 1);
}

double qt_relative_time(const qt_cost_model *model, const qt_execution *execution) {
    double largest = 0;
    for (qt_cpu cpu = 0; cpu < QT_CPU_COUNT; cpu++) {
        if (qt_cost_model_covers(model, cpu)) {
            largest = fmax(largest, qt_estimate_nanoseconds(model, cpu, execution) /
                                        model->float_nanoseconds[cpu]);
        }
    }
    return largest;
}

double qt_relative_layer_time(const qt_cost_model *model, size_t layer, qt_form form) {
    double largest = 0;
    for (qt_cpu cpu = 0; cpu < QT_CPU_COUNT; cpu++) {
        if (qt_cost_model_covers(model, cpu)) {
            const qt_graph_work *graph = &model->graphs[cpu];
            double counts[QT_TERM_COUNT] = {0};
            qt_count_layer(graph, &model->plan->layers.items[layer], form, counts);
            largest = fmax(largest, price(graph->costs, counts) / model->float_nanoseconds[cpu]);
        }
    }
    return largest;
}
