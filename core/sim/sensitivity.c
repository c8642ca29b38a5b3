#include "core/sim/sensitivity.h"

#include "core/base/checked.h"
#include "core/base/progress.h"
#include "core/metrics/error_stats.h"

#include "core/fidelity/score.h"
#include <math.h>

enum {
    SEGMENTS = 24,
    PARTS = 4, /* into which a group is divided */
};

typedef struct {
    size_t first;
    size_t end;
    double noise;
} row_group;

/* By node id. A subgraph's nodes are where their owner is. */
typedef struct {
    size_t *positions;
    double *work_from; /* for one batch, from that node to the end */
} graph_places;

struct qt_sensitivity {
    qt_arena *arena;
    qt_sensitivity_request request;
    graph_places places;
    qt_store store;
    qt_values stored;        /* in the order of the graph */
    const qt_batch *batches; /* with the float outputs */
    size_t output_count;
    double work_left;
    qt_sensitivity_row *rows;
    qt_rows_switch *turn_on;
    void *context;
    QT_VEC(row_group) groups; /* of more than one row */
    qt_error_stats *errors;   /* of the latest run, by batch and output */
    qt_score *scores;         /* likewise */
};

static graph_places find_places(qt_arena *arena, const qt_profile *profile) {
    const qt_model *model = profile->model;
    graph_places places = {QT_NEW_ARRAY(arena, size_t, model->node_count),
                           QT_NEW_ARRAY(arena, double, model->node_count)};
    qt_nodes nodes = qt_graph_all_nodes(arena, model->graph);
    double work = 0;
    for (size_t position = nodes.count; position-- > 0;) {
        size_t id = qt_node_outermost(nodes.items[position])->id;
        work += qt_profile_work(profile, nodes.items[position]);
        places.positions[id] = position;
        places.work_from[id] = work;
    }
    for (size_t position = 0; position < nodes.count; position++) {
        size_t id = qt_node_outermost(nodes.items[position])->id;
        places.positions[nodes.items[position]->id] = places.positions[id];
        places.work_from[nodes.items[position]->id] = places.work_from[id];
    }
    return places;
}

double qt_inference_work(const qt_profile *profile) {
    QT_SCRATCH(scratch);
    const qt_node *first = profile->model->graph->first;
    return first ? find_places(&scratch, profile).work_from[first->id] : 0;
}

static double work_of_rows(const graph_places *places, const qt_sensitivity_row *rows,
                           size_t count) {
    double work = 0;
    for (size_t index = 0; index < count; index++) {
        work += places->work_from[rows[index].node->id];
    }
    return work;
}

double qt_sensitivity_batches(const qt_profile *profile, const qt_sensitivity_row *rows,
                              size_t count, double work) {
    QT_SCRATCH(scratch);
    graph_places places = find_places(&scratch, profile);
    return work / (work_of_rows(&places, rows, count) + 1);
}

qt_status qt_sensitivity_create(qt_arena *arena, const qt_sensitivity_request *request,
                                qt_sensitivity **table, qt_error *error) {
    const qt_model *model = request->run.model;
    size_t output_count = model->graph->outputs.count;
    size_t result_count = request->run.batch_count * output_count;
    qt_sensitivity *self = *table = QT_NEW(arena, qt_sensitivity);
    *self = (qt_sensitivity){.arena = arena,
                             .request = *request,
                             .places = find_places(arena, request->profile),
                             .stored =
                                 qt_values_at_cuts(arena, model, request->profile->bytes, SEGMENTS),
                             .scores = QT_NEW_ARRAY(arena, qt_score, result_count),
                             .output_count = output_count,
                             .work_left = request->work,
                             .errors = QT_NEW_ARRAY(arena, qt_error_stats, result_count)};
    self->store = qt_store_create(arena, model, self->stored, request->run.batch_count);
    qt_run_request run = request->run;
    run.store = &self->store;
    return qt_run_for_outputs(arena, run, &self->batches, error);
}

