#include "core/compare/compare.h"

#include "core/base/threads.h"
#include "core/compare/state.h"

#include "core/base/log.h"
#include "core/calib/stats/data_checks.h"
#include "core/tensor/cast.h"
#include <math.h>

static void start_layer(void *context, size_t index, int worker) {
    (void)worker;
    qt_measurement *measurement = context;
    const qt_layer_match *match = &measurement->pair->matches[index];
    measurement->layers[index] = (qt_layer_figures){.weight = qt_measure_weight(match),
                                                    .input = qt_input_histogram_start(match),
                                                    .sensitivity = NAN};
}

qt_measurement *qt_measure_weights(qt_arena *arena, const qt_model_pair *pair) {
    qt_measurement *measurement = QT_NEW(arena, qt_measurement);
    measurement->pair = pair;
    measurement->layers = QT_NEW_ARRAY(arena, qt_layer_figures, pair->count);
    measurement->outputs =
        QT_NEW_ARRAY(arena, qt_output_figures, pair->reference->graph->outputs.count);
    qt_parallel_for(pair->count, start_layer, measurement);
    return measurement;
}

/* Where each of `wanted` stands among `offered`, by name; a lone pair needs no common name, nor
 * do those that are `in_order`. Returns the first that is missing, or NULL. */
static const qt_value *find_places(qt_arena *arena, qt_values wanted, qt_values offered,
                                   bool in_order, size_t **places) {
    qt_map slots = {0};
    for (size_t index = 0; index < offered.count; index++) {
        qt_map_put(&slots, arena, offered.items[index]->name, &offered.items[index]);
    }
    *places = QT_NEW_ARRAY(arena, size_t, wanted.count);
    for (size_t index = 0; index < wanted.count; index++) {
        qt_value **slot = qt_map_get(&slots, wanted.items[index]->name);
        if (!slot && (wanted.count != offered.count || (wanted.count != 1 && !in_order))) {
            return wanted.items[index];
        }
        (*places)[index] = slot ? (size_t)(slot - offered.items) : index;
    }
    return NULL;
}

static qt_status connect(qt_session *session, qt_error *error) {
    const qt_model_pair *pair = session->measurement->pair;
    qt_values inputs = qt_program_inputs(session->reference);
    qt_values outputs = qt_program_outputs(session->reference);
    session->output_count = outputs.count;
    const qt_value *input = find_places(session->arena, qt_program_inputs(session->quantized),
                                        inputs, false, &session->input_order);
    /* Other quantizers rename the values ahead of a tail. */
    const qt_value *output =
        find_places(session->arena, outputs, qt_program_outputs(session->quantized),
                    pair->reference->interface != NULL, &session->output_order);
    if (input || output) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s: has no %s '%s', as %s has; compare two forms of the same model",
                       (input ? pair->reference : pair->quantized)->path,
                       input ? "input" : "output", (input ? input : output)->name,
                       (input ? pair->quantized : pair->reference)->path);
    }
    return QT_OK;
}

/* The interpreter has run too, for the layers' figures. */
static qt_status take_from_runtime(qt_arena *arena, const qt_session *session,
                                   const qt_tensor *inputs, qt_tensor *results, qt_error *error) {
    size_t count = qt_program_outputs(session->quantized).count;
    qt_tensor *theirs = qt_arena_tensors(arena, count);
    qt_runtime_feed feed = {session->measurement->pair->reference->graph, inputs};
    QT_TRY(qt_runtime_run(session->request->runtime, feed, theirs, error));
    for (size_t index = 0; index < count; index++) {
        qt_dtype dtype = results[index].dtype;
        qt_tensor_release(&results[index]);
        QT_TRY(qt_tensor_cast(&theirs[index], dtype, &results[index], error));
    }
    return QT_OK;
}

/* NULL if the runtime's outputs can stand for the interpreter's. */
static const char *runtime_obstacle(const qt_session *session) {
    if (session->measurement->pair->quantized->interface) {
        return "values ahead of the model's outputs are measured";
    }
    if (session->measurement->task->is_noiseless) {
        return "the runtime draws its own random numbers";
    }
    qt_values outputs = qt_program_outputs(session->quantized);
    for (size_t index = 0; index < outputs.count; index++) {
        qt_dtype dtype = outputs.items[index]->type.dtype;
        if (dtype == QT_SEQUENCE || dtype == QT_STRING || !dtype) {
            return "an output is no tensor of numbers";
        }
    }
    return NULL;
}

