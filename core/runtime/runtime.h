/* The user's own ONNX Runtime, opened at run time. What it refuses is QT_GATE_FAILED. */
#ifndef QT_RUNTIME_RUNTIME_H
#define QT_RUNTIME_RUNTIME_H

#include "core/graph/graph.h"

typedef struct qt_runtime qt_runtime;
typedef struct qt_runtime_session qt_runtime_session;

/* The arena owns the runtime, and must outlive its sessions. */
qt_status qt_runtime_open(qt_arena *arena, const char *library, const qt_runtime **runtime,
                          qt_error *error);
const char *qt_runtime_version(const qt_runtime *runtime);

/* Loads a file for one thread of the CPU. `model` tells its inputs, outputs and metadata. */
qt_status qt_runtime_load(qt_arena *arena, const qt_runtime *runtime, const char *path,
                          const qt_model *model, const qt_runtime_session **session,
                          qt_error *error);

/* Tensors for the data inputs of `graph`, which is any form of the session's model. Where the file
 * takes or gives codes, as under `io`, they are floats here. */
typedef struct {
    const qt_graph *graph;
    const qt_tensor *inputs;
} qt_runtime_feed;

/* Gives the file's outputs in their order, for the caller to release. Threads may share a session.
 */
qt_status qt_runtime_run(const qt_runtime_session *session, qt_runtime_feed feed,
                         qt_tensor *outputs, qt_error *error);

/* Runs it until that many seconds have passed, twice at least, and lowers `*least` to the seconds
 * of the fastest run. */
qt_status qt_runtime_time(const qt_runtime_session *session, qt_runtime_feed feed, double seconds,
                          double *least, qt_error *error);

/* The least seconds of each session, which take turns so that a drift in the machine's speed meets
 * all of them. */
qt_status qt_runtime_race(const qt_runtime_session *const *sessions, size_t count,
                          qt_runtime_feed feed, double *seconds, qt_error *error);

#endif
