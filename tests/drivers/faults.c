/* Preloaded into qtool, this makes one call go wrong. QTOOL_FAULT is KIND:N, for the Nth call:
 *
 *   memory    that allocation fails
 *   disk      that step of storing a file finds the disk full
 *   a number  the process gets that signal before that step
 *
 * QTOOL_NO_PROC hides /proc, without which files cannot be nameless. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char *fault = "";
static long fault_at;
static atomic_long calls;

__attribute__((constructor)) static void read_fault(void) {
    const char *text = getenv("QTOOL_FAULT");
    const char *colon = text ? strchr(text, ':') : NULL;
    if (colon) {
        fault_at = strtol(colon + 1, NULL, 10);
        fault = text;
    }
}

static bool is_kind(const char *kind) {
    return strncmp(fault, kind, strlen(kind)) == 0;
}

static bool step_fails(void) {
    if (is_kind("memory") || ++calls != fault_at) {
        return false;
    }
    if (is_kind("disk")) {
        errno = ENOSPC;
        return true;
    }
    kill(getpid(), (int)strtol(fault, NULL, 10));
    return false;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier) */
int fsync(int descriptor) {
    return step_fails() ? -1 : NEXT(fsync)(descriptor);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return step_fails() ? -1 : NEXT(linkat)(from_folder, from, to_folder, to, flags);
}

int rename(const char *from, const char *to) {
    return step_fails() ? -1 : NEXT(rename)(from, to);
}

int access(const char *path, int mode) {
    return getenv("QTOOL_NO_PROC") && strncmp(path, "/proc/", 6) == 0 ? -1
                                                                      : NEXT(access)(path, mode);
}

#ifdef FAIL_ALLOCATIONS /* a sanitizer has an allocator of its own */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static bool allocation_fails(void) {
    if (is_kind("memory") && ++calls == fault_at) {
        errno = ENOMEM;
        return true;
    }
    return false;
}

void *malloc(size_t size) {
    return allocation_fails() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return allocation_fails() ? NULL : __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    return allocation_fails() ? NULL : __libc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size) {
    return allocation_fails() ? NULL : __libc_memalign(alignment, size);
}
#endif
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier) */
