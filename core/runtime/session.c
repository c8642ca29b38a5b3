#include "core/base/clock.h"
#include "core/lower/io.h"
#include "core/runtime/api.h"

#include <math.h>

struct qt_runtime_session {
    const qt_runtime *runtime;
    ort_session *handle;
    qt_strings inputs;
    qt_strings outputs;
    const qt_model *model;
};

/* One run's values, released with its arena. */
typedef struct {
    const qt_runtime_session *session;
    ort_value **inputs;
    ort_value **outputs;
} run_values;

static qt_strings names_of(qt_arena *arena, qt_values values) {
    qt_strings names = {0};
    for (size_t index = 0; index < values.count; index++) {
        QT_PUSH(arena, names, values.items[index]->name);
    }
    return names;
}

static void close_session(void *object) {
    const qt_runtime_session *session = object;
    session->runtime->api->release_session(session->handle);
}

qt_status qt_runtime_load(qt_arena *arena, const qt_runtime *runtime, const char *path,
                          const qt_model *model, const qt_runtime_session **session,
                          qt_error *error) {
    qt_runtime_session *loaded = QT_NEW(arena, qt_runtime_session);
    *loaded = (qt_runtime_session){runtime, NULL,
                                   names_of(arena, qt_graph_data_inputs(arena, model->graph)),
                                   names_of(arena, qt_model_interface(model)->outputs), model};
    ort_status *status =
        runtime->api->create_session(runtime->environment, path, runtime->options, &loaded->handle);
    QT_TRY_IN(qt_runtime_check(runtime, status, error), error, "ONNX Runtime %s refuses %s",
              runtime->version, path);
    qt_arena_defer(arena, close_session, loaded);
    *session = loaded;
    return QT_OK;
}

static void release_values(const run_values *bound, ort_value **values, size_t count) {
    for (size_t index = 0; index < count; index++) {
        bound->session->runtime->api->release_value(values[index]);
        values[index] = NULL;
    }
}

static void release_run(void *object) {
    const run_values *bound = object;
    release_values(bound, bound->inputs, bound->session->inputs.count);
    release_values(bound, bound->outputs, bound->session->outputs.count);
}

/* By name; a lone input needs no common one. NULL if there is none. */
static const qt_tensor *find_input(qt_values offered, const qt_tensor *tensors, const char *name) {
    for (size_t index = 0; index < offered.count; index++) {
        if (offered.count == 1 || qt_equal(offered.items[index]->name, name)) {
            return &tensors[index];
        }
    }
    return NULL;
}

static qt_status bind(qt_arena *arena, const qt_runtime_session *session, qt_runtime_feed feed,
                      run_values **result, qt_error *error) {
    const qt_runtime *runtime = session->runtime;
    qt_values offered = qt_graph_data_inputs(arena, feed.graph);
    qt_tensor *tensors = qt_arena_tensors(arena, session->inputs.count);
    run_values *bound = *result = QT_NEW(arena, run_values);
    *bound = (run_values){session, QT_NEW_ARRAY(arena, ort_value *, session->inputs.count),
                          QT_NEW_ARRAY(arena, ort_value *, session->outputs.count)};
    qt_arena_defer(arena, release_run, bound);
    for (size_t index = 0; index < session->inputs.count; index++) {
        const char *name = session->inputs.items[index];
        const qt_tensor *given = find_input(offered, feed.inputs, name);
        if (!given) {
            return QT_FAIL(error, QT_BAD_INPUT, "only one of the models has an input '%s'", name);
        }
        qt_tensor *tensor = &tensors[index];
        QT_TRY(qt_encode_input(session->model, name, given, tensor, error));
        ort_status *status = runtime->api->create_tensor_with_data(
            runtime->memory, tensor->data, qt_tensor_bytes(tensor), tensor->shape.dims,
            (size_t)tensor->shape.rank, (int)tensor->dtype, &bound->inputs[index]);
        QT_TRY_IN(qt_runtime_check(runtime, status, error), error,
                  "ONNX Runtime %s refuses input '%s'", runtime->version, name);
    }
    return QT_OK;
}

