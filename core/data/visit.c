/* One pass over a dataset. Each thread takes the next job, decodes it and visits it, so only as
 * many batches are in memory as there are threads. */
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/data/inputs/fill.h"
#include "core/data/order.h"

#include "core/base/progress.h"
#include <inttypes.h>

enum {
    LEAST_ROUND = 64,
    ROUND_PER_THREAD = 16, /* threads idle at the end of a round */
    PROGRESS_STEPS = 1000,
};

/* The earliest of its kind, whatever the order in which the threads met them. */
typedef struct {
    uint64_t count;
    qt_position position;
    qt_status status;
    qt_error error;
} first_failure;

typedef struct {
    const qt_inputs *inputs;
    const qt_visitor *visitor;
    bool has_one_batch;
    pthread_mutex_t queue_lock;
    qt_data_walk walk;
    qt_data_job queue[2]; /* the second shows whether the first is alone */
    uint64_t round_left;
    pthread_mutex_t failure_lock;
    first_failure failed;
    first_failure skipped;
    atomic_bool has_failed;
    atomic_bool has_visited;
} data_pass;

static void record(data_pass *pass, first_failure *first, qt_position position, qt_status status,
                   const qt_error *error) {
    pthread_mutex_lock(&pass->failure_lock);
    if (!first->count || qt_is_before(position, first->position)) {
        *first = (first_failure){first->count, position, status, *error};
    }
    first->count++;
    pass->has_failed = pass->failed.count > 0;
    pthread_mutex_unlock(&pass->failure_lock);
}

static const char *origin_of(const qt_source *source, const qt_batch_draft *draft) {
    if (draft->line) {
        return qt_format(draft->arena, "%s:%zu", source->path, draft->line);
    }
    if (source->batch_count == 1) {
        return source->path;
    }
    return qt_format(draft->arena, "%s, sample %" PRIu64, source->path,
                     draft->entry ? draft->entry : draft->first_sample + 1);
}

static void name_batch(qt_error *error, const qt_batch *batch) {
    if (batch->origin && !(batch->path && qt_starts_with(error->message, batch->path) &&
                           strchr(":/", error->message[strlen(batch->path)]))) {
        qt_error_prefix(error, "%s", batch->origin);
    }
}

static qt_status feed_back(const qt_inputs *inputs, const qt_tensor *outputs, qt_batch_draft *draft,
                           qt_error *error) {
    for (const qt_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        const qt_tensor *output = &outputs[input->state_index];
        if (!input->state || !output->dtype) {
            continue;
        }
        if (output->dtype != input->type.dtype || !qt_input_fits(input, &output->shape)) {
            qt_misfit(input, qt_dtype_name(output->dtype), &output->shape, error);
            qt_error_prefix(error, "data.state feeds output '%s' back", input->state->name);
            return QT_BAD_USAGE;
        }
        qt_tensor *tensor = &draft->tensors[input->index];
        qt_tensor_release(tensor);
        draft->is_continued = true;
        *tensor = output->buffer ? qt_tensor_share(output)
                                 : qt_tensor_from(output->dtype, output->shape, output->data);
    }
    return QT_OK;
}

/* Called with the file locked. It unlocks it after the job's last read. */
static qt_status read_batch(qt_arena *arena, const qt_data_job *job, uint64_t step,
                            const qt_tensor *outputs, qt_batch *batch, qt_error *error) {
    qt_open_file *file = job->file;
    qt_source *source = &file->source;
    const qt_inputs *inputs = source->inputs;
    uint64_t index = job->position.index + step;
    qt_batch_draft draft = {.arena = arena,
                            .tensors = qt_arena_tensors(arena, inputs->count),
                            .first_sample = index,
                            .samples = 1};
    qt_status status = file->status;
    if (status == QT_OK) {
        status = source->read(source, index, &draft, error);
    } else {
        *error = file->error;
    }
    if (!inputs->has_state) {
        pthread_mutex_unlock(&file->reading);
    }
    *batch = (qt_batch){.inputs = draft.tensors,
                        .input_count = inputs->count,
                        .position = {job->position.file, index},
                        .origin = origin_of(source, &draft),
                        .path = source->path,
                        .ordinal = file->first_ordinal + index,
                        .samples = draft.samples,
                        .first_sample = file->first_sample + draft.first_sample};
    QT_TRY(status);
    QT_TRY(feed_back(inputs, outputs, &draft, error));
    QT_TRY(qt_fill_draft(inputs, &draft, error));
    for (size_t input = 0; input < inputs->count; input++) {
        batch->hash = qt_tensor_hash(batch->hash, &draft.tensors[input]);
    }
    return QT_OK;
}

