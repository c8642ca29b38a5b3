/* `qtool bench MODEL`: how long the interpreter takes for one batch, and where the time goes. */
#include "cli/timing.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/pipeline/external/in_runtime.h"
#include "core/pipeline/load.h"

enum {
    MILLISECONDS = 500
};

typedef struct {
    qt_arena *arena;
    const qt_program *program;
    qt_nodes order;  /* of the nodes' first runs */
    double *seconds; /* by node id, over all runs */
    bool *has_run;   /* by node id */
    double total;
    double last; /* when the previous node ended */
} profile;

qt_status cli_open_first_batch(qt_arena *arena, const qt_input_options *input,
                               const qt_model *model, qt_dataset **dataset, qt_error *error) {
    if (!input->data.count) {
        return QT_OK;
    }
    const qt_qconfig *qconfig = NULL;
    QT_TRY(qt_qconfig_load(arena, input->qconfig, &qconfig, error));
    qt_data_request request = qt_request_data(input, qconfig);
    request.batch_size = 0;
    request.max_batches = 1;
    return qt_dataset_open(arena, model->graph, &request, dataset, error);
}

static qt_interest inputs_alone(void *context, const qt_value *value) {
    (void)context;
    return !value->producer && !value->graph->owner ? QT_SEES_WHOLE : QT_SEES_NOTHING;
}

/* Each of a run's inputs is seen before its first node runs. */
static qt_status start_clock(void *context, const qt_value *value, qt_tensor *tensor,
                             qt_error *error) {
    (void)value, (void)tensor, (void)error;
    ((profile *)context)->last = qt_seconds();
    return QT_OK;
}

static void charge_node(void *context, const qt_node *node) {
    profile *self = context;
    double now = qt_seconds();
    double seconds = self->last ? now - self->last : 0;
    if (!self->has_run[node->id]) {
        self->has_run[node->id] = true;
        QT_PUSH(self->arena, self->order, (qt_node *)node);
    }
    self->seconds[node->id] += seconds;
    self->total += seconds;
    self->last = now;
}

/* Prints it, or adds it to `layers` if that is given. */
static void show_layer(const profile *self, const qt_node *node, const cli_timing *timing,
                       cJSON *layers) {
    double milliseconds = 1e3 * self->seconds[node->id] / (double)timing->runs;
    double share = self->total > 0 ? self->seconds[node->id] / self->total : 0;
    if (!layers) {
        printf("%9.3f %5.1f%%  %-22s %s\n", milliseconds, 100 * share,
               qt_printable(self->arena, node->op_type),
               qt_printable(self->arena, qt_node_label(node)));
        return;
    }
    cJSON *object = qt_json_add(layers, NULL, cJSON_CreateObject());
    qt_json_add_text(object, "name", qt_node_label(node));
    qt_json_add_text(object, "op", node->op_type);
    qt_json_add_real(object, "ms", 6, milliseconds);
    qt_json_add_real(object, "share", 6, share);
}

static void print_profile(const profile *self, const cli_arguments *arguments,
                          const cli_timing *timing) {
    cJSON *root = arguments->json ? cli_setup_json() : NULL;
    cJSON *layers = NULL;
    if (root) {
        qt_json_add_integer(root, "runs", (int64_t)timing->runs);
        qt_json_add_real(root, "median_ms", 6, timing->median);
        qt_json_add_real(root, "least_ms", 6, timing->least);
        layers = cJSON_AddArrayToObject(root, "layers");
    } else {
        cli_print_setup();
        printf("Latency: %.3f ms, the median of %zu runs; the least was %.3f ms\n\n",
               timing->median, timing->runs, timing->least);
        printf("%9s %6s  %-22s %s\n", "Mean ms", "Share", "Operator", "Layer");
    }
    for (size_t index = 0; index < self->order.count; index++) {
        const qt_node *node = self->order.items[index];
        if (!arguments->filter || strstr(qt_node_label(node), arguments->filter) ||
            strstr(node->op_type, arguments->filter)) {
            show_layer(self, node, timing, layers);
        }
    }
    if (root) {
        cli_print_json(self->arena, root);
    }
}

qt_status cli_bench(qt_arena *arena, const cli_arguments *arguments, qt_error *error) {
    const qt_input_options *input = &arguments->job.input;
    if (arguments->job.runtime) {
        return cli_bench_in_runtime(arena, arguments, error);
    }
    if (input->models.count > 1) {
        return QT_FAIL(error, QT_BAD_USAGE, "bench takes a second model only with --runtime");
    }
    if (!input->models.count) {
        return input->data.count || input->qconfig
                   ? QT_FAIL(error, QT_BAD_USAGE, "--data and --config need a MODEL")
                   : cli_bench_convolutions(arena, arguments, error);
    }
    qt_model *model = NULL;
    QT_TRY(qt_load_runnable(arena, input, &model, error));
    profile self = {arena, .seconds = QT_NEW_ARRAY(arena, double, model->node_count),
                    .has_run = QT_NEW_ARRAY(arena, bool, model->node_count)};
    QT_TRY(qt_program_create_fused(arena, model, (qt_values){0}, &self.program, error));
    qt_dataset *dataset = NULL;
    qt_runtime_feed feed;
    QT_TRY(cli_open_first_batch(arena, input, model, &dataset, error));
    QT_TRY(qt_feed_for_timing(arena, model->graph, dataset, &feed, error));
    cli_timing timing;
    qt_tap clock = {start_clock, &self, charge_node, inputs_alone};
    qt_status status =
        cli_time_program(self.program, feed.inputs, &clock, MILLISECONDS, &timing, error);
    if (status == QT_OK) {
        print_profile(&self, arguments, &timing);
    } else if (!input->data.count) {
        qt_error_prefix(error, "on zeros, for want of -d");
    }
    return status;
}
