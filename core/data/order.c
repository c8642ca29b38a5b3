#include "core/data/order.h"

#include "core/base/checked.h"
#include "core/data/inputs/fill.h"
#include "core/data/listing.h"

#include "core/base/files/watch.h"
#include "core/data/records/text.h"
#include <stdlib.h>

qt_status qt_dataset_open(qt_arena *arena, const qt_graph *graph, const qt_data_request *request,
                          qt_dataset **dataset, qt_error *error) {
    qt_dataset *opened = QT_NEW(arena, qt_dataset);
    QT_TRY(qt_inputs_describe(arena, graph, request, &opened->inputs, error));
    QT_TRY(qt_assign_rules(arena, graph, &opened->inputs, error));
    qt_attach_tokenizer(arena, &opened->inputs);
    QT_TRY(qt_list_data(arena, &request->paths, opened->inputs.tokenizer, &opened->files, error));
    if (!opened->files.count) {
        return QT_FAIL(error, QT_BAD_USAGE, "no data is given; name a file or folder with -d");
    }
    for (size_t index = 0; index < opened->files.count; index++) {
        qt_watch_file(opened->files.items[index]);
    }
    *dataset = opened;
    return QT_OK;
}

size_t qt_dataset_file_count(const qt_dataset *dataset) {
    return dataset->files.count;
}

bool qt_dataset_has_state(const qt_dataset *dataset) {
    return dataset->inputs.has_state;
}

qt_dataset *qt_dataset_of(qt_arena *arena, const qt_graph *graph, const qt_batch *batches,
                          size_t count) {
    qt_dataset *dataset = QT_NEW(arena, qt_dataset);
    dataset->inputs.output_count = graph->outputs.count;
    dataset->batches = batches;
    dataset->batch_count = count;
    return dataset;
}

static qt_open_file *open_file(const qt_data_walk *walk) {
    qt_open_file *file = qt_allocate(1, sizeof *file);
    file->source = (qt_source){.path = walk->dataset->files.items[walk->next.file],
                               .inputs = &walk->dataset->inputs,
                               .batch_count = 1,
                               .sample_count = 1};
    file->status = qt_open_format(&file->source, &file->error);
    if (file->status == QT_OK && !file->source.batch_count) {
        file->status = QT_FAIL(&file->error, QT_BAD_INPUT, "holds no samples; add some");
    }
    if (file->status != QT_OK) {
        file->source.batch_count = file->source.sample_count = 1;
    }
    pthread_mutex_init(&file->reading, NULL);
    atomic_init(&file->references, 1);
    file->first_ordinal = walk->ordinal;
    file->first_sample = walk->sample;
    return file;
}

void qt_open_file_release(qt_open_file *file) {
    if (file && --file->references == 0) {
        pthread_mutex_destroy(&file->reading);
        qt_arena_free(&file->source.arena);
        free(file);
    }
}

/* The batches are dealt out to the shards in turn, or the files are if state ties their batches. */
static qt_data_job next_in_file(qt_data_walk *walk) {
    const qt_inputs *inputs = &walk->dataset->inputs;
    const qt_data_request *request = &inputs->request;
    uint64_t shards = request->shard ? request->shard_count : 1;
    uint64_t own = request->shard ? request->shard - 1 : 0;
    uint64_t end = walk->file->source.batch_count;
    if (request->max_batches) {
        end = QT_MIN(end, request->max_batches - walk->ordinal);
    }
    qt_position at = walk->next;
    if (qt_is_before(at, walk->start)) {
        at.index = at.file == walk->start.file ? walk->start.index : end;
    }
    if (inputs->has_state) {
        at.index = at.file % shards == own ? at.index : end;
    } else if (at.index < end) {
        uint64_t turn = (walk->ordinal + at.index) % shards;
        at.index += QT_MIN(turn <= own ? own - turn : shards - (turn - own), end);
    }
    if (at.index >= end) {
        return (qt_data_job){0};
    }
    qt_data_job job = {at, inputs->has_state ? end - at.index : 1, walk->file};
    walk->next.index = at.index + job.count;
    walk->file->references++;
    return job;
}

static qt_data_job next_in_memory(qt_data_walk *walk) {
    while (walk->ordinal < walk->dataset->batch_count) {
        const qt_batch *batch = &walk->dataset->batches[walk->ordinal++];
        walk->next = (qt_position){batch->position.file + 1, 0};
        if (!qt_is_before(batch->position, walk->start)) {
            return (qt_data_job){batch->position, 1, .batch = batch};
        }
    }
    return (qt_data_job){walk->next};
}

qt_data_job qt_next_job(qt_data_walk *walk) {
    const qt_dataset *dataset = walk->dataset;
    if (dataset->batches) {
        return next_in_memory(walk);
    }
    uint64_t limit = dataset->inputs.request.max_batches;
    while (walk->next.file < dataset->files.count && (!limit || walk->ordinal < limit)) {
        walk->file = walk->file ? walk->file : open_file(walk);
        qt_data_job job = next_in_file(walk);
        if (job.count) {
            return job;
        }
        walk->ordinal += walk->file->source.batch_count;
        walk->sample += walk->file->source.sample_count;
        walk->next = (qt_position){walk->next.file + 1, 0};
        qt_open_file_release(walk->file);
        walk->file = NULL;
    }
    return (qt_data_job){walk->next};
}

double qt_job_progress(const qt_dataset *dataset, const qt_data_job *job) {
    if (job->batch) {
        return (double)(job->batch - dataset->batches) / (double)dataset->batch_count;
    }
    double index = (double)job->position.index;
    double files = (double)job->position.file + index / (double)job->file->source.batch_count;
    double limit = (double)dataset->inputs.request.max_batches;
    return QT_MAX(files / (double)dataset->files.count,
                  limit > 0 ? ((double)job->file->first_ordinal + index) / limit : 0);
}
