#include "core/kernels/select.h"

#include "core/base/checked.h"
#include "core/kernels/set.h"

#include <stdatomic.h>
#include <string.h>

/* The best comes first. */
static const struct {
    const char *name;
    const qt_kernel_set *(*get)(void);
} sets[] = {
    {"avx512vnni", qt_avx512vnni_kernels},
    {"avx512", qt_avx512_kernels},
    {"avx2", qt_avx2_kernels},
    {"neon", qt_neon_kernels},
    {"portable", qt_portable_kernels},
};

static _Atomic(const qt_kernel_set *) chosen;

static const qt_kernel_set *best(void) {
    size_t index = 0;
    while (!sets[index].get()) {
        index++;
    }
    return sets[index].get();
}

const qt_kernel_set *qt_kernels(void) {
    if (!chosen) {
        chosen = best();
    }
    return chosen;
}

const char *qt_kernels_name(void) {
    size_t index = 0;
    while (sets[index].get() != qt_kernels()) {
        index++;
    }
    return sets[index].name;
}

qt_status qt_kernels_select(const char *name, qt_error *error) {
    if (!name) {
        chosen = best();
        return QT_OK;
    }
    for (size_t index = 0; index < QT_LENGTH(sets); index++) {
        if (strcmp(name, sets[index].name) != 0) {
            continue;
        }
        if (!sets[index].get()) {
            return QT_FAIL(error, QT_UNSUPPORTED, "this CPU cannot run the %s kernels", name);
        }
        chosen = sets[index].get();
        return QT_OK;
    }
    return QT_FAIL(error, QT_BAD_USAGE,
                   "unknown kernel set '%s': use portable, neon, avx2, avx512 or avx512vnni", name);
}
