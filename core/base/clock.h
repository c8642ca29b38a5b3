/* Time, for measuring and pacing. Nothing that is written to a model may depend on it. */
#ifndef QT_BASE_CLOCK_H
#define QT_BASE_CLOCK_H

#include <time.h>

/* Since an arbitrary moment; it never goes back. */
static inline double qt_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
