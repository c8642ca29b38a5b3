#include "core/sim/run/run.h"

#include "core/base/progress.h"
#include "core/base/threads.h"

#include <stdatomic.h>

typedef struct {
    const qt_run_request *request;
    const qt_program *program; /* takes the batch's inputs, and then the known values */
    atomic_size_t finished;
} batches_job;

typedef struct {
    const qt_run_request *request;
    qt_batch_run run;
} batch_job;

static qt_tensor *stored_tensors(const qt_run_request *request, const qt_value *value) {
    return request->store ? request->store->tensors[value->id] : NULL;
}

static bool is_hooked(batch_job *job, const qt_value *value) {
    const qt_tap *hook = &job->request->hook;
    return hook->see && (!hook->interest || hook->interest(&job->run, value) != QT_SEES_NOTHING);
}

static qt_interest interest(void *context, const qt_value *value) {
    batch_job *job = context;
    return stored_tensors(job->request, value) || is_hooked(job, value) ? QT_SEES_WHOLE
                                                                        : QT_SEES_NOTHING;
}

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    batch_job *job = context;
    qt_tensor *stored = stored_tensors(job->request, value);
    if (stored) {
        qt_tensor_replace(&stored[job->run.index], qt_tensor_share(tensor));
        qt_tensor_hold(&stored[job->run.index]);
    }
    return is_hooked(job, value) ? job->request->hook.see(&job->run, value, tensor, error) : QT_OK;
}

static qt_status run_batch(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    batches_job *all = context;
    const qt_run_request *request = all->request;
    const qt_batch *batch = &request->batches[index];
    batch_job job = {request,
                     {.context = request->hook.context,
                      .index = index,
                      .batch = batch,
                      .padding = qt_padding_of(scratch, request->model->graph, batch),
                      .scratch = scratch}};
    size_t count = batch->input_count + request->known.count;
    qt_tensor *inputs = QT_NEW_ARRAY(scratch, qt_tensor, count);
    for (size_t input = 0; input < count; input++) {
        inputs[input] = input < batch->input_count
                            ? batch->inputs[input]
                            : request->known.items[input - batch->input_count].tensors[index];
    }
    qt_tensor *outputs = qt_arena_tensors(scratch, request->model->graph->outputs.count);
    qt_tap hook = {.see = see, .context = &job, .interest = interest};
    qt_hooked_variant hooked = {request->variant, &hook};
    qt_tap tap = qt_variant_tap(&hooked);
    tap.is_noiseless = request->is_noiseless;
    QT_TRY(qt_program_run(all->program, inputs, outputs, &tap, error));
    QT_TRY(request->finish ? request->finish(request->context, &job.run, outputs, error) : QT_OK);
    for (size_t input = 0; input < count; input++) {
        qt_tensor_evict(&inputs[input]);
    }
    qt_progress(++all->finished, request->batch_count);
    return QT_OK;
}

qt_status qt_run_batches(const qt_run_request *request, qt_error *error) {
    QT_STAGE(NULL, request->share);
    QT_SCRATCH(arena);
    batches_job job = {request, request->program};
    if (request->known.count) {
        const qt_graph *graph = request->model->graph;
        qt_values given = qt_graph_data_inputs(&arena, graph);
        for (size_t index = 0; index < request->known.count; index++) {
            QT_PUSH(&arena, given, request->known.items[index].value);
        }
        QT_TRY(
            qt_program_slice(&arena, request->program, given, graph->outputs, &job.program, error));
    }
    bool takes_turns = request->is_in_order || qt_program_runs_alone(request->program);
    return (takes_turns ? qt_serial_try : qt_parallel_try)(request->batch_count, run_batch, &job,
                                                           error);
}

static qt_status keep_outputs(void *context, const qt_batch_run *run, const qt_tensor *outputs,
                              qt_error *error) {
    (void)error;
    const qt_batch *batch = (const qt_batch *)context + run->index;
    for (size_t index = 0; index < batch->output_count; index++) {
        qt_tensor *kept = (qt_tensor *)&batch->outputs[index];
        *kept = qt_tensor_share(&outputs[index]);
        qt_tensor_hold(kept);
    }
    return QT_OK;
}

qt_status qt_run_for_outputs(qt_arena *arena, qt_run_request request, const qt_batch **batches,
                             qt_error *error) {
    qt_batch *copies = qt_arena_copy(arena, request.batches, request.batch_count, sizeof *copies);
    for (size_t index = 0; index < request.batch_count; index++) {
        copies[index].output_count = request.model->graph->outputs.count;
        copies[index].outputs = qt_arena_tensors(arena, copies[index].output_count);
    }
    *batches = request.context = copies;
    request.finish = keep_outputs;
    return qt_run_batches(&request, error);
}
