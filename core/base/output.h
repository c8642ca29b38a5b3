/* Files that are written whole or not at all: to a hidden neighbour, renamed when complete.
 * An output may therefore replace a file that is still mapped. For the main thread. */
#ifndef QT_BASE_OUTPUT_H
#define QT_BASE_OUTPUT_H

#include "core/base/text.h"

typedef struct qt_output qt_output;

/* Fails now if a file could not be created at `path`, so that no work is wasted. */
qt_status qt_output_check(const char *path, qt_error *error);

/* The arena owns the output, and discards it unless it was committed. */
qt_status qt_output_open(qt_arena *arena, const char *path, qt_output **output, qt_error *error);
/* A failure is remembered and reported when the output is finished. */
void qt_output_write(qt_output *output, const void *bytes, size_t size);
uint64_t qt_output_size(const qt_output *output);
/* For files that come by the hundred and are quickly made again: waiting for the disk would take
 * longer than making them. Only a loss of power can tell the difference. */
void qt_output_skip_sync(qt_output *output);
/* Gets the bytes onto the disk. Finish all files of a set before committing the first. */
qt_status qt_output_finish(qt_output *output, qt_error *error);
/* Finishes the file and gives it its name. */
qt_status qt_output_commit(qt_output *output, qt_error *error);

qt_status qt_write_file(const char *path, const void *bytes, size_t size, qt_error *error);

/* Removes every unfinished file. Safe in a signal handler. */
void qt_output_discard_all(void);

#endif