static qt_status run(const run_values *bound, qt_error *error) {
    const qt_runtime_session *session = bound->session;
    const qt_runtime *runtime = session->runtime;
    ort_status *status = runtime->api->run(
        session->handle, NULL, session->inputs.items, bound->inputs, session->inputs.count,
        session->outputs.items, session->outputs.count, bound->outputs);
    QT_TRY_IN(qt_runtime_check(runtime, status, error), error, "ONNX Runtime %s fails to run it",
              runtime->version);
    return QT_OK;
}

static qt_status read_type(const qt_runtime *runtime, const ort_type *type, qt_tensor *view,
                           qt_error *error) {
    int dtype = 0;
    size_t rank = 0;
    QT_TRY(qt_runtime_check(runtime, runtime->api->get_tensor_element_type(type, &dtype), error));
    QT_TRY(qt_runtime_check(runtime, runtime->api->get_dimensions_count(type, &rank), error));
    if (rank > QT_MAX_RANK || dtype >= QT_DTYPE_COUNT || dtype == QT_STRING) {
        return QT_FAIL(error, QT_UNSUPPORTED, "is no tensor that qtool can hold");
    }
    *view = (qt_tensor){(qt_dtype)dtype, {(int)rank}};
    return qt_runtime_check(runtime, runtime->api->get_dimensions(type, view->shape.dims, rank),
                            error);
}

static qt_status take_output(const run_values *bound, size_t index, qt_tensor *output,
                             qt_error *error) {
    const qt_runtime_session *session = bound->session;
    const qt_runtime *runtime = session->runtime;
    ort_value *value = bound->outputs[index];
    ort_type *type = NULL;
    qt_tensor view = {0};
    QT_TRY(qt_runtime_check(runtime, runtime->api->get_tensor_type_and_shape(value, &type), error));
    qt_status status = read_type(runtime, type, &view, error);
    runtime->api->release_tensor_type_and_shape(type);
    QT_TRY(status);
    QT_TRY(
        qt_runtime_check(runtime, runtime->api->get_tensor_mutable_data(value, &view.data), error));
    QT_SCRATCH(scratch);
    qt_tensor *copy = qt_arena_tensors(&scratch, 1);
    QT_TRY(qt_tensor_create(copy, view.dtype, view.shape, error));
    if (view.data) {
        memcpy(copy->data, view.data, qt_tensor_bytes(copy));
    }
    return qt_decode_output(session->model, session->outputs.items[index], copy, output, error);
}

qt_status qt_runtime_run(const qt_runtime_session *session, qt_runtime_feed feed,
                         qt_tensor *outputs, qt_error *error) {
    QT_SCRATCH(scratch);
    run_values *bound = NULL;
    QT_TRY(bind(&scratch, session, feed, &bound, error));
    QT_TRY(run(bound, error));
    for (size_t index = 0; index < session->outputs.count; index++) {
        QT_TRY_IN(take_output(bound, index, &outputs[index], error), error, "output '%s'",
                  session->outputs.items[index]);
    }
    return QT_OK;
}

qt_status qt_runtime_time(const qt_runtime_session *session, qt_runtime_feed feed, double seconds,
                          double *least, qt_error *error) {
    QT_SCRATCH(scratch);
    run_values *bound = NULL;
    QT_TRY(bind(&scratch, session, feed, &bound, error));
    double end = qt_seconds() + seconds;
    for (int runs = 0; runs < 2 || qt_seconds() < end; runs++) {
        double start = qt_seconds();
        QT_TRY(run(bound, error));
        release_values(bound, bound->outputs, session->outputs.count);
        *least = fmin(*least, qt_seconds() - start);
    }
    return QT_OK;
}

qt_status qt_runtime_race(const qt_runtime_session *const *sessions, size_t count,
                          qt_runtime_feed feed, double *seconds, qt_error *error) {
    enum {
        LEAST_ROUNDS = 2
    };
    const double turn = 0.05; /* long enough for the caches to hold one model */
    double end = qt_seconds() + (double)count;
    for (size_t index = 0; index < count; index++) {
        seconds[index] = INFINITY;
    }
    for (int round = 0; round < LEAST_ROUNDS || qt_seconds() < end; round++) {
        for (size_t index = 0; index < count; index++) {
            QT_TRY(qt_runtime_time(sessions[index], feed, turn, &seconds[index], error));
        }
    }
    return QT_OK;
}
