/* A file of several parts, each of which yields batches as a file of its own would. */
#ifndef QT_DATA_TENSORS_PARTS_H
#define QT_DATA_TENSORS_PARTS_H

#include "core/data/source.h"

typedef struct {
    size_t count;
    void *context;
    /* As a qt_opener. One part is open at a time, and each is opened once just to be counted. */
    qt_status (*open)(void *context, size_t index, qt_source *part, qt_error *error);
} qt_array_parts;

/* A part that cannot be opened is one batch, which fails. */
void qt_serve_parts(qt_source *source, const qt_array_parts *parts);

#endif
