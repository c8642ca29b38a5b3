/* What this process may use of the machine, within a container's quotas. */
#ifndef QT_BASE_MACHINE_H
#define QT_BASE_MACHINE_H

#include <stdint.h>

int qt_usable_cpus(void);
/* In bytes, with swap. */
uint64_t qt_usable_memory(void);
/* The writable memory that the process has mapped so far, which RLIMIT_DATA counts. */
uint64_t qt_mapped_memory(void);

#endif
