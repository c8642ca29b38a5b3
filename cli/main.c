/* The process: its memory, its signals and its exit code. */
#include "cli/dispatch.h"
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/output.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>

/* Every feed frees and allocates the same large tensors. Handing them back to the system in
 * between would cost a page fault for every 4 KiB. */
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}
#else
static void keep_freed_memory(void) {
}
#endif

static void stop_without_memory(void) {
    static const char message[] = "qtool: error: out of memory; try fewer threads (-j 1), smaller "
                                  "feeds or a larger machine\n";
    qt_output_discard_all();
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    _exit(QT_SYSTEM_FAILED);
}

static void stop_on_signal(int number) {
    qt_output_discard_all();
    raise(number);
}

static void handle_signals(void) {
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = stop_on_signal, .sa_flags = (int)SA_RESETHAND};
    for (size_t index = 0; index < QT_LENGTH(fatal); index++) {
        if (signal(fatal[index], SIG_IGN) != SIG_IGN) { /* nohup's choice stands */
            sigaction(fatal[index], &action, NULL);
        }
    }
    /* These two then show up as failed writes, which are reported. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

int main(int argc, char **argv) {
    keep_freed_memory();
    qt_on_out_of_memory(stop_without_memory);
    handle_signals();

    qt_arena arena = {0};
    qt_error error = {""};
    qt_status status = cli_dispatch(&arena, argc - 1, argv + 1, &error);
    /* A reader that has seen enough, such as head, is no failure. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE && status == QT_OK) {
        status = QT_FAIL(&error, QT_SYSTEM_FAILED, "standard output: %s", strerror(errno));
    }
    if (status != QT_OK) {
        qt_log_error("%s", error.message);
    }
    qt_arena_free(&arena);
    return (int)status;
}
