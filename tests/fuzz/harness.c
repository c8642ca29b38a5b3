/* Between libFuzzer and a target: one quiet thread, little memory, and a folder for files. */
#include "tests/fuzz/fuzz.h"

#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/kernels/select.h"

#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdlib.h>

enum {
    MEMORY_LIMIT = 32 << 20
};

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are libFuzzer's and the sanitizer's */
int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int __lsan_is_turned_off(void);
/* NOLINTEND(bugprone-reserved-identifier) */

static char folder[] = "/tmp/qtool-fuzz-XXXXXX";
static int folder_descriptor;
static jmp_buf out_of_memory;
static bool has_run_out;

/* qtool exits when memory runs out. Here the input is dropped instead, with what it held. */
static void drop_input(void) {
    has_run_out = true;
    longjmp(out_of_memory, 1);
}

int __lsan_is_turned_off(void) { /* NOLINT(bugprone-reserved-identifier) */
    return has_run_out;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_file(qt_arena *arena, const char *name, qt_bytes contents) {
    /* The folder's random name would get into messages, and make one run differ from the next. */
    const char *path = qt_format(arena, "/proc/self/fd/%d/%s", folder_descriptor, name);
    remove(path); /* the last input may still be mapped */
    FILE *stream = fopen(path, "wb");
    if (!stream || fwrite(contents.data, 1, contents.size, stream) != contents.size ||
        fclose(stream) != 0) {
        abort();
    }
    return path;
}

int LLVMFuzzerInitialize(int *count, char ***words) {
    (void)count, (void)words;
    qt_error error;
    if (!mkdtemp(folder) || qt_kernels_select(getenv("QTOOL_ISA"), &error) != QT_OK) {
        abort();
    }
    folder_descriptor = open(folder, O_RDONLY | O_DIRECTORY);
    atexit(remove_folder);
    qt_log_set_verbosity(QT_QUIET);
    qt_threads_set_count(1);
    qt_memory_set_limit(MEMORY_LIMIT);
    qt_on_out_of_memory(drop_input);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static qt_arena arena; /* static, to keep its value across the jump */
    if (setjmp(out_of_memory) == 0) {
        qt_error error = {""};
        if (fuzz_target(&arena, (qt_bytes){data, size}, &error) != QT_OK && !*error.message) {
            abort();
        }
    }
    qt_arena_free(&arena);
    return 0;
}
