/* What a data format implements: it opens a file as a source, which yields that file's batches.
 * A new format is one `qt_opener` and one row in formats.c. The pass puts the file's name in front
 * of a message that lacks it. */
#ifndef QT_DATA_SOURCE_H
#define QT_DATA_SOURCE_H

#include "core/data/inputs/inputs.h"

/* A batch in the making. Its arena owns it. */
typedef struct {
    qt_arena *arena;
    qt_tensor *tensors;    /* one for each input; empty where the data has none */
    uint64_t first_sample; /* within the file */
    uint64_t samples;
    uint64_t entry;         /* from 1, its place in a stack of whole batches; else 0 */
    size_t line;            /* where it starts, in a text file */
    const int64_t *lengths; /* of each sample's tokens, if they were padded */
    bool is_continued;      /* it has the state of the batch before it */
} qt_batch_draft;

typedef struct qt_source qt_source;
struct qt_source {
    qt_arena arena; /* freed after the last read */
    const char *path;
    const qt_inputs *inputs;
    /* The opener sets the rest. Both counts start at 1. */
    uint64_t batch_count;
    uint64_t sample_count;
    void *context;
    /* Called on any thread, but one at a time and with rising indices, some perhaps left out. */
    qt_status (*read)(qt_source *source, uint64_t index, qt_batch_draft *draft, qt_error *error);
};

/* Every shard opens every file to count its batches, so this leaves the decoding to `read`. */
typedef qt_status qt_opener(qt_source *source, qt_error *error);

qt_opener qt_open_npy;
qt_opener qt_open_npz;
qt_opener qt_open_safetensors;
qt_opener qt_open_pb;
qt_opener qt_open_raw;
qt_opener qt_open_image;
qt_opener qt_open_audio;
qt_opener qt_open_json;
qt_opener qt_open_table;
qt_opener qt_open_prose;

#define QT_NEEDS_TOKENIZER "needs a tokenizer.json beside the model, or data.text.tokenizer"

/* A folder is read for one kind of data; its other files are stray. */
typedef enum {
    QT_DATA_TENSORS,
    QT_DATA_IMAGES,
    QT_DATA_AUDIO,
    QT_DATA_RAW,
    QT_DATA_TEXT,  /* read only where there is nothing else, as it is often labels or notes */
    QT_DATA_PROSE, /* likewise, and only for a model with a tokenizer */
    QT_DATA_KIND_COUNT,
} qt_data_kind;

typedef struct {
    const char *endings[10];
    qt_opener *open;
    qt_data_kind kind;
    /* It has a say in a folder's kind only where no other has. Scripts rely on folders in which
     * these were stray files. */
    bool gives_way;
} qt_data_format;

/* By the ending, in any case. NULL if there is none. */
const qt_data_format *qt_format_of(const char *path);
/* Opens a file in its format, or a folder of .pb files. */
qt_opener qt_open_format;

#endif
