/* Heap memory and arenas.
 *
 * Allocation never returns NULL: when memory runs out, the handler ends the process. Outputs are
 * renamed into place only when whole, so nothing is lost, and no caller needs a path for it.
 * Sizes that come from a file are checked against their limits before they get here. */
#ifndef QT_BASE_MEMORY_H
#define QT_BASE_MEMORY_H

#include "core/base/error.h"

#include <stddef.h>

#define QT_NEVER_NULL __attribute__((returns_nonnull))

enum {
    QT_ALIGNMENT = 64 /* a cache line */
};

/* The handler must not return. The default one aborts. */
void qt_on_out_of_memory(void (*handler)(void));

/* The most that the process may hold. A single request for more counts as running out. */
void qt_memory_set_limit(size_t bytes);
/* Refuses `count` items that could never fit, while the caller can still name the cause. */
qt_status qt_memory_check(size_t count, size_t size, qt_error *error);

/* Release all three with free(). */
void *qt_allocate(size_t count, size_t size) QT_NEVER_NULL;         /* zeroed */
void *qt_allocate_aligned(size_t count, size_t size) QT_NEVER_NULL; /* not zeroed */
void *qt_reallocate(void *memory, size_t count, size_t size) QT_NEVER_NULL;

/* Owns many allocations and frees them together. `{0}` is an empty arena. Not for two threads. */
typedef struct {
    struct qt_arena_block *blocks;
    struct qt_arena_cleanup *cleanups;
    char *next;
    size_t left;
} qt_arena;

/* Zeroed. */
void *qt_arena_allocate(qt_arena *arena, size_t count, size_t size) QT_NEVER_NULL;
/* Aligned for vectors and not zeroed: for bulk numbers. */
void *qt_arena_buffer(qt_arena *arena, size_t count, size_t size) QT_NEVER_NULL;
void *qt_arena_copy(qt_arena *arena, const void *items, size_t count, size_t size) QT_NEVER_NULL;
/* Calls cleanup(object) when the arena is freed, the latest first. */
void qt_arena_defer(qt_arena *arena, void (*cleanup)(void *), void *object);
/* Empty arenas that are freed with this one, for tasks on several threads. */
qt_arena *qt_arena_children(qt_arena *arena, size_t count) QT_NEVER_NULL;
/* Leaves the arena empty and usable. */
void qt_arena_free(qt_arena *arena);

/* Declares an empty arena that is freed when its scope ends, however that happens. */
#define QT_SCRATCH(name) __attribute__((cleanup(qt_arena_free))) qt_arena name = {0}

#define QT_NEW(arena, type) ((type *)qt_arena_allocate(arena, 1, sizeof(type)))
#define QT_NEW_ARRAY(arena, type, count) ((type *)qt_arena_allocate(arena, count, sizeof(type)))

/* A growing array that lives in an arena. A push may move the items. */
#define QT_VEC(type)                                                                               \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

void *qt_arena_grow(qt_arena *arena, void *items, size_t count, size_t *capacity,
                    size_t size) QT_NEVER_NULL;

#define QT_PUSH(arena, vec, ...)                                                                   \
    do {                                                                                           \
        (vec).items =                                                                              \
            qt_arena_grow(arena, (vec).items, (vec).count, &(vec).capacity, sizeof *(vec).items);  \
        (vec).items[(vec).count] = (__VA_ARGS__);                                                  \
        (vec).count++;                                                                             \
    } while (0)

/* qsort, which itself must not be given the null items of an empty array. */
void qt_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));
#define QT_SORT(vec, compare) qt_sort((vec).items, (vec).count, sizeof *(vec).items, compare)

#endif
