/* Files to batches, streamed. A batch is what one run of the model takes: a tensor for each of its
 * qt_graph_data_inputs, with one sample or several along the batch axis. Messages call it a feed.
 */
#ifndef QT_DATA_DATASET_H
#define QT_DATA_DATASET_H

#include "core/data/options.h"
#include "core/graph/graph.h"

typedef struct qt_dataset qt_dataset;

/* Where a batch stands in the whole of the data, whatever the sharding or the thread count. */
typedef struct {
    uint64_t file;
    uint64_t index; /* within the file */
} qt_position;

typedef struct {
    const qt_tensor *inputs; /* aligned; each has a buffer, so it may be shared and retained */
    size_t input_count;
    qt_position position;
    const char *origin; /* the file, and the sample if it holds several */
    uint64_t hash;      /* of the inputs */
    const char *path;   /* the file alone */
    uint64_t ordinal;   /* among the batches of the whole data, from 0 */
    /* The samples that it holds, and the ordinal of the first in the whole data. A row, a record
     * and a file that cannot be opened count as one each. Rows past `samples` in a fixed batch
     * are copies that fill it. */
    uint64_t samples;
    uint64_t first_sample;
    bool is_alone;            /* the pass has no other batch */
    const qt_tensor *outputs; /* of the float model, if a retained sample has kept them; or NULL */
    size_t output_count;
} qt_batch;

typedef struct {
    qt_strings paths;
    const char *model_path; /* which a tokenizer.json may lie beside; or NULL */
    const qt_data_options *options;
    int64_t batch_size; /* samples that a dynamic batch axis is split into; 0 leaves it whole */
    bool skip_bad;
    uint64_t shard; /* from 1; 0 for all */
    uint64_t shard_count;
    uint64_t max_batches; /* the first so many of the whole data, before sharding; 0 for all */
    /* Reads ONNX's .pb tensors, which core/ cannot. */
    qt_status (*load_tensor)(qt_arena *arena, const char *path, const char **name,
                             qt_tensor *tensor, qt_error *error);
} qt_data_request;

/* Lists the files. No data at all is an error. The arena owns the dataset. */
qt_status qt_dataset_open(qt_arena *arena, const qt_graph *graph, const qt_data_request *request,
                          qt_dataset **dataset, qt_error *error);

size_t qt_dataset_file_count(const qt_dataset *dataset);
/* Whether a batch takes outputs of the one before it. */
bool qt_dataset_has_state(const qt_dataset *dataset);

/* Batches that are already in memory, borrowed, as a dataset. */
qt_dataset *qt_dataset_of(qt_arena *arena, const qt_graph *graph, const qt_batch *batches,
                          size_t count);

/* Stops between rounds of a bounded number of batches, so that a pass can be saved and resumed. */
typedef struct {
    void *context;
    /* Called on the caller's thread after each round, the last too, while no visit runs. Every
     * batch before `next` has been visited, and none after.
     * With recurrent state a round ends only between files. */
    qt_status (*pause)(void *context, qt_position next, qt_error *error);
    /* Optional. Asked before each batch, by one thread at a time: true ends the round there. */
    bool (*wants_pause)(void *context);
    qt_position start; /* zero, or a `next` of an earlier pass to go on from */
} qt_pauses;

typedef struct {

    void *context;
    /* Called from several threads at once, which `worker` tells apart. It leaves the model's
     * outputs in `outputs`, where recurrent state is taken from; the dataset releases them. */
    qt_status (*visit)(void *context, const qt_batch *batch, qt_tensor *outputs, int worker,
                       qt_error *error);
    const qt_pauses *pauses; /* or NULL */
    bool takes_turns;        /* one batch at a time, with the threads left to the operators */
} qt_visitor;

/* One pass, which fills the stage that is under way, with threads across batches; a lone batch
 * leaves them to the operators. If several batches fail, the message is that of the first, and it
 * names the batch. */
qt_status qt_dataset_visit(qt_dataset *dataset, const qt_visitor *visitor, qt_error *error);

#endif
