/* `qtool bench --runtime LIBRARY MODEL [QUANTIZED]`: how long the user's runtime takes for one
 * batch. */
#include "cli/timing.h"
#include "core/pipeline/external/in_runtime.h"
#include "core/pipeline/load.h"
#include "onnx/onnx.h"

enum {
    MAX_MODELS = 2
};

static void print_times(qt_arena *arena, const cli_arguments *arguments, const char *version,
                        const double *seconds) {
    const qt_strings *paths = &arguments->job.input.models;
    if (!arguments->json) {
        printf("ONNX Runtime %s, on one thread; the least time of each:\n",
               qt_printable(arena, version));
        for (size_t index = 0; index < paths->count; index++) {
            printf("%10.3f ms  %s\n", 1e3 * seconds[index],
                   qt_printable(arena, paths->items[index]));
        }
        if (paths->count == MAX_MODELS) {
            printf("Speed-up: %.2f\n", seconds[0] / seconds[1]);
        }
        return;
    }
    cJSON *root = cJSON_CreateObject();
    qt_json_add_text(root, "runtime_version", version);
    cJSON *models = cJSON_AddArrayToObject(root, "models");
    for (size_t index = 0; index < paths->count; index++) {
        cJSON *model = qt_json_add(models, NULL, cJSON_CreateObject());
        qt_json_add_text(model, "path", paths->items[index]);
        qt_json_add_real(model, "least_ms", 6, 1e3 * seconds[index]);
    }
    if (paths->count == MAX_MODELS) {
        qt_json_add_real(root, "measured_speed_up", 3, seconds[0] / seconds[1]);
    }
    cli_print_json(arena, root);
}

qt_status cli_bench_in_runtime(qt_arena *arena, const cli_arguments *arguments, qt_error *error) {
    const qt_input_options *input = &arguments->job.input;
    if (!input->models.count || arguments->filter) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "--runtime times whole models: give it a MODEL, and no --filter");
    }
    const qt_runtime *runtime = NULL;
    QT_TRY(qt_runtime_open(arena, arguments->job.runtime, &runtime, error));
    qt_model *models[MAX_MODELS] = {0};
    const qt_runtime_session *sessions[MAX_MODELS] = {0};
    for (size_t index = 0; index < input->models.count; index++) {
        const char *path = input->models.items[index];
        QT_TRY(qt_onnx_load(arena, path, &models[index], error));
        QT_TRY(qt_runtime_load(arena, runtime, path, models[index], &sessions[index], error));
    }
    qt_dataset *dataset = NULL;
    qt_runtime_feed feed;
    double seconds[MAX_MODELS] = {0};
    QT_TRY(cli_open_first_batch(arena, input, models[0], &dataset, error));
    QT_TRY(qt_feed_for_timing(arena, models[0]->graph, dataset, &feed, error));
    QT_TRY(qt_runtime_race(sessions, input->models.count, feed, seconds, error));
    print_times(arena, arguments, qt_runtime_version(runtime), seconds);
    return QT_OK;
}
