#include "core/base/files/output.h"

#include "core/base/files/file.h"

#include "core/base/files/watch.h"
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    LOCK_TRIES = 500,
    LOCK_PAUSE_NANOSECONDS = 10 * 1000 * 1000,
};

struct qt_output {
    qt_output *_Atomic next;
    qt_arena *arena;
    const char *path;              /* as the user gave it */
    const char *destination;       /* behind any symbolic link; NULL for a device or pipe */
    const char *_Atomic temporary; /* NULL while the file has no name */
    FILE *stream;
    uint64_t size;
    int failure;
    bool skips_sync;
    bool makes_folders;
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

/* Where the file waits for its name. Folders are made last, so that a failure leaves none. */
static const char *folder_of(const qt_output *output) {
    const char *folder = qt_path_folder(output->arena, output->destination);
    while (output->makes_folders && !qt_path_exists(folder) && strchr(folder, '/')) {
        folder = qt_path_folder(output->arena, folder);
    }
    return !output->makes_folders || qt_path_exists(folder) ? folder : ".";
}

static bool make_folders(qt_arena *arena, const char *path) {
    const char *folder = qt_path_folder(arena, path);
    return qt_path_exists(folder) || qt_equal(folder, path) ||
           (make_folders(arena, folder) && (mkdir(folder, 0777) == 0 || errno == EEXIST));
}

/* A file without a name leaves nothing behind, even after SIGKILL. -1 where there are none. */
static int create_nameless(const qt_output *output) {
#ifdef O_TMPFILE
    if (qt_path_exists("/proc/self/fd")) { /* through which it gets its name */
        return open(folder_of(output), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    }
#endif
    return -1;
}

/* Gives a hidden name to a nameless file, or with -1 to a new one. Negative on failure, and
 * otherwise the new file's descriptor. */
static int take_hidden_name(qt_output *output, int nameless) {
    const char *source = qt_format(output->arena, "/proc/self/fd/%d", nameless);
    for (unsigned attempt = 0;; attempt++) {
        const char *name = qt_format(output->arena, "%s/.qtool-%ld-%u", folder_of(output),
                                     (long)getpid(), attempt);
        int result = nameless < 0 ? open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                                  : linkat(AT_FDCWD, source, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
        if (result >= 0) {
            output->temporary = name;
        }
        if (result >= 0 || errno != EEXIST) {
            return result;
        }
    }
}

static FILE *create_beside(qt_output *output) {
    const char *real = qt_path_real(output->arena, output->path);
    if (!real && errno != ENOENT) {
        return NULL;
    }
    output->destination = real ? real : output->path;
    int descriptor = create_nameless(output);
    if (descriptor < 0) {
        descriptor = take_hidden_name(output, -1);
    }
    struct stat replaced;
    if (descriptor >= 0 && real && stat(real, &replaced) == 0) {
        fchmod(descriptor, replaced.st_mode & 0777); /* a private file stays private */
    }
    return descriptor < 0 ? NULL : fdopen(descriptor, "wb");
}

static qt_status open_output(qt_arena *arena, const char *path, bool makes_folders,
                             qt_output **output, qt_error *error) {
    if (!*path || qt_path_is_folder(path) || qt_has_ending(path, "/")) {
        return QT_FAIL(error, QT_BAD_USAGE, "'%s' is a folder or empty; name a file to write",
                       path);
    }
    qt_output *opened = *output = QT_NEW(arena, qt_output);
    *opened = (qt_output){.next = open_outputs,
                          .arena = arena,
                          .path = qt_copy_text(arena, path),
                          .makes_folders = makes_folders};
    qt_arena_defer(arena, discard, opened);
    open_outputs = opened;
    opened->stream = qt_path_is_standard_output(path) ? fdopen(dup(STDOUT_FILENO), "wb")
                     : qt_path_is_special(path)       ? fopen(path, "wbe")
                                                      : create_beside(opened);
    return opened->stream ? QT_OK : write_failure(path, errno, error);
}

qt_status qt_output_open(qt_arena *arena, const char *path, qt_output **output, qt_error *error) {
    return open_output(arena, path, false, output, error);
}

qt_status qt_output_check(const char *path, bool makes_folders, qt_error *error) {
    if (qt_path_is_stream(path)) {
        return QT_OK; /* opening a pipe would end its reader */
    }
    QT_SCRATCH(arena);
    qt_output *output = NULL;
    return open_output(&arena, path, makes_folders, &output, error);
}

static void expect(qt_output *output, bool has_worked) {
    if (!has_worked && !output->failure) {
        output->failure = errno;
    }
}

void qt_output_write(qt_output *output, const void *bytes, size_t size) {
    expect(output, !size || output->failure || fwrite(bytes, 1, size, output->stream) == size);
    output->size += size;
}

uint64_t qt_output_size(const qt_output *output) {
    return output->size;
}

void qt_output_skip_sync(qt_output *output) {
    output->skips_sync = true;
}

static qt_status outcome(const qt_output *output, qt_error *error) {
    return output->failure ? write_failure(output->path, output->failure, error) : QT_OK;
}

static qt_status store(qt_output *output, qt_error *error) {
    expect(output, fflush(output->stream) == 0);
    if (output->destination && !output->skips_sync) {
        expect(output, fsync(fileno(output->stream)) == 0);
    }
    return outcome(output, error);
}

static qt_status close_stored(qt_output *output, qt_error *error) {
    if (output->destination && !output->temporary) {
        expect(output, take_hidden_name(output, fileno(output->stream)) >= 0);
    }
    expect(output, fclose(output->stream) == 0);
    output->stream = NULL;
    return outcome(output, error);
}

static qt_status move_into_place(qt_output *output, qt_error *error) {
    expect(output, !output->makes_folders || make_folders(output->arena, output->path));
    expect(output, !output->destination || rename(output->temporary, output->destination) == 0);
    QT_TRY(outcome(output, error));
    output->temporary = NULL;
    return QT_OK;
}

qt_status qt_output_commit(qt_output *output, qt_error *error) {
    QT_TRY(store(output, error));
    QT_TRY(close_stored(output, error));
    return move_into_place(output, error);
}

qt_status qt_write_file(const char *path, const void *bytes, size_t size, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_output *output = NULL;
    QT_TRY(qt_output_open(&scratch, path, &output, error));
    qt_output_write(output, bytes, size);
    return qt_output_commit(output, error);
}

qt_status qt_output_add(qt_output_set *set, const char *path, qt_output **output, qt_error *error) {
    QT_TRY(open_output(set->arena, path, set->makes_folders, output, error));
    QT_PUSH(set->arena, set->files, *output);
    return QT_OK;
}

typedef qt_status output_step(qt_output *output, qt_error *error);

static qt_status for_each(const qt_output_set *set, output_step *step, qt_error *error) {
    for (size_t index = 0; index < set->files.count; index++) {
        QT_TRY(step(set->files.items[index], error));
    }
    return QT_OK;
}

/* Closing the result unlocks. Another run holds the lock for a few renames, so one that is held
 * for seconds is not ours; and some file systems have none. Both are gone past. */
static int lock_folder(const qt_output_set *set) {
    if (set->files.count < 2 || !set->files.items[0]->destination) {
        return -1;
    }
    int folder = open(folder_of(set->files.items[0]), O_RDONLY | O_CLOEXEC);
    for (int tries = 0;
         flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && tries < LOCK_TRIES;
         tries++) {
        nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NANOSECONDS}, NULL);
    }
    return folder;
}

static qt_status name_all(const qt_output_set *set, qt_error *error) {
    QT_TRY(for_each(set, close_stored, error));
    QT_TRY(for_each(set, move_into_place, error));
    for (size_t index = 0; index < set->scaffolds.count; index++) {
        unlink(set->scaffolds.items[index]);
    }
    return QT_OK;
}

qt_status qt_output_commit_set(const qt_output_set *set, qt_error *error) {
    QT_TRY(for_each(set, store, error));
    QT_TRY(qt_check_watched_files(error));
    int lock = lock_folder(set);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    qt_status status = name_all(set, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (lock >= 0) {
        close(lock);
    }
    return status;
}
