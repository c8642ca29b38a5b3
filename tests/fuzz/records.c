/* What qtool is given to judge by: a tuning log, a baseline report or labels, told apart by their
 * start. Each is then used, on a made-up model of three layers and one output. */
#include "tests/fuzz/fuzz.h"

#include "core/base/checked.h"
#include "core/fidelity/kinds/metrics.h"
#include "core/report/baseline.h"
#include "core/report/formats/formats.h"
#include "core/tune/log/trial_log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LAYERS = 3
};

static const char *const NAMES[LAYERS] = {"a", "b", "fragile"};

/* The log's own, so that the fuzzer gets past its header. */
static uint64_t hash_after(const char *text, const char *key) {
    const char *place = strstr(text, key);
    return place ? strtoull(place + strlen(key), NULL, 16) : 0;
}

static qt_search *made_up_search(qt_arena *arena) {
    qt_search *search = QT_NEW(arena, qt_search);
    search->budget = QT_NEW(arena, qt_budget);
    search->base.plan = QT_NEW(arena, qt_plan);
    search->space = QT_NEW(arena, qt_precision_space);
    search->space->count = LAYERS;
    for (size_t index = 0; index < LAYERS; index++) {
        qt_node *node = QT_NEW(arena, qt_node);
        node->name = NAMES[index];
        QT_PUSH(arena, search->base.plan->layers, (qt_layer){.node = node});
    }
    return search;
}

static qt_status resume(qt_arena *arena, const char *path, qt_log_subject subject,
                        qt_error *error) {
    qt_trial_log *log = NULL;
    QT_TRY(qt_trial_log_open(arena, path, subject, LAYERS, &log, error));
    qt_search *search = made_up_search(arena);
    search->memory = qt_trial_log_memory(log);
    const qt_precision precisions[] = {QT_PRECISION_NONE, QT_PRECISION_WEIGHTS_ONLY};
    for (size_t index = 0; index < QT_LENGTH(precisions); index++) {
        qt_trial *trial = QT_NEW(arena, qt_trial);
        trial->choice.precisions = QT_NEW_ARRAY(arena, qt_precision, LAYERS);
        trial->choice.precisions[LAYERS - 1] = precisions[index];
        if (!search->memory.recall(log, search, trial)) {
            QT_TRY(search->memory.record(log, search, trial, error));
        }
        QT_PUSH(arena, search->trials, trial);
    }
    return QT_OK;
}

/* A log that one run accepted and added to must open for the next. */
static qt_status use_log(qt_arena *arena, const char *path, const char *text, qt_error *error) {
    qt_log_subject subject = {.model = hash_after(text, "\"model\": \""),
                              .data = hash_after(text, "\"data\": \""),
                              .qconfig = hash_after(text, "\"qconfig\": \"")};
    static qt_arena first_run; /* freeing it unlocks the log */
    qt_arena_free(&first_run); /* in case the last input ran out of memory */
    qt_status status = resume(&first_run, path, subject, error);
    qt_arena_free(&first_run);
    if (status == QT_OK && resume(arena, path, subject, error) != QT_OK) {
        abort();
    }
    return status;
}

static qt_status use_baseline(qt_arena *arena, const char *path, qt_error *error) {
    const qt_baseline *baseline = NULL;
    QT_TRY(qt_baseline_read(arena, path, &baseline, error));
    qt_report report = {
        arena, &(qt_measurement){&(qt_model_pair){0}, .batches = 4, .task = &(qt_task_spec){0}},
        .title = "model", .quantized_bytes = 1000, .suggested_qconfig = ""};
    qt_output_spec spec = {
        .kind = QT_OUTPUT_VALUES, .metric = &qt_sequence_metric, .bounds = {0.98, 0.9}};
    QT_PUSH(arena, report.outputs,
            (qt_output_row){"y", 30, 0.99, 0.1, 1, NAN, "", "values", "", "", "", 0.99, 0.98, 1,
                            0.98, .spec = &spec, .figures = QT_NEW(arena, qt_output_figures)});
    report.verdict_reason = "";
    for (size_t index = 0; index < LAYERS; index++) {
        QT_PUSH(arena, report.layers,
                (qt_layer_row){NAMES[index], .status = "static",
                               .weight = {"int8", "minmax", "per_channel", 40},
                               .activation = {"uint8", "minmax"}, .own_sqnr_db = 30,
                               .figures = QT_NEW(arena, qt_layer_figures)});
    }
    qt_apply_baseline(&report, baseline, QT_DEFAULT_TOLERANCE);
    qt_report_writer *const writers[] = {qt_write_json_report, qt_write_markdown_report,
                                         qt_write_junit_report};
    for (size_t index = 0; index < QT_LENGTH(writers); index++) {
        writers[index](&report, &(qt_text){.arena = arena});
    }
    return QT_OK;
}

static qt_status use_labels(qt_arena *arena, const char *path, qt_error *error) {
    const qt_labels *labels = NULL;
    QT_TRY(qt_labels_read(arena, path, &labels, error));
    qt_decisions decisions = {(int64_t[]){0, 1, 2, 3}, 4, 4};
    qt_batch batch = {.path = "data/0000.npz", .samples = 4};
    qt_accuracy accuracy = {0};
    QT_TRY(qt_labels_score(labels, &batch, &decisions, &decisions, &accuracy, error));
    return qt_labels_check_use(labels, &accuracy, error);
}

static void close_stream(void *stream) {
    fclose(stream);
}

/* Notes name the log and are hashed, so the folder's random name would make runs differ. */
static const char *steady_path(qt_arena *arena, const char *path) {
    FILE *stream = fopen(path, "rb");
    if (!stream) {
        abort();
    }
    qt_arena_defer(arena, close_stream, stream);
    return qt_format(arena, "/dev/fd/%d", fileno(stream));
}

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    const char *path = fuzz_file(arena, "record", input);
    const char *text = qt_copy_span(arena, (const char *)input.data, input.size);
    if (qt_starts_with(text, "{\"q")) {
        return use_log(arena, steady_path(arena, path), text, error);
    }
    return (*text == '{' ? use_baseline : use_labels)(arena, path, error);
}
