#include "core/base/files/file.h"
#include "core/runtime/api.h"

#include <dlfcn.h>
#include <stdlib.h>

enum {
    OLDEST_MINOR = 17, /* which is also the version of the API that is asked for */
    LOG_FATAL = 4,     /* its errors come as statuses too */
};

typedef struct {
    const ort_api *(*get_api)(uint32_t version);
    const char *(*get_version_string)(void);
} api_base;

_Static_assert(offsetof(ort_api, release_session_options) == 100 * sizeof(void *), "a gap is off");

qt_status qt_runtime_check(const qt_runtime *runtime, ort_status *status, qt_error *error) {
    if (!status) {
        return QT_OK;
    }
    const char *message = runtime->api->get_error_message(status);
    qt_error_set(error, "%.*s", (int)strcspn(message, "\n"), message);
    runtime->api->release_status(status);
    return QT_GATE_FAILED;
}

#ifdef QT_STATIC
static qt_status find_base(qt_arena *arena, const char *library, const api_base **base,
                           qt_error *error) {
    (void)arena, (void)library, (void)base;
    return QT_FAIL(error, QT_UNSUPPORTED,
                   "the static build of qtool cannot load a library; install another");
}
#else
/* The library stays loaded, since it leaves threads and exit handlers behind. */
static qt_status find_base(qt_arena *arena, const char *library, const api_base **base,
                           qt_error *error) {
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment */
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    bool is_here = !strchr(library, '/') && qt_path_exists(library);
    void *handle =
        dlopen(is_here ? qt_format(arena, "./%s", library) : library, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s; give a libonnxruntime.so, such as the one in onnxruntime/capi of the "
                       "Python package",
                       dlerror()); /* NOLINT(concurrency-mt-unsafe) */
    }
    const api_base *(*get_base)(void) = NULL;
    *(void **)&get_base = dlsym(handle, "OrtGetApiBase");
    if (!get_base) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: is not ONNX Runtime, as it lacks OrtGetApiBase",
                       library);
    }
    *base = get_base();
    return QT_OK;
}
#endif

static void close_runtime(void *object) {
    const qt_runtime *runtime = object;
    runtime->api->release_memory_info(runtime->memory);
    runtime->api->release_session_options(runtime->options);
    runtime->api->release_env(runtime->environment);
}

static qt_status start(qt_runtime *runtime, qt_error *error) {
    const ort_api *api = runtime->api;
    QT_TRY(qt_runtime_check(runtime, api->create_env(LOG_FATAL, "qtool", &runtime->environment),
                            error));
    QT_TRY(qt_runtime_check(runtime, api->disable_telemetry_events(runtime->environment), error));
    QT_TRY(qt_runtime_check(runtime, api->create_session_options(&runtime->options), error));
    QT_TRY(qt_runtime_check(runtime, api->set_intra_op_num_threads(runtime->options, 1), error));
    return qt_runtime_check(runtime, api->create_cpu_memory_info(0, 0, &runtime->memory), error);
}

qt_status qt_runtime_open(qt_arena *arena, const char *library, const qt_runtime **runtime,
                          qt_error *error) {
    const api_base *base = NULL;
    QT_TRY_IN(find_base(arena, library, &base, error), error, "--runtime");
    qt_runtime *opened = QT_NEW(arena, qt_runtime);
    opened->version = qt_copy_text(arena, base->get_version_string());
    bool is_old = qt_starts_with(opened->version, "1.") &&
                  strtol(opened->version + strlen("1."), NULL, 10) < OLDEST_MINOR;
    opened->api = is_old ? NULL : base->get_api(OLDEST_MINOR);
    if (!opened->api) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "--runtime: %s is ONNX Runtime %.40s, and qtool needs 1.%d or newer",
                       library, opened->version, OLDEST_MINOR);
    }
    qt_arena_defer(arena, close_runtime, opened);
    if (start(opened, error) != QT_OK) {
        qt_error_prefix(error, "--runtime: %s does not start", library);
        return QT_SYSTEM_FAILED;
    }
    *runtime = opened;
    return QT_OK;
}

const char *qt_runtime_version(const qt_runtime *runtime) {
    return runtime->version;
}