static qt_status compare_outputs(void *context, const qt_batch_run *run, const qt_tensor *outputs,
                                 qt_error *error) {
    (void)error;
    const qt_sensitivity *table = context;
    const qt_task_spec *task = table->request.task;
    const qt_tensor *expected = run->batch->outputs;
    size_t first = run->index * table->output_count;
    if (task) {
        qt_score_batch(task,
                       &(qt_results){task->graph, run->batch, run->padding, expected, outputs},
                       &table->scores[first]);
    }
    for (size_t output = 0; output < table->output_count; output++) {
        if (!task) {
            table->errors[first + output] = (qt_error_stats){0};
            qt_error_stats_add(&table->errors[first + output],
                               qt_real_part(run->scratch, &run->padding, &expected[output]),
                               qt_real_part(run->scratch, &run->padding, &outputs[output]));
        }
        qt_tensor_evict(&expected[output]);
    }
    return QT_OK;
}

static double noise_in_fidelity(const qt_sensitivity *table) {
    const qt_sensitivity_request *request = &table->request;
    double noise = 0;
    for (size_t output = 0; output < table->output_count; output++) {
        qt_score sum = {0};
        for (size_t batch = 0; batch < request->run.batch_count; batch++) {
            qt_score_add(&sum, &table->scores[batch * table->output_count + output],
                         request->weights ? request->weights[batch] : 1);
        }
        noise += fmax(qt_score_noise(&request->task->outputs[output], &sum), 0);
    }
    return noise;
}

/* Outputs that are not floats count only if there are no others, since they move in jumps. One of
 * another shape is lost. */
static double pooled_noise(const qt_sensitivity *table) {
    const qt_sensitivity_request *request = &table->request;
    double of_floats = 0;
    double of_integers = 0;
    bool has_floats = false;
    for (size_t output = 0; output < table->output_count; output++) {
        qt_error_stats sum = {0};
        for (size_t batch = 0; batch < request->run.batch_count; batch++) {
            qt_error_stats_merge_weighted(&sum,
                                          &table->errors[batch * table->output_count + output],
                                          request->weights ? request->weights[batch] : 1);
        }
        double ratio = sum.shape_mismatches ? 1 : qt_noise_ratio(&sum);
        *(sum.integers ? &of_integers : &of_floats) += isnan(ratio) ? 0 : ratio;
        has_floats |= sum.floats > 0;
    }
    return has_floats ? of_floats : of_floats + of_integers;
}

static double work_at(const qt_sensitivity *table, const qt_node *node) {
    return table->places.work_from[node->id] * (double)table->request.run.batch_count;
}

/* `run` has what is turned on. */
static qt_status run_from(qt_sensitivity *table, const qt_node *node, qt_run_request run,
                          double *noise, qt_error *error) {
    QT_SCRATCH(scratch);
    const size_t *positions = table->places.positions;
    for (size_t index = 0; index < table->stored.count; index++) {
        qt_value *value = table->stored.items[index];
        const qt_tensor *tensors = qt_store_find(&table->store, value);
        if (tensors && positions[value->producer->id] < positions[node->id]) {
            QT_PUSH(&scratch, run.known, (qt_known_value){value, tensors});
        }
    }
    run.model = table->request.run.model;
    run.program = table->request.run.program;
    run.batches = table->batches;
    run.is_noiseless = table->request.run.is_noiseless;
    run.batch_count = table->request.run.batch_count;
    run.finish = compare_outputs;
    run.context = table;
    QT_TRY(qt_run_batches(&run, error));
    *noise = table->request.task ? noise_in_fidelity(table) : pooled_noise(table);
    table->work_left -= work_at(table, node);
    return QT_OK;
}

qt_status qt_sensitivity_of(qt_sensitivity *table, const qt_node *node, const qt_variant *variant,
                            double *noise, qt_error *error) {
    *noise = NAN;
    return work_at(table, node) > table->work_left || qt_time_is_up()
               ? QT_OK
               : run_from(table, node, (qt_run_request){.variant = variant}, noise, error);
}

