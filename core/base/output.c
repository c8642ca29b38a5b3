#include "core/base/output.h"

#include "core/base/file.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct qt_output {
    qt_output *_Atomic next;
    const char *path;        /* as the user gave it */
    const char *destination; /* behind any symbolic link */
    const char *temporary;   /* NULL for a device or pipe, which is written directly */
    FILE *stream;
    uint64_t size;
    int failure;
    bool skips_sync;
};

static qt_output *_Atomic open_outputs;

static qt_status write_failure(const char *path, int cause, qt_error *error) {
    return QT_FAIL(error, QT_SYSTEM_FAILED, "%s: cannot be written: %s%s", path, strerror(cause),
                   cause == ENOENT ? "; create its folder first" : "");
}

void qt_output_discard_all(void) {
    for (qt_output *output = open_outputs; output; output = output->next) {
        if (output->temporary) {
            unlink(output->temporary);
        }
    }
}

static void discard(void *object) {
    qt_output *output = object;
    if (output->stream) {
        fclose(output->stream);
    }
    if (output->temporary) {
        unlink(output->temporary);
    }
    qt_output *_Atomic *link = &open_outputs;
    while (*link != output) {
        link = &(*link)->next;
    }
    *link = output->next;
}

static void open_temporary(qt_arena *arena, qt_output *output) {
    char *resolved = realpath(output->path, NULL);
    output->destination = resolved ? qt_copy_text(arena, resolved) : output->path;
    free(resolved);
    const char *folder = qt_path_folder(arena, output->destination);
    for (unsigned attempt = 0; !output->stream; attempt++) {
        const char *name = qt_format(arena, "%s/.qtool-%ld-%u", folder, (long)getpid(), attempt);
        output->stream = fopen(name, "wbx");
        if (output->stream) {
            output->temporary = name;
        } else if (errno != EEXIST) {
            return;
        }
    }
}

qt_status qt_output_open(qt_arena *arena, const char *path, qt_output **output, qt_error *error) {
    if (!*path || qt_path_is_folder(path)) {
        return QT_FAIL(error, QT_BAD_USAGE, "'%s' is a folder or empty; name a file to write",
                       path);
    }
    qt_output *opened = QT_NEW(arena, qt_output);
    opened->path = qt_copy_text(arena, path);
    if (qt_path_is_special(path)) {
        opened->stream = fopen(path, "wb");
    } else {
        open_temporary(arena, opened);
    }
    if (!opened->stream) {
        return write_failure(path, errno, error);
    }
    opened->next = open_outputs;
    open_outputs = opened;
    qt_arena_defer(arena, discard, opened);
    *output = opened;
    return QT_OK;
}

qt_status qt_output_check(const char *path, qt_error *error) {
    if (qt_path_is_special(path) && !qt_path_is_folder(path)) {
        return QT_OK; /* opening a pipe would end its reader */
    }
    qt_arena arena = {0};
    qt_output *output = NULL;
    qt_status status = qt_output_open(&arena, path, &output, error);
    qt_arena_free(&arena);
    return status;
}

void qt_output_write(qt_output *output, const void *bytes, size_t size) {
    if (size && !output->failure && fwrite(bytes, 1, size, output->stream) != size) {
        output->failure = errno;
    }
    output->size += size;
}

uint64_t qt_output_size(const qt_output *output) {
    return output->size;
}

void qt_output_skip_sync(qt_output *output) {
    output->skips_sync = true;
}

qt_status qt_output_finish(qt_output *output, qt_error *error) {
    FILE *stream = output->stream;
    output->stream = NULL;
    if (stream) {
        bool syncs = output->temporary && !output->skips_sync;
        bool stored = fflush(stream) == 0 && (!syncs || fsync(fileno(stream)) == 0);
        if (!stored && !output->failure) {
            output->failure = errno;
        }
        if (fclose(stream) != 0 && !output->failure) {
            output->failure = errno;
        }
    }
    return output->failure ? write_failure(output->path, output->failure, error) : QT_OK;
}

qt_status qt_output_commit(qt_output *output, qt_error *error) {
    QT_TRY(qt_output_finish(output, error));
    if (output->temporary && rename(output->temporary, output->destination) != 0) {
        return write_failure(output->path, errno, error);
    }
    output->temporary = NULL;
    return QT_OK;
}

qt_status qt_write_file(const char *path, const void *bytes, size_t size, qt_error *error) {
    qt_arena arena = {0};
    qt_output *output = NULL;
    qt_status status = qt_output_open(&arena, path, &output, error);
    if (status == QT_OK) {
        qt_output_write(output, bytes, size);
        status = qt_output_commit(output, error);
    }
    qt_arena_free(&arena);
    return status;
}
