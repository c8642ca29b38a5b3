/* Threads for work that is large enough to repay waking them. */
#ifndef QT_KERNELS_WORK_H
#define QT_KERNELS_WORK_H

#include "core/base/threads.h"

#include <stdint.h>

/* Work is counted in the multiplications of a matrix product. */
enum {
    QT_ELEMENT_WORK = 16, /* of passing once over an element */
    QT_THREADED_WORK = 1 << 21,
};

/* Like qt_parallel_for, given the work of all the tasks together. */
static inline void qt_share_work(int64_t count, double work, qt_task *task, void *context) {
    if (work >= QT_THREADED_WORK) {
        qt_parallel_for((size_t)count, task, context);
        return;
    }
    for (int64_t index = 0; index < count; index++) {
        task(context, (size_t)index, 0);
    }
}

#endif