static double local_error_of(const qt_sensitivity *table, row_group group) {
    double sum = 0;
    for (size_t index = group.first; index < group.end; index++) {
        sum += table->rows[index].local_error;
    }
    return sum;
}

static qt_status measure(qt_sensitivity *table, row_group group, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_run_request run = {0};
    QT_TRY(table->turn_on(table->context, group.first, group.end, &scratch, &run, error));
    QT_TRY(run_from(table, table->rows[group.first].node, run, &group.noise, error));
    size_t count = group.end - group.first;
    double local_error = local_error_of(table, group);
    for (size_t index = group.first; index < group.end; index++) {
        qt_sensitivity_row *row = &table->rows[index];
        row->noise =
            group.noise * (local_error > 0 ? row->local_error / local_error : 1 / (double)count);
        row->is_estimated = count > 1;
    }
    if (count > 1) {
        QT_PUSH(table->arena, table->groups, group);
    }
    return QT_OK;
}

typedef QT_VEC(row_group) row_groups;

/* Equal parts, but a row with a part's worth of the local error is one by itself. */
static row_groups parts_of(qt_arena *arena, const qt_sensitivity *table, row_group whole,
                           bool are_single) {
    size_t count = whole.end - whole.first;
    size_t size = are_single || count < (size_t)2 * PARTS ? 1 : (count + PARTS - 1) / PARTS;
    double outstanding = local_error_of(table, whole) / PARTS;
    row_groups parts = {0};
    for (size_t first = whole.first, end = 0; first < whole.end; first = end) {
        end = first + 1;
        while (end < QT_MIN(first + size, whole.end) &&
               !(table->rows[end - 1].local_error > outstanding) &&
               !(table->rows[end].local_error > outstanding)) {
            end++;
        }
        QT_PUSH(arena, parts, (row_group){first, end});
    }
    return parts;
}

static double work_of_parts(const qt_sensitivity *table, row_groups parts) {
    double work = 0;
    for (size_t index = 0; index < parts.count; index++) {
        work += work_at(table, table->rows[parts.items[index].first].node);
    }
    return work;
}

static qt_status measure_parts(qt_sensitivity *table, row_groups parts, qt_error *error) {
    for (size_t index = 0; index < parts.count; index++) {
        double done = 1 - fmax(table->work_left, 0) / table->request.work;
        qt_progress((size_t)(1000 * done), 1000);
        QT_TRY(measure(table, parts.items[index], error));
    }
    return QT_OK;
}

qt_status qt_sensitivity_set_rows(qt_sensitivity *table, qt_sensitivity_row *rows, size_t count,
                                  qt_rows_switch *turn_on, void *context, qt_error *error) {
    table->rows = rows;
    table->turn_on = turn_on;
    table->context = context;
    QT_SCRATCH(scratch);
    row_group all = {0, count};
    row_groups parts = parts_of(&scratch, table, all, table->request.wants_all);
    if (work_of_parts(table, parts) > table->work_left) {
        parts = parts_of(&scratch, table, all, false);
    }
    return measure_parts(table, parts, error);
}

qt_status qt_sensitivity_refine(qt_sensitivity *table, double level, qt_error *error) {
    while (table->groups.count) {
        row_group *noisiest = table->groups.items;
        for (size_t index = 1; index < table->groups.count; index++) {
            row_group *other = &table->groups.items[index];
            noisiest = other->noise > noisiest->noise ? other : noisiest;
        }
        if (noisiest->noise <= level || (!table->request.wants_all && qt_time_is_up())) {
            break;
        }
        QT_SCRATCH(scratch);
        row_groups parts = parts_of(&scratch, table, *noisiest, false);
        *noisiest = table->groups.items[--table->groups.count];
        if (work_of_parts(table, parts) <= table->work_left) {
            QT_TRY(measure_parts(table, parts, error));
        }
    }
    return QT_OK;
}