/* `outputs` holds those of the job's previous batch, and then this one's. False on failure. */
static bool do_batch(data_pass *pass, const qt_data_job *job, uint64_t step, qt_tensor *outputs,
                     int worker) {
    QT_SCRATCH(scratch);
    qt_error error;
    qt_batch batch = job->batch ? *job->batch : (qt_batch){0};
    qt_status status =
        job->batch ? QT_OK : read_batch(&scratch, job, step, outputs, &batch, &error);
    bool is_skipped =
        pass->inputs->request.skip_bad && (status == QT_BAD_INPUT || status == QT_UNSUPPORTED);
    if (status == QT_OK) {
        for (size_t index = 0; index < pass->inputs->output_count; index++) {
            qt_tensor_release(&outputs[index]);
        }
        batch.is_alone = pass->has_one_batch;
        pass->has_visited = true;
        status = pass->visitor->visit(pass->visitor->context, &batch, outputs, worker, &error);
        for (size_t index = 0; job->batch && index < batch.input_count; index++) {
            qt_tensor_evict(&batch.inputs[index]);
        }
    }
    if (status != QT_OK) {
        name_batch(&error, &batch);
        record(pass, is_skipped ? &pass->skipped : &pass->failed, batch.position, status, &error);
    }
    if (is_skipped) {
        qt_log_detail("skipped %s", error.message);
    }
    return status == QT_OK || is_skipped;
}

static void do_job(data_pass *pass, const qt_data_job *job, int worker) {
    QT_SCRATCH(arena);
    qt_tensor *outputs = qt_arena_tensors(&arena, pass->inputs->output_count);
    uint64_t step = 0;
    while (step < job->count && do_batch(pass, job, step, outputs, worker)) {
        step++;
    }
}

/* The file is locked before the queue is unlocked, so that its reads come in order. With state,
 * a file has only one job and needs no lock. */
static bool take_job(data_pass *pass, qt_data_job *job) {
    pthread_mutex_lock(&pass->queue_lock);
    *job = pass->queue[0];
    const qt_pauses *pauses = pass->visitor->pauses;
    if (pauses && pauses->wants_pause && pauses->wants_pause(pauses->context)) {
        pass->round_left = 0;
    }
    bool is_taken = job->count && pass->round_left && !pass->has_failed;
    if (is_taken) {
        pass->round_left -= QT_MIN(pass->round_left, job->count);
        pass->queue[0] = pass->queue[1];
        pass->queue[1] = qt_next_job(&pass->walk);
        double share = qt_job_progress(pass->walk.dataset, job);
        qt_progress((size_t)(share * PROGRESS_STEPS), PROGRESS_STEPS);
        if (job->file && !pass->inputs->has_state) {
            pthread_mutex_lock(&job->file->reading);
        }
    }
    pthread_mutex_unlock(&pass->queue_lock);
    return is_taken;
}

static void work(void *context, size_t index, int worker) {
    (void)index;
    for (qt_data_job job; take_job(context, &job);) {
        do_job(context, &job, worker);
        qt_open_file_release(job.file);
    }
}

static qt_status report_skipped(const data_pass *pass, qt_error *error) {
    const first_failure *skipped = &pass->skipped;
    bool is_whole =
        !pass->inputs->request.shard && !qt_is_before((qt_position){0}, pass->walk.start);
    if (skipped->count && !pass->has_visited && is_whole) {
        return QT_FAIL(error, skipped->status, "no data is left after skipping %" PRIu64 ": %s",
                       skipped->count, skipped->error.message);
    }
    if (skipped->count) {
        qt_warn("skipped %" PRIu64 " bad sample%s (-v lists all); the first: %s", skipped->count,
                skipped->count == 1 ? "" : "s", skipped->error.message);
    }
    return QT_OK;
}

static qt_status run_rounds(data_pass *pass, qt_error *error) {
    const qt_pauses *pauses = pass->visitor->pauses;
    size_t threads = (size_t)qt_threads_available();
    uint64_t round = QT_MAX(LEAST_ROUND, ROUND_PER_THREAD * threads);
    do {
        /* A round of long files still needs one for each thread. */
        round = QT_MAX(round, pass->queue[0].count * threads * 2);
        pass->round_left = pauses ? round : UINT64_MAX;
        qt_parallel_for(pass->queue[1].count && !pass->visitor->takes_turns ? threads : 1, work,
                        pass);
        if (pass->failed.count) {
            *error = pass->failed.error;
            return pass->failed.status;
        }
        if (!pass->queue[0].count) {
            QT_TRY(report_skipped(pass, error));
        }
        if (pauses) {
            QT_TRY(pauses->pause(pauses->context, pass->queue[0].position, error));
        }
    } while (pass->queue[0].count);
    return QT_OK;
}

qt_status qt_dataset_visit(qt_dataset *dataset, const qt_visitor *visitor, qt_error *error) {
    data_pass pass = {
        .inputs = &dataset->inputs,
        .visitor = visitor,
        .queue_lock = PTHREAD_MUTEX_INITIALIZER,
        .failure_lock = PTHREAD_MUTEX_INITIALIZER,
        .walk = {dataset, visitor->pauses ? visitor->pauses->start : (qt_position){0}}};
    pass.queue[0] = qt_next_job(&pass.walk);
    pass.queue[1] = qt_next_job(&pass.walk);
    pass.has_one_batch = pass.queue[0].count == 1 && !pass.queue[1].count;
    qt_status status = run_rounds(&pass, error);

    qt_open_file_release(pass.queue[0].file);
    qt_open_file_release(pass.queue[1].file);
    qt_open_file_release(pass.walk.file);
    return status;
}
