#include "core/data/tensors/parts.h"

typedef struct {
    uint64_t batch;
    uint64_t sample;
} part_start;

typedef struct {
    qt_array_parts parts;
    part_start *starts; /* and the end of the last */
    size_t index;
    qt_source part; /* with a `read` while it is open */
} part_reader;

static void close_part(void *object) {
    part_reader *reader = object;
    qt_arena_free(&reader->part.arena);
    reader->part = (qt_source){0};
}

static qt_status open_part(part_reader *reader, const qt_source *source, size_t index,
                           qt_error *error) {
    reader->part = (qt_source){.path = source->path, .inputs = source->inputs};
    return reader->parts.open(reader->parts.context, index, &reader->part, error);
}

static qt_status read_batch(qt_source *source, uint64_t index, qt_batch_draft *draft,
                            qt_error *error) {
    part_reader *reader = source->context;
    for (; reader->starts[reader->index + 1].batch <= index; reader->index++) {
        close_part(reader);
    }
    part_start start = reader->starts[reader->index];
    draft->first_sample = start.sample;
    if (!reader->part.read) {
        QT_TRY(open_part(reader, source, reader->index, error));
    }
    qt_status status = reader->part.read(&reader->part, index - start.batch, draft, error);
    draft->first_sample += start.sample;
    draft->entry = 0;
    return status;
}

void qt_serve_parts(qt_source *source, const qt_array_parts *parts) {
    part_reader *reader = QT_NEW(&source->arena, part_reader);
    reader->parts = *parts;
    reader->starts = QT_NEW_ARRAY(&source->arena, part_start, parts->count + 1);
    qt_arena_defer(&source->arena, close_part, reader);
    part_start end = {0};
    for (size_t index = 0; index < parts->count; index++) {
        qt_error ignored;
        bool is_open = open_part(reader, source, index, &ignored) == QT_OK;
        end.batch += is_open ? reader->part.batch_count : 1;
        end.sample += is_open ? reader->part.sample_count : 1;
        reader->starts[index + 1] = end;
        close_part(reader);
    }
    source->batch_count = end.batch;
    source->sample_count = end.sample;
    source->context = reader;
    source->read = read_batch;
}