qt_status qt_run_quantized(qt_arena *arena, const qt_session *session, const qt_tensor *inputs,
                           const qt_tap *tap, const qt_tensor **outputs, qt_error *error) {
    size_t input_count = qt_program_inputs(session->quantized).count;
    qt_tensor *given = QT_NEW_ARRAY(arena, qt_tensor, input_count);
    for (size_t index = 0; index < input_count; index++) {
        given[index] = inputs[session->input_order[index]];
    }
    qt_tensor *results = qt_arena_tensors(arena, qt_program_outputs(session->quantized).count);
    QT_TRY_IN(qt_program_run(session->quantized, given, results, tap, error), error,
              "in the quantized model");
    if (session->measurement->is_from_runtime) {
        QT_TRY(take_from_runtime(arena, session, inputs, results, error));
    }
    qt_tensor *ordered = QT_NEW_ARRAY(arena, qt_tensor, session->output_count);
    for (size_t index = 0; index < session->output_count; index++) {
        ordered[index] = results[session->output_order[index]];
    }
    *outputs = ordered;
    return QT_OK;
}

/* The validation batches alone, if they are held out of everything. */
static void take_outputs_from(qt_measurement *measurement, const qt_evaluation *evaluation) {
    qt_split split = evaluation->evaluator->split;
    size_t first = split.is_held_out ? split.train_count : 0;
    measurement->batches = split.count - first;
    measurement->evidence = (qt_evidence){0};
    for (size_t batch = first; batch < split.count; batch++) {
        qt_evidence_count(&measurement->evidence, qt_check_batch(&split.batches[batch]));
    }
    for (size_t index = 0; index < evaluation->evaluator->output_count; index++) {
        qt_output_error pooled = qt_evaluation_pooled(evaluation, index, first, split.count);
        measurement->outputs[index] = (qt_output_figures){
            pooled.difference, pooled.top1, qt_evaluation_estimate(evaluation, index, first)};
    }
}

static qt_status find_task(qt_arena *arena, qt_session *session, qt_error *error) {
    const qt_measure_request *request = session->request;
    if (request->evaluation) {
        session->measurement->task = request->evaluation->evaluator->task;
        return QT_OK;
    }
    qt_data_survey survey = {request->original ? request->original
                                               : session->measurement->pair->reference,
                             request->original ? session->original : session->reference,
                             request->qconfig, request->batches};
    return qt_survey_data(arena, &survey, &session->log, &session->measurement->task, error);
}

qt_status qt_measure_batches(qt_arena *arena, qt_measurement *measurement,
                             const qt_measure_request *request, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_session session = {
        .arena = &scratch, .measurement = measurement, .request = request, .log = {&scratch}};
    const qt_model_pair *pair = measurement->pair;
    QT_TRY(qt_program_create(&scratch, pair->reference, &session.reference, error));
    qt_values compared = {0};
    for (size_t index = 0; index < pair->count; index++) {
        if (pair->matches[index].output.quantized.value) {
            QT_PUSH(&scratch, compared, pair->matches[index].output.quantized.value);
        }
    }
    QT_TRY(qt_program_create_fused(&scratch, pair->quantized, compared, &session.quantized, error));
    if (request->original && !request->evaluation) {
        QT_TRY(qt_program_create(&scratch, request->original, &session.original, error));
    }
    QT_TRY(connect(&session, error));
    QT_TRY(find_task(arena, &session, error));
    measurement->is_from_runtime = request->runtime && !runtime_obstacle(&session);
    if (request->runtime && !measurement->is_from_runtime) {
        qt_warn("the verdict comes from qtool's interpreter, not from --runtime, because %s",
                runtime_obstacle(&session));
    }
    QT_TRY(qt_compare_batches(arena, &session, error));
    measurement->layer_batches = measurement->batches;
    if (request->evaluation) {
        take_outputs_from(measurement, request->evaluation);
    } else {
        qt_weigh_evidence(&session.log, measurement);
    }
    QT_TRY(qt_find_worst_samples(arena, &session, error));
    return qt_run_attribution(&session, error);
}
