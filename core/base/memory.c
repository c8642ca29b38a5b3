#include "core/base/memory.h"

#include "core/base/poison.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 16 * 1024
};

struct qt_arena_block {
    struct qt_arena_block *next;
    alignas(QT_ALIGNMENT) char bytes[];
};

struct qt_arena_cleanup {
    struct qt_arena_cleanup *next;
    void (*run)(void *);
    void *object;
};

static void (*out_of_memory_handler)(void) = abort;
static size_t limit = PTRDIFF_MAX / 2; /* leaves room to round up and add a header */

void qt_on_out_of_memory(void (*handler)(void)) {
    out_of_memory_handler = handler;
}

static _Noreturn void out_of_memory(void) {
    out_of_memory_handler();
    abort();
}

static void *or_give_up(void *memory) {
    if (!memory) {
        out_of_memory();
    }
    return memory;
}

void qt_memory_set_limit(size_t bytes) {
    limit = bytes < PTRDIFF_MAX / 2 ? bytes : PTRDIFF_MAX / 2;
}

static bool fits(size_t count, size_t size) {
    size_t bytes = 0;
    return !__builtin_mul_overflow(count, size, &bytes) && bytes <= limit;
}

qt_status qt_memory_check(size_t count, size_t size, qt_error *error) {
    if (fits(count, size)) {
        return QT_OK;
    }
    return QT_FAIL(error, QT_SYSTEM_FAILED, "needs %.0f MB, past the memory limit of %.0f MB",
                   (double)count * (double)size / 1e6, (double)limit / 1e6);
}

/* Never 0. */
static size_t bytes_for(size_t count, size_t size) {
    if (!fits(count, size)) {
        out_of_memory();
    }
    return count && size ? count * size : 1;
}

static size_t round_up(size_t bytes, size_t alignment) {
    return (bytes + alignment - 1) / alignment * alignment;
}

void *qt_allocate(size_t count, size_t size) {
    return or_give_up(calloc(1, bytes_for(count, size)));
}

void *qt_allocate_aligned(size_t count, size_t size) {
    size_t bytes = bytes_for(count, size);
    char *memory = or_give_up(aligned_alloc(QT_ALIGNMENT, round_up(bytes, QT_ALIGNMENT)));
    QT_POISON(memory + bytes, round_up(bytes, QT_ALIGNMENT) - bytes);
    return memory;
}

void *qt_reallocate(void *memory, size_t count, size_t size) {
    return or_give_up(realloc(memory, bytes_for(count, size)));
}

static char *add_block(qt_arena *arena, size_t bytes) {
    struct qt_arena_block *block = qt_allocate_aligned(1, sizeof *block + bytes);
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *qt_arena_buffer(qt_arena *arena, size_t count, size_t size) {
    return add_block(arena, bytes_for(count, size));
}

void *qt_arena_allocate(qt_arena *arena, size_t count, size_t size) {
    size_t bytes = bytes_for(count, size);
    if (bytes > BLOCK_BYTES / 4) {
        return memset(add_block(arena, bytes), 0, bytes);
    }
    size_t taken = round_up(bytes + QT_POISON_GAP, alignof(max_align_t));
    if (taken > arena->left) {
        arena->next = add_block(arena, BLOCK_BYTES);
        arena->left = BLOCK_BYTES;
        QT_POISON(arena->next, BLOCK_BYTES);
    }
    char *memory = arena->next;
    arena->next += taken;
    arena->left -= taken;
    QT_UNPOISON(memory, bytes);
    return memset(memory, 0, bytes);
}

void *qt_arena_copy(qt_arena *arena, const void *items, size_t count, size_t size) {
    void *copy = qt_arena_allocate(arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

void *qt_arena_grow(qt_arena *arena, void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity) {
        return items;
    }
    *capacity = count ? 2 * count : 4;
    void *grown = qt_arena_allocate(arena, *capacity, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

void qt_arena_defer(qt_arena *arena, void (*cleanup)(void *), void *object) {
    struct qt_arena_cleanup *entry = QT_NEW(arena, struct qt_arena_cleanup);
    *entry = (struct qt_arena_cleanup){arena->cleanups, cleanup, object};
    arena->cleanups = entry;
}

static void free_child(void *child) {
    qt_arena_free(child);
}

qt_arena *qt_arena_children(qt_arena *arena, size_t count) {
    qt_arena *children = QT_NEW_ARRAY(arena, qt_arena, count);
    for (size_t index = 0; index < count; index++) {
        qt_arena_defer(arena, free_child, &children[index]);
    }
    return children;
}

void qt_arena_free(qt_arena *arena) {
    qt_arena dying = *arena; /* the arena may live in one of its own blocks */
    *arena = (qt_arena){0};
    for (struct qt_arena_cleanup *entry = dying.cleanups; entry; entry = entry->next) {
        entry->run(entry->object);
    }
    while (dying.blocks) {
        struct qt_arena_block *block = dying.blocks;
        dying.blocks = block->next;
        free(block);
    }
}

void qt_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    if (count) {
        qsort(items, count, size, compare);
    }
}
