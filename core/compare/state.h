/* What the two stages of measuring share. Private to this folder. */
#ifndef QT_COMPARE_STATE_H
#define QT_COMPARE_STATE_H

#include "core/compare/compare.h"
#include "core/compare/evidence.h"
#include "core/interp/program.h"
#include "core/sim/profile.h"

enum {
    QT_MAX_TRACED_BATCHES = 8,
    QT_MAX_HELD_BATCHES, /* the weights need the first priority that was not drawn */
    QT_WORST_SAMPLES = 4,
};

/* A few batches often make most of the error, so those to trace are drawn by priority sampling: the
 * chance of each grows with its error, and those that were drawn are weighed to stand for all. */
typedef struct {
    qt_tensor *inputs;
    double loss;     /* the logarithm of its outputs' noise */
    double priority; /* the loss, plus chance that comes from the hash */
    uint64_t hash;
    const char *origin;
} qt_held_batch;

typedef struct {
    qt_arena *arena; /* freed when measuring ends */
    qt_measurement *measurement;
    const qt_measure_request *request;
    const qt_program *reference;
    const qt_program *quantized;
    const qt_program *original; /* NULL if it need not be run */
    qt_profile profile;         /* of the reference, over all batches */
    size_t output_count;        /* of the reference */
    size_t *input_order;        /* for each input of the quantized model, its place in a batch */
    size_t *output_order; /* for each output of the reference, its place in the quantized model */
    qt_held_batch held[QT_MAX_HELD_BATCHES]; /* by priority, the highest first */
    size_t held_count;
    qt_held_batch
        worst[QT_WORST_SAMPLES]; /* likewise, with the noise in the fidelity for priority */
    size_t worst_count;
    qt_evidence_log log;
} qt_session;

/* With inputs and outputs in the order of the reference's. The arena owns the outputs. */
qt_status qt_run_quantized(qt_arena *arena, const qt_session *session, const qt_tensor *inputs,
                           const qt_tap *tap, const qt_tensor **outputs, qt_error *error);

/* Runs both models on every batch, and holds on to a few. `keeper` owns the measurement. */
qt_status qt_compare_batches(qt_arena *keeper, qt_session *session, qt_error *error);

/* Finds, on the held batches, each layer's local error and its sensitivity. */
qt_status qt_run_attribution(qt_session *session, qt_error *error);

/* Runs the worst batches again, for their results. `keeper` owns those. */
qt_status qt_find_worst_samples(qt_arena *keeper, const qt_session *session, qt_error *error);

#endif
