/* Files that are written whole or not at all: without a name, or under a hidden one, and renamed
 * when complete. An output may therefore replace a file that is still mapped. A device or a pipe
 * is written directly. For one thread at a time. */
#ifndef QT_BASE_FILES_OUTPUT_H
#define QT_BASE_FILES_OUTPUT_H

#include "core/base/text.h"

typedef struct qt_output qt_output;

/* Fails now if a file could not be created at `path`, so that no work is wasted. */
qt_status qt_output_check(const char *path, bool makes_folders, qt_error *error);

/* The arena owns the output, and discards it unless it was committed. */
qt_status qt_output_open(qt_arena *arena, const char *path, qt_output **output, qt_error *error);
/* A failure is remembered and reported when the output is committed. */
void qt_output_write(qt_output *output, const void *bytes, size_t size);
uint64_t qt_output_size(const qt_output *output);
/* For files that come by the hundred and are quickly made again: waiting for the disk would take
 * longer than making them. Only a loss of power can tell the difference. */
void qt_output_skip_sync(qt_output *output);
/* Gets the bytes onto the disk and gives the file its name. */
qt_status qt_output_commit(qt_output *output, qt_error *error);

qt_status qt_write_file(const char *path, const void *bytes, size_t size, qt_error *error);

/* Files that belong together. Start with `{.arena = arena}`. */
typedef struct {
    qt_arena *arena;
    QT_VEC(qt_output *) files;
    qt_strings scaffolds; /* paths that are removed once all the files have their names */
    bool makes_folders;   /* those that the files' paths lack, when they get their names */
} qt_output_set;

qt_status qt_output_add(qt_output_set *set, const char *path, qt_output **output, qt_error *error);
/* No file gets its name until all are on the disk, and none if a watched input has changed. Then
 * they get them in order, while signals and other runs wait, so only SIGKILL can come between two
 * of them. */
qt_status qt_output_commit_set(const qt_output_set *set, qt_error *error);

/* Removes every unfinished file. Safe in a signal handler. */
void qt_output_discard_all(void);

#endif
